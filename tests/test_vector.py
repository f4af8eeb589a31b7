import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tonesteer._residual.identity import BaseModel
from tonesteer._vector import Provenance, SteeringVector

BASE = BaseModel("org/model", "llama", 4, (("0.weight", tuple(map(float, range(8)))),))
EVIDENCE = {"positive": {"tone": 1.5}, "negative": {"tone": -0.5}, "prompts": 20}
CALIBRATED = Provenance(BASE, "last", (3, 5), calibration=EVIDENCE)
ONES = torch.ones(4)


def vector(layers=(1, 3), *, seed=0, width=6, two_ends=True, **options):
    generator = torch.Generator().manual_seed(seed)
    positive, negative = (
        {layer: torch.randn(width, generator=generator) for layer in layers} for _ in range(2)
    )
    return SteeringVector(positive, negative=negative if two_ends else None, **options)


vectors = st.builds(
    vector, st.sets(st.integers(0, 3), min_size=1), seed=st.integers(0, 99), two_ends=st.booleans()
)
strengths = st.floats(-8, 8)


def test_each_sign_multiplies_its_own_tensor():
    vec = SteeringVector({2: ONES, 0: 3 * ONES}, negative={2: 5 * ONES})
    assert (vec.layers, vec.width) == ([0, 2], 4)
    for alpha, expected in {0.5: (1.5, 0.5), -2: (-6, -10), 0: (0, 0)}.items():
        offsets = {layer: offset.tolist() for layer, offset in vec.offsets(alpha).items()}
        assert offsets == {0: [expected[0]] * 4, 2: [expected[1]] * 4}


@pytest.mark.parametrize(
    "direction",
    [
        torch.tensor([1.0, 2.0], dtype=torch.bfloat16),
        torch.tensor([1.0, 2.0], requires_grad=True),
        torch.tensor([[1, 0], [2, 0]])[:, 0],
        np.array([2.0, 1.0])[::-1],
    ],
)
def test_any_real_tensor_becomes_plain_float32(direction):
    offset = SteeringVector({np.int64(0): direction}).offsets(1)[0]
    assert (offset.tolist(), offset.dtype, offset.requires_grad) == ([1, 2], torch.float32, False)


def test_nothing_passed_in_or_handed_out_can_change_a_vector():
    def build(tensors, poles, evidence):
        origin = Provenance(calibration=evidence)
        return SteeringVector(tensors, negative=tensors, poles=poles, provenance=origin)

    inputs = {0: torch.ones(4)}, ["up", "down"], {"positive": {"tone": 1}}
    untouched = build(*copy.deepcopy(inputs))
    vec = build(*inputs)
    inputs[0][0].zero_()
    inputs[1].reverse()
    inputs[2]["positive"].clear()
    vec.offsets(1)[0].zero_()
    vec.offsets(-1)[0].zero_()
    vec.layers.append(3)
    vec.provenance.calibration["positive"].clear()
    assert vec == untouched
    for name in ("layers", "poles", "provenance", "width", "other"):
        with pytest.raises(AttributeError):
            setattr(vec, name, None)


def test_a_vector_made_in_inference_mode_can_take_part_in_autograd():
    with torch.inference_mode():
        vec = SteeringVector({0: torch.ones(4)})
    scale = torch.ones(4, requires_grad=True)
    (scale * vec.offsets(2)[0]).sum().backward()
    assert scale.grad.tolist() == [2] * 4


@pytest.mark.parametrize(
    ("directions", "options", "error", "message"),
    [
        ({}, {}, ValueError, "at least one layer"),
        (ONES, {}, TypeError, "map layers to tensors"),
        ({"3": ONES}, {}, TypeError, "whole number"),
        ({True: ONES}, {}, TypeError, "whole number"),
        ({-2: ONES}, {}, ValueError, "number of blocks minus 2"),
        ({4: ONES}, {"provenance": CALIBRATED}, ValueError, "layers 0 to 3"),
        ({3: ONES, -1: ONES}, {"provenance": CALIBRATED}, ValueError, "layer 3 twice"),
        ({0: "text"}, {}, TypeError, "must be a tensor"),
        ({0: ONES.bool()}, {}, TypeError, "real numbers"),
        ({0: ONES.to("meta")}, {}, TypeError, "real numbers"),
        ({0: ONES[None]}, {}, ValueError, r"not \[1, 4\]"),
        ({0: ONES[:0]}, {}, ValueError, r"not \[0\]"),
        ({5: ONES * math.nan}, {}, ValueError, "Layer 5 .* NaN"),
        ({0: ONES.double() * 1e300}, {}, ValueError, "infinite"),
        ({0: ONES, 1: ONES[:1]}, {}, ValueError, r"one width.*\[1, 4\]"),
        ({0: ONES}, {"negative": {0: ONES[:1]}}, ValueError, "one width"),
        ({0: ONES}, {"negative": {1: ONES}}, ValueError, "directions lacks"),
        ({0: ONES}, {"poles": "ab"}, TypeError, "two names"),
        ({0: ONES}, {"provenance": {}}, TypeError, "a Provenance"),
        ({0: ONES}, {"provenance": Provenance(calibration={"a": math.nan})}, ValueError, "finite"),
    ],
)
def test_bad_directions_are_refused_with_the_cause(directions, options, error, message):
    with pytest.raises(error, match=message):
        SteeringVector(directions, **options)


