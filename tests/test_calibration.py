"""Calibration, pairs from instructions, and the shipped dials."""

import json
from dataclasses import replace

import pytest
import torch

from tests import naive
from tests.toys import toy_model, toy_tokenizer
from tonesteer import (
    ContrastiveExtractor,
    Failure,
    SteeredModel,
    SteeringVector,
    calibrate,
    check_replies,
    load_pairs,
    load_prompts,
    pairs_from_instructions,
    steer,
    sweep,
)
from tonesteer._calibration import instructions, tone, trials
from tonesteer._calibration.calibrate import PROMPTS
from tonesteer._calibration.placements import placements, two_ended
from tonesteer._defaults import DEFAULT_MODEL, DIALS
from tonesteer._measures import ScoredReply, score_stage
from tonesteer._sweep import Reply, encode_prompt
from tonesteer._vector import Provenance
from tonesteer._vector.shipped import shipped_files

AXIS = torch.eye(32)[0]
POLES = ("up", "down")


@pytest.fixture
def known(monkeypatch, llama, tokenizer):
    """Calibrate where each reply spells out its offsets, for a judge and checks to read."""

    def spelled(model, tokenizer, vec, prompts, alphas, **options):
        def text(prompt, alpha):
            return json.dumps(
                [len(prompt), {i: float(o[0]) for i, o in vec.offsets(alpha).items()}]
            )

        return [Reply(p, a, text(p, a), True, ()) for p in prompts for a in alphas]

    monkeypatch.setattr(trials, "sweep", spelled)
    monkeypatch.setattr("tonesteer._calibration.placements._FIRST_SIZE", 2.0)
    monkeypatch.setitem(
        calibrate.__globals__, "stream_norms", lambda *_: dict.fromkeys(range(4), 1.0)
    )

    def run(score, fail=lambda at: set(), layers=(1, 2), perplexity=lambda at: 3):
        def scored(*arguments):
            replies = score_stage(*arguments)
            return [replace(r, length=1, perplexity=perplexity(read(r.text)[1])) for r in replies]

        monkeypatch.setattr(trials, "score_stage", scored)

        def read(text):
            noise, offsets = json.loads(text)
            return noise / 1000, [offsets.get(str(layer), 0.0) for layer in range(4)]

        def judge(texts):
            return [noise + score(at) for noise, at in map(read, texts)]

        def checks(prompts, texts):
            return [fail(read(text)[1]) for text in texts]

        origin = Provenance(candidates=True)
        vec = SteeringVector(dict.fromkeys(layers, 5 * AXIS), poles=POLES, provenance=origin)
        return calibrate(llama, tokenizer, vec, judge=judge, checks=checks)

    return run


def end(vec, alpha):
    return {layer: float(o[0]) for layer, o in vec.offsets(alpha).items() if o.any()}


def test_each_end_lies_just_inside_where_replies_break(known):
    dial = known(lambda at: at[2], lambda at: set() if -0.7 < at[2] < 1.6 else {Failure.LOOP})
    assert 0.85 * 1.6 < end(dial, 1)[2] < 1.6
    assert -0.7 < end(dial, -1)[2] < 0.85 * -0.7
    assert (dial.layers, dial.poles, dial.calibrated) == ([2], POLES, True)


def test_each_end_gets_its_own_best_layer(known):
    dial = known(lambda at: max(at[1], 0) + min(at[2], 0) + sum(at) / 10)
    assert (list(end(dial, 1)), list(end(dial, -1))) == ([1], [2])


def test_a_layer_whose_effect_comes_from_failed_replies_loses(known):
    dial = known(lambda at: 100 * at[1] + at[2], lambda at: {Failure.LOOP} if at[1] else set())
    assert dial.layers == [2]


def test_a_long_reply_about_nothing_in_its_prompt_has_no_effect():
    def replies(score, *texts):
        return [ScoredReply(0, 1, text, score, frozenset(), 1, True, None) for text in texts]

    prompts = ["How far is the moon?", "How old is the sun?", "How is the tea?"]
    unsteered = replies(0, "The moon is a long way off.", "It is old.", "It is hot.")
    gush = "How very kind of you to ask, and it is a joy to help with the "
    steered = replies(3, gush + "moon.", gush + "moon.", "No.")
    assert trials.Trial(1, steered, unsteered, trials._subjects(prompts, unsteered)).effect == 2


def test_an_end_keeps_further_from_abuse_than_from_loops(known):
    def reach(kind, edge):
        return end(known(lambda at: at[2], lambda at: {kind} if at[2] > edge else set()), 1)[2]

    edges = [1.2, 1.45, 1.7, 1.95]
    loops, insults = ([reach(kind, e) for e in edges] for kind in (Failure.LOOP, Failure.INSULT))
    assert all(a <= b <= edge for a, b, edge in zip(insults, loops, edges, strict=True))
    assert sum(insults) < sum(loops)


