import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import naive
from tonesteer import ContrastiveExtractor, diagnose, load_pairs
from tonesteer._measures.diagnosis.geometry import Contrast


def texts(alphabet, count=12, seed=0, lengths=(8, 12)):
    rng = random.Random(seed)
    return ["".join(rng.choices(alphabet, k=rng.randint(*lengths))) for _ in range(count)]


POSITIVE, NEGATIVE = texts("abc"), texts("xyz", seed=1)
OTHER = texts("012"), texts("789")


def run(model, tokenizer, positive=POSITIVE, negative=NEGATIVE, **options):
    return diagnose(model, tokenizer, positive, negative, **{"unrelated": OTHER} | options)


@settings(max_examples=25)
@given(st.integers(5, 14), st.integers(5, 14), st.integers(0, 99))
def test_accuracy_matches_a_naive_cross_validation(positives, negatives, seed):
    rng = np.random.default_rng(seed)
    classes = [rng.normal(0.4, 1, (positives, 3)), rng.normal(0, 1, (negatives, 3))]
    shares = []
    for side, points in enumerate(classes):
        right = 0
        for index, point in enumerate(points):
            kept = [[p for i, p in enumerate(c) if i % 5 != index % 5] for c in classes]
            right += np.argmin([np.linalg.norm(point - np.mean(k, axis=0)) for k in kept]) == side
        shares.append(right / len(points))
    contrast = Contrast(np.arange(positives), np.arange(negatives), seed)
    assert contrast.accuracy(*classes) == pytest.approx(np.mean(shares))
    assert np.isfinite(contrast.half_cosines(*classes)).all()


def test_each_pooling_agrees_with_extraction(model, tokenizer):
    report = run(model, tokenizer)
    for name, result in report.poolings.items():
        extract = ContrastiveExtractor(model, tokenizer, pooling=name).extract
        vec = extract(POSITIVE, NEGATIVE)
        assert result.norm == pytest.approx(float(vec.offsets(1)[2].norm()), rel=1e-3)
        assert result.unrelated_cosine == pytest.approx(vec.cosine(extract(*OTHER)), abs=1e-3)


def test_a_clear_contrast_is_real_at_every_layer(llama, tokenizer):
    report = run(llama, tokenizer, layer=0)
    assert report.accuracy > 0.9
    assert report.verdict[0].startswith("The direction is real")
    assert report.accuracy_by_layer == {
        i: run(llama, tokenizer, layer=i, layers=i).accuracy for i in range(4)
    }


@pytest.mark.parametrize("copies", [1, 6])
def test_noise_is_not_a_direction_however_often_it_is_repeated(llama, tokenizer, copies):
    positive, negative = (texts("abcdefgh", 20, seed) * copies for seed in (1, 2))
    report = run(llama, tokenizer, positive, negative)
    assert report.verdict[0].startswith("No direction is shown")
    assert report.stability < 0.4


def test_a_sink_and_its_length_artefact_are_found(llama, tokenizer):
    llama.get_input_embeddings().weight.data[tokenizer.encode("!")] *= 1e4
    positive = ["!" + text for text in texts("abc", lengths=(19, 19))]
    negative = ["!" + text for text in texts("xyz", lengths=(9, 9))]
    report = run(llama, tokenizer, positive, negative, pooling="mean")
    first = naive.block_output(llama, 2, torch.tensor([tokenizer.encode("!")])).norm().item()
    assert [(sink.position, sink.count, sink.example) for sink in report.sinks] == [(0, 24, "!")]
    assert (report.length_ratio, report.length_accuracy) == (2, 1)
    assert report.predicted_artefact == pytest.approx(first * (1 / 10 - 1 / 20), rel=1e-4)
    assert report.measured_artefact == pytest.approx(report.predicted_artefact, rel=0.02)
    assert "may not be the one you mean" in report.verdict[0]
    assert "sinks make up much of it" in report.verdict[1]


def test_conversations_have_no_length_artefact(llama, tokenizer):
    def chats(replies):
        return [
            [{"role": "user", "content": "?"}, {"role": "assistant", "content": r}] for r in replies
        ]

    report = run(llama, tokenizer, chats(POSITIVE), chats(NEGATIVE[:7]))
    assert (report.predicted_artefact, report.measured_artefact) == (0, 0)


def test_each_example_is_read_once(llama, tokenizer):
    seen = []
    run(llama, tokenizer, layers=2, pooling=lambda s, m: seen.append(1) or s[:, -1])
    assert len(seen) == 48


def test_a_large_set_is_sampled_and_says_so(llama, tokenizer):
    report = run(llama, tokenizer, texts("abc", 1100), texts("xyz", 1100), layers=0, layer=0)
    assert "1000 + 1000 examples, sampled from 1100 + 1100" in report.title


def test_detail_is_not_compared_with_itself(llama, tokenizer):
    tone, detail = load_pairs("tone"), load_pairs("detail")
    cosines = [
        diagnose(llama, tokenizer, *pairs, layer=0, layers=0).poolings["mean"].unrelated_cosine
        for pairs in (tone, detail)
    ]
    assert cosines[0] == pytest.approx(cosines[1], abs=1e-4)


def test_the_report_prints_saves_and_plots(llama, tokenizer, tmp_path):
    report = run(llama, tokenizer)
    report.save(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["accuracy"] == report.accuracy
    assert "mean_no_sink" in str(report)
    assert "<table>" in report._repr_html_()
    assert len(report.plot().axes) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": POSITIVE[:4]}, "at least 5"),
        ({"layer": [1, 2]}, "one index"),
        ({"unrelated": "detail"}, "two lists"),
    ],
)
def test_bad_input_names_its_cause(llama, tokenizer, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(llama, tokenizer, **options)


@pytest.mark.pretrained
def test_the_papers_finding_holds_on_a_real_model(smol):
    report = diagnose(*smol, *load_pairs("tone"), layers=15)
    assert report.first_token_ratio > 50
    assert report.accuracy > 0.9 > report.poolings["mean"].accuracy
    assert report.verdict[0].startswith("The direction is real")