@pytest.mark.parametrize("alpha", [2, np.float32(2), np.int64(2), torch.tensor(2.0)])
def test_any_real_number_is_a_strength_and_a_factor(alpha):
    vec = SteeringVector({0: ONES})
    assert vec.offsets(alpha)[0].tolist() == [2] * 4
    assert alpha * vec == vec * alpha == SteeringVector({0: 2 * ONES})


@pytest.mark.parametrize(
    "alpha", ["1", None, True, 1j, [1.0], ONES, torch.tensor(1.0, requires_grad=True)]
)
def test_a_strength_must_be_a_number(alpha):
    with pytest.raises(TypeError, match="must be a number"):
        vector().offsets(alpha)


@pytest.mark.parametrize("alpha", [math.nan, math.inf, -math.inf, 10**400, 1e39])
def test_a_strength_must_be_finite(alpha):
    with pytest.raises(ValueError, match=r"finite|overflows"):
        vector().offsets(alpha)
    with pytest.raises(ValueError, match="finite"):
        alpha * vector()


def test_only_offsets_that_really_overflow_are_refused():
    vec = SteeringVector({0: ONES * 1e38}, negative={0: ONES})
    assert vec.offsets(3)[0].isfinite().all()
    assert vec.offsets(-4)[0].tolist() == [-4] * 4
    with pytest.raises(ValueError, match="overflows"):
        vec.offsets(4)


@given(vectors, vectors, strengths)
def test_offsets_of_a_sum_are_the_sum_of_offsets(a, b, x):
    def both(first, second):
        return {k: first.get(k, 0) + second.get(k, 0) for k in first.keys() | second}

    torch.testing.assert_close((a + b).offsets(x), both(a.offsets(x), b.offsets(x)))
    torch.testing.assert_close((a - b).offsets(x), both(a.offsets(x), b.offsets(-x)))


@given(vectors, strengths, strengths)
def test_a_factor_acts_as_a_strength(vec, k, x):
    torch.testing.assert_close((k * vec).offsets(x), vec.offsets(k * x))
    torch.testing.assert_close((-vec).offsets(x), vec.offsets(-x), rtol=0, atol=0)


def test_negation_swaps_the_poles_and_all_that_is_known_of_each_end():
    vec = vector(poles=("up", "down"), provenance=CALIBRATED)
    opposite = -vec
    swapped = {"positive": {"tone": -0.5}, "negative": {"tone": 1.5}, "prompts": 20}
    assert opposite.poles == (-2 * vec).poles == ("down", "up")
    assert opposite.provenance == Provenance(BASE, "last", (5, 3), calibration=swapped)
    assert -opposite == vec


def test_other_arithmetic_drops_the_calibration_and_keeps_the_base_model():
    vec = vector(poles=("up", "down"), provenance=CALIBRATED)
    for result in (2 * vec, vec + vec, vec.normalized(), vec.select(1)):
        assert (result.provenance.calibration, result.provenance.base) == (None, BASE)
        assert result.poles == vec.poles
    assert vec.select([3, 1]) == vec


def test_a_sum_claims_only_what_holds_for_both_terms():
    known, bare = vector(poles=("up", "down"), provenance=CALIBRATED), vector()
    assert (known + bare).provenance == (bare + known).provenance == Provenance(BASE)
    assert (known + bare).poles is (known - known).poles is None