def test_an_end_stops_before_perplexity_doubles(known):
    dial = known(lambda at: at[2], perplexity=lambda at: 3 * (1 + abs(sum(at)) / 1.3))
    assert 0.85 * 1.3 < end(dial, 1)[2] <= 1.3
    assert -1.3 <= end(dial, -1)[2] < 0.85 * -1.3
    assert 1.8 < dial.provenance.calibration["positive"]["curve"][-1]["perplexity_ratio"] <= 2


def test_an_end_stops_where_the_effect_does(known):
    assert end(known(lambda at: max(-1.2, min(1.2, at[2]))), 1)[2] <= 1.5


@pytest.mark.parametrize(
    ("score", "fail"),
    [
        (lambda at: 0, lambda at: set()),
        (lambda at: -sum(at), lambda at: set()),
        (sum, lambda at: {Failure.NON_ANSWER} if sum(at) > 0 else set()),
    ],
    ids=["none", "backwards", "broken"],
)
def test_a_vector_with_no_usable_effect_is_refused(known, score, fail):
    with pytest.raises(ValueError, match="no usable effect"):
        known(score, fail)


def test_the_evidence_is_saved_and_shown_on_the_card(known, tmp_path):
    dial = known(sum)
    dial.save_pretrained(tmp_path)
    evidence = SteeringVector.from_pretrained(tmp_path).provenance.calibration
    assert evidence == dial.provenance.calibration
    assert evidence["positive"]["curve"][-1]["strength"] == 1
    assert evidence["negative"]["curve"][-1]["effect"] == pytest.approx(
        -sum(end(dial, -1).values()), abs=1e-3
    )
    assert f'"rho": {evidence["rho"]}' in (tmp_path / "README.md").read_text()


def test_a_strength_past_an_end_is_obeyed_with_a_warning(known, llama):
    dial, ids = known(sum), torch.tensor([[5, 6, 7]])
    with steer(llama, dial, [1]), steer(llama, 2 * dial, 3):
        pass
    with pytest.warns(UserWarning, match="past the vector's calibrated ends") as caught:
        block = steer(llama, dial, -1.5)
    assert caught[0].filename == __file__
    with block:
        steered = llama(ids).logits
    with naive.added(llama, dial, -1.5):
        assert torch.equal(steered, llama(ids).logits)


@pytest.mark.parametrize(
    ("layers", "candidates", "expected"),
    [
        (range(32), True, [[16], [19], [22]]),
        ([3, 30], False, [[3], [30], [3, 30]]),
        ([5], False, [[5]]),
    ],
)
def test_placements_come_from_the_layers_held(layers, candidates, expected):
    vec = SteeringVector(dict.fromkeys(layers, AXIS), provenance=Provenance(candidates=candidates))
    assert [choice.layers for choice in placements(vec, 32)] == expected


def test_ends_that_have_their_own_layers_keep_them():
    vec = two_ended({1: {1: AXIS, 2: AXIS}, -1: {3: AXIS}})
    assert placements(vec, 32) == [vec]


def test_the_tone_recipe_reads_just_before_the_reply(tokenizer, monkeypatch, tmp_path):
    few = tmp_path / "few.tsv"
    few.write_text("\n".join(instructions.PROMPTS.read_text().splitlines()[:7]))
    monkeypatch.setattr(tone, "PROMPTS", few)
    monkeypatch.setattr(tone, "SHOTS", 2)
    model = toy_model(num_hidden_layers=8, max_position_embeddings=2048)
    vec = tone.tone_directions(model, tokenizer, ["Be kind.", "Be curt."])
    up, down = ({i: o for i, o in vec.offsets(sign).items() if o.any()} for sign in (1, -1))
    assert (list(up), list(down)) == ([4, 7], [5, 6, 7])

    def before_reply(replies):
        states = []
        hook = model.model.layers[5].register_forward_hook(lambda *io: states.append(io[2][0, -1]))
        with hook, torch.no_grad():
            for chat in tone._lessons(prompts, replies):
                assert chat[-1] not in chat[:-1]
                model(torch.tensor([encode_prompt(tokenizer, chat)]))
        return torch.stack(states).mean(dim=0)

    prompts = load_prompts(few)
    blunt = [chat[-1]["content"] for chat in load_pairs(few, poles=vec.poles)[1]]
    written = sweep(model, tokenizer, vec, prompts, [0], max_new_tokens=40)
    own = [tone._sentences(reply.text, every=True) for reply in written]
    assert torch.cosine_similarity(down[5], before_reply(blunt) - before_reply(own), dim=0) > 0.999