def test_vectors_of_different_models_do_not_add():
    def made_for(name, sample):
        return vector(provenance=Provenance(BaseModel(name, "llama", 4, sample)))

    vec = made_for(BASE.name, BASE.sample)
    assert (made_for(None, BASE.sample) + vec).provenance.base == BASE
    with pytest.raises(ValueError, match="different models"):
        vec + made_for(BASE.name, (("0.weight", (1.0,) * 8),))
    with pytest.raises(ValueError, match="cannot be shown"):
        vec - made_for(None, ())


def test_a_width_of_one_never_broadcasts():
    with pytest.raises(ValueError, match="widths 6 and 1"):
        vector() + vector(width=1)
    with pytest.raises(ValueError, match="widths 6 and 1"):
        vector().cosine(vector(width=1))


@pytest.mark.parametrize("misuse", [lambda v: v + 1, lambda v: v * v, lambda v: v.cosine(ONES)])
def test_vectors_combine_only_with_their_own_kind(misuse):
    with pytest.raises(TypeError):
        misuse(vector())


def test_select_counts_negative_layers_from_the_end_of_the_model():
    vec = vector((0, 1, 2), provenance=Provenance(BASE))
    assert vec.select(-2) == vec.select([2]) == vec.select(torch.tensor(2))
    assert vec.select([2, -4, 0]).layers == [0, 2]
    assert vec.select(1).offsets(-1)[1].equal(vec.offsets(-1)[1])
    for layers, message in [(-1, r"among \[0, 1, 2\]"), ([], "among"), (-5, "layers 0 to 3")]:
        with pytest.raises(ValueError, match=message):
            vec.select(layers)
    with pytest.raises(ValueError, match="Count from 0"):
        vector().select(-1)
    with pytest.raises(TypeError, match="'all'"):
        vec.select("all")


def test_candidates_do_not_steer_until_a_layer_is_chosen():
    vec = vector(provenance=Provenance(candidates=True))
    for still in (vec, -vec, 2 * vec, vec + vec, vec.normalized(), copy.deepcopy(vec)):
        with pytest.raises(ValueError, match="select"):
            still.offsets(1)
    with pytest.raises(ValueError, match="select"):
        vec + vector()
    assert vec.select([1, 3]) == vector()


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_normalized_has_unit_length_at_each_layer_and_end(scale):
    vec = vector()
    for alpha in (1, -1):
        expected = {layer: v / v.norm() for layer, v in vec.offsets(alpha).items()}
        torch.testing.assert_close((scale * vec).normalized().offsets(alpha), expected)


def test_normalized_takes_a_dial_whose_ends_steer_different_layers():
    zeros, gap = torch.zeros(2), torch.tensor([3.0, 4.0])
    dial = SteeringVector({1: gap, 2: zeros}, negative={1: zeros, 2: 2 * gap})
    expected = SteeringVector({1: gap / 5, 2: zeros}, negative={1: zeros, 2: gap / 5})
    assert dial.normalized() == expected


def test_a_zero_vector_has_no_direction():
    with pytest.raises(ValueError, match="layer 1 is all zeros"):
        (0 * vector()).normalized()
    with pytest.raises(ValueError, match="all zeros"):
        vector().cosine(0 * vector())


def test_cosine_is_taken_over_the_shared_layers():
    a, b = vector((0, 1, 2)), vector((1, 2, 3), seed=1)
    spans = [torch.cat([v.offsets(1)[i] - v.offsets(-1)[i] for i in (1, 2)]) for v in (a, b)]
    assert a.cosine(b) == pytest.approx(float(torch.cosine_similarity(*spans, dim=0)))
    assert (a.cosine(3 * a), a.cosine(-a)) == pytest.approx((1, -1))
    with pytest.raises(ValueError, match="share no layer"):
        a.select(0).cosine(b)


def test_equality_covers_tensors_poles_and_provenance():
    vec = vector()
    assert {vec, vector(), copy.deepcopy(vec)} == {vec}
    others = [
        vector(seed=1),
        vector((1,)),
        vector(width=1),
        vector(two_ends=False),
        vector(poles=("up", "down")),
        vector(provenance=CALIBRATED),
        "text",
    ]
    assert vec not in others


def test_repr_says_what_the_vector_is():
    assert repr(vector()) == "SteeringVector(layers=[1, 3], width=6)"
    assert repr(vector(poles=("up", "down"), provenance=CALIBRATED)) == (
        "SteeringVector(layers=[1, 3], width=6, poles=('up', 'down'), base='org/model', "
        "pooling='last', calibrated=True)"
    )