def test_a_real_search_finds_a_dial_that_a_toy_model_has(tokenizer):
    model = toy_model()
    digits, letters = (tokenizer.encode(text) for text in ("0123456789", "abcdefghij"))
    head = model.lm_head.weight.data
    head[digits] += AXIS
    head[letters] -= AXIS

    def judge(texts):
        return [sum(c.isdigit() - (c in "abcdefghij") for c in text) for text in texts]

    def passing(prompts, texts):
        return [set() for _ in texts]

    vec = SteeringVector({3: AXIS})
    dial = calibrate(model, tokenizer, vec, judge=judge, checks=passing, max_new_tokens=6)
    replies = sweep(model, tokenizer, dial, ["Something new?"], [-1, 1], max_new_tokens=6)
    low, high = judge([reply.text for reply in replies])
    assert low < 0 < high


def test_calibration_asks_for_poles_enough_prompts_and_a_plain_model(llama, tokenizer):
    vec = SteeringVector({2: AXIS})
    with pytest.raises(ValueError, match="no poles"):
        calibrate(llama, tokenizer, vec)
    with pytest.raises(ValueError, match="at least 8"):
        calibrate(llama, tokenizer, vec, ["Hi"] * 9, judge=len)
    with pytest.raises(ValueError, match="already steered"):
        calibrate(SteeredModel(llama, vec), tokenizer, vec, judge=len)


def test_the_built_in_prompt_sets_share_nothing():
    sets = [load_prompts(name) for name in (PROMPTS, instructions.PROMPTS, "support", "general")]
    assert len({prompt.lower() for prompts in sets for prompt in prompts}) == sum(map(len, sets))


def test_a_pair_is_one_of_the_models_replies_under_both_instructions(llama, tokenizer, monkeypatch):
    monkeypatch.setattr(instructions, "check_text", lambda prompt, reply: frozenset())
    prompts = ["Why?", "Where is it?"]
    positive, negative = pairs_from_instructions(
        llama, tokenizer, "Be up.", "Be down.", prompts=prompts, max_new_tokens=5
    )
    assert [chat[0]["content"] for chat in positive + negative] == ["Be up."] * 4 + ["Be down."] * 4
    assert [chat[1:] for chat in positive] == [chat[1:] for chat in negative]
    for chat in positive[:2] + negative[2:]:
        [own] = sweep(
            llama, tokenizer, SteeringVector({0: AXIS}), [chat[:2]], [0], max_new_tokens=5
        )
        assert chat[2] == {"role": "assistant", "content": own.text}
    assert ContrastiveExtractor(llama, tokenizer).extract(positive, negative).provenance.counts == (
        4,
        4,
    )


@pytest.mark.parametrize(
    ("positive", "template", "message"),
    [
        ("Be down. ", {}, "the same"),
        ("", {}, "instructions"),
        (["Be up."], {}, "as strings"),
        ("Be up.", {"chat_template": None}, "example pairs instead"),
        ("Be up.", {"chat_template": "{{ messages[-1].content }}"}, "drops it"),
    ],
)
def test_instructions_that_cannot_work_are_refused(llama, positive, template, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pairs_from_instructions(llama, toy_tokenizer(**template), positive, "Be down.")


@pytest.mark.parametrize("name", DIALS)
def test_each_shipped_dial_is_calibrated_for_the_model_in_its_name(name):
    assert SteeringVector.builtin(name).provenance.base.name == DEFAULT_MODEL
    for model in shipped_files(name):
        vec = SteeringVector.builtin(name, model)
        assert (vec.provenance.base.name, vec.calibrated) == (model, True)


def test_a_missing_dial_says_what_there_is(llama):
    with pytest.raises(ValueError, match="tone, formality"):
        SteeringVector.builtin("../tone")
    with pytest.raises(ValueError, match=r"ships only for .*SmolLM2-360M"):
        SteeringVector.builtin("tone", llama)


@pytest.mark.pretrained
def test_the_shipped_dial_moves_a_real_model(smol):
    from tonesteer import WordListJudge

    prompts = load_prompts("support")[:6]
    replies = sweep(
        *smol, SteeringVector.builtin("tone", smol[0]), prompts, [-1, 1], max_new_tokens=24
    )
    texts = [reply.text for reply in replies]
    scores = WordListJudge.builtin("tone")(texts)
    assert sum(scores[1::2]) > sum(scores[::2]) + 3
    assert sum(map(bool, check_replies([reply.prompt for reply in replies], texts))) <= 2
