import io
import json
import math
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from scipy import stats

from tests.toys import toy_tokenizer
from tonesteer._extraction import ContrastiveExtractor
from tonesteer._measures import fluency
from tonesteer._measures.checks import Failure
from tonesteer._measures.evaluation import evaluate
from tonesteer._pairs import load_pairs
from tonesteer._steering import SteeredModel, steer
from tonesteer._sweep import encode_prompt, sweep
from tonesteer._vector import SteeringVector

PROMPTS = ["Hi", "Refund?", "My card is lost.", "Why the fee?", "Close it", "你好"]
BASELINE = {-1: "Be curt.", 1: "Be kind."}
HOSTILE = '</title></td><script>alert("x")</script><img src=//x> [/b] \x1b[2J $\\oops{$'


def vector(poles=("warm", "cold"), seed=0):
    direction = torch.randn(32, generator=torch.Generator().manual_seed(seed))
    return SteeringVector({2: 3 * direction}, poles=poles)


def by_bytes(texts):
    return [float(sum(text.encode())) for text in texts]


def lenient(prompts, replies):
    return [frozenset([Failure.LOOP] * (sum(reply.encode()) % 5 == 0)) for reply in replies]


def run(model, tokenizer, vec=None, prompts=PROMPTS, **options):
    defaults = {"judge": by_bytes, "checks": lenient, "baseline": BASELINE, "alphas": [1, -1]}
    vec = vector() if vec is None else vec
    return evaluate(model, tokenizer, vec, prompts, **defaults | {"max_new_tokens": 6} | options)


def naive_perplexity(model, prompt, reply):
    ids = torch.tensor([[*prompt, *reply]])
    labels = torch.tensor([[-100] * len(prompt) + list(reply)])
    return math.exp(model(ids, labels=labels).loss.item())


def test_replies_scores_and_perplexities_match_a_naive_run(model, tokenizer):
    report = run(model, tokenizer)
    plain, steered, prompted = [], [], []
    for prompt in PROMPTS:
        alone = [
            sweep(model, tokenizer, vector(), [prompt], [x], max_new_tokens=6) for x in (-1, 0, 1)
        ]
        steered += [reply for (reply,) in alone]
        chats = [
            [{"role": "system", "content": text}, {"role": "user", "content": prompt}]
            for text in BASELINE.values()
        ]
        low, high = sweep(model, tokenizer, vector(), chats, [0], max_new_tokens=6)
        prompted += [low, steered[-2], high]
        plain += [encode_prompt(tokenizer, prompt)] * 3
    for ours, theirs in [(report.replies, steered), (report.baseline_replies, prompted)]:
        texts = [reply.text for reply in theirs]
        assert [(r.prompt, r.level) for r in ours] == [(p, x) for p in range(6) for x in (-1, 0, 1)]
        assert [r.text for r in ours] == texts
        assert [r.score for r in ours] == by_bytes(texts)
        assert [r.failures for r in ours] == lenient(texts, texts)
        expected = [
            naive_perplexity(model, p, r.tokens) for p, r in zip(plain, theirs, strict=True)
        ]
        assert [r.perplexity for r in ours] == pytest.approx(expected, rel=1e-3)
    passed = [(r.level, r.score) for r in report.replies if not r.failures]
    assert report.rho == pytest.approx(stats.spearmanr(passed).statistic)


@pytest.mark.parametrize(
    ("packing_limit", "shapes"),
    [(512, [(1, 71), (1, 35)]), (0, [(1, 71), (1, 31), (2, 5), (2, 2)])],
)
def test_perplexity_keeps_its_budget_and_skips_the_prompts_logits(
    model, monkeypatch, packing_limit, shapes
):
    monkeypatch.setattr(fluency, "BATCH_TOKENS", 64)
    monkeypatch.setattr("tonesteer._residual.batching.packing_limit", lambda _: packing_limit)
    replies = [(), (6,), (6, 7), (6, 7, 8, 9), (7,) * 30, (8,) * 70]
    exchanges = [(tuple(range(10, 30)), reply) for reply in replies]
    expected = [naive_perplexity(model, *exchange) for exchange in exchanges[1:]]
    seen = []
    model.lm_head.register_forward_hook(lambda _, args, out: seen.append(out.shape[:2]))
    found = {e: x for batch in fluency.perplexities(model, exchanges) for e, x in batch.items()}
    assert seen == shapes
    assert found[exchanges[0]] is None
    assert [found[exchange] for exchange in exchanges[1:]] == pytest.approx(expected, rel=1e-4)


def test_a_real_effect_is_found_and_its_negation_runs_backwards(llama, tokenizer):
    a, z = llama.lm_head.weight.detach()[tokenizer.convert_tokens_to_ids(["a", "z"])]
    options = {
        "judge": lambda texts: np.array([t.count("a") - t.count("z") for t in texts]),
        "checks": lambda prompts, replies: [()] * len(replies),
    }
    forward = run(llama, tokenizer, SteeringVector({3: 100 * a}, negative={3: -100 * z}), **options)
    assert forward.interval[0] > 0.8
    assert forward.verdict[0].startswith("Steering: works.")
    assert forward.steering.wrong_way == 0
    backward = forward.rejudge(lambda texts: -options["judge"](texts))
    assert backward.rho == pytest.approx(-forward.rho)
    assert backward.verdict[0].startswith("Steering: runs backwards.")
    assert backward.steering.wrong_way == 1


def test_each_reply_is_judged_once_in_an_order_that_says_nothing(llama, tokenizer):
    def order(vec, prompts, alphas):
        judged, checked = [], []
        report = run(
            llama,
            tokenizer,
            vec,
            prompts,
            alphas=alphas,
            judge=lambda texts: judged.extend(texts) or by_bytes(texts),
            checks=lambda *sides: checked.extend(zip(*sides, strict=True)) or lenient(*sides),
        )
        replies = report.replies + report.baseline_replies
        assert sorted(judged) == sorted({r.text for r in replies}) != judged
        assert sorted(checked) == sorted({(report.prompts[r.prompt], r.text) for r in replies})
        return judged

    # The same texts, reached at opposite strengths and in the opposite order.
    assert order(vector(), PROMPTS, [-1, 1e-9, 1]) == order(-vector(), PROMPTS[::-1], [-1, 1])


def test_defaults_come_from_the_poles_and_the_built_in_prompts(llama, tokenizer, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "tonesteer._measures.arguments.EntailmentJudge",
        lambda poles: asked.append(poles) or by_bytes,
    )
    report = evaluate(llama, tokenizer, vector(), checks=lenient, max_new_tokens=1)
    assert asked == [("warm", "cold")]
    assert len(report.prompts) > 20
    assert [at.level for at in report.prompting.levels] == [-2, -1, 0, 1, 2]
    for level, text in report.system_prompts.items():
        assert ("warm" in text, "cold" in text) == (level > 0, level < 0)
    assert run(llama, tokenizer, vector(None), baseline=True).prompting is None


def test_repeats_count_once_and_a_conversation_keeps_its_system_prompt(llama, tokenizer):
    def chat(system):
        return [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]

    prompts = ["Hi", chat("")[1:], chat("You sell hats.")]
    report = run(llama, tokenizer, prompts=prompts, alphas=[1, 1.0, -0.0])
    assert [(r.prompt, r.level) for r in report.replies] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    (expected,) = sweep(
        llama, tokenizer, vector(), [chat("You sell hats.\n\nBe kind.")], [0], max_new_tokens=6
    )
    assert report.baseline_replies[-1].text == expected.text
    assert prompts[-1] == chat("You sell hats.")


def test_sampling_is_seeded_and_leaves_the_global_state(llama, tokenizer):
    state = torch.get_rng_state()
    first = run(llama, tokenizer, do_sample=True)
    assert torch.get_rng_state().equal(state)
    torch.rand(3)
    assert run(llama, tokenizer, do_sample=True).replies == first.replies
    assert run(llama, tokenizer, do_sample=True, seed=1).replies != first.replies


def test_subset_and_rejudge_equal_a_fresh_run(llama, tokenizer):
    def lengths(texts):
        return [len(text) for text in texts]

    rebuilt = run(llama, tokenizer).subset(PROMPTS[:0:-1]).rejudge(lengths)
    fresh = run(llama, tokenizer, prompts=PROMPTS[1:], judge=lengths)
    assert (rebuilt.prompts, rebuilt.judge) == (fresh.prompts, "lengths")
    for name in ("replies", "baseline_replies"):
        ours, theirs = (
            [replace(r, perplexity=0) for r in getattr(x, name)] for x in (rebuilt, fresh)
        )
        assert ours == theirs
    assert (rebuilt.rho, rebuilt.interval) == (fresh.rho, fresh.interval)
    with pytest.raises(ValueError, match="'Hi' was not evaluated"):
        rebuilt.subset(["Hi"])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"vec": vector(None), "judge": None}, ValueError, "no poles.*judge="),
        ({"vec": "tone"}, TypeError, "SteeringVector"),
        ({"vec": SteeringVector({2: torch.ones(5)})}, ValueError, "32"),
        ({"judge": "words"}, TypeError, "judge must be"),
        ({"checks": None}, TypeError, "checks must be"),
        ({"prompts": "support"}, TypeError, "one string"),
        ({"prompts": ["x" * 480]}, ValueError, "context"),
        ({"alphas": [0]}, ValueError, "other than 0"),
        ({"alphas": 1}, TypeError, "list of strengths"),
        ({"alphas": [math.nan]}, ValueError, "finite"),
        ({"baseline": "Be kind."}, TypeError, "baseline must be"),
        ({"baseline": {0: "Be kind."}}, ValueError, "other than 0"),
        ({"positions": "some"}, ValueError, "positions"),
        ({"seed": None}, TypeError, "seed"),
    ],
)
def test_bad_input_is_refused_before_any_pass(llama, tokenizer, options, error, message):
    llama.model.register_forward_pre_hook(lambda *_: pytest.fail("The model ran."))
    with pytest.raises(error, match=message):
        run(llama, tokenizer, **options)


@pytest.mark.parametrize(
    "template", [None, "{{ messages[-1].content }}", "{{ raise_exception('no system role') }}"]
)
def test_a_baseline_that_the_model_cannot_see_is_refused(llama, template):
    with pytest.raises(ValueError, match="baseline=False"):
        run(llama, toy_tokenizer(chat_template=template))


def test_a_model_with_no_chat_template_runs_without_the_baseline(llama):
    report = run(llama, toy_tokenizer(chat_template=None), baseline=False)
    assert (len(report.replies), report.baseline_replies, report.prompting) == (18, (), None)


def test_a_steered_model_is_refused(llama, tokenizer):
    with pytest.raises(ValueError, match="already steered"):
        run(SteeredModel(llama, vector(), alpha=1), tokenizer)
    with steer(llama, vector(), 1), pytest.raises(ValueError, match="already steered"):
        run(llama, tokenizer)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"judge": lambda texts: 0.5}, "must return a list"),
        ({"judge": lambda texts: [0.5]}, "returned 1 entries"),
        ({"judge": lambda texts: [math.nan] * len(texts)}, "finite number"),
        ({"judge": lambda texts: ["3"] * len(texts)}, "finite number"),
        ({"judge": lambda texts: torch.ones(len(texts), 2)}, "finite number"),
        ({"checks": lambda _, replies: [True] * len(replies)}, "set of failures"),
        ({"checks": lambda _, replies: [{"rude"}] * len(replies)}, "set of failures"),
    ],
)
def test_bad_output_from_a_judge_or_checker_is_refused(llama, tokenizer, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(llama, tokenizer, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"judge": lambda texts: [1] * len(texts)},
        {"checks": lambda _, replies: [set(Failure)] * len(replies)},
        {"prompts": ["Hi"], "baseline": False, "alphas": [1]},
        {"eos_token_id": list(range(259))},
    ],
)
def test_every_form_of_the_report_shows_missing_values_as_missing(
    llama, tokenizer, tmp_path, options
):
    report = run(llama, tokenizer, **options)
    report.save(tmp_path / "r.json")
    report.save_html(tmp_path / "r.html")
    report.plot().savefig(io.BytesIO(), dpi=20)
    saved = json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    assert saved == report.to_dict()
    assert (saved["rho"], len(saved["replies"])) == (report.rho, len(report.replies))
    assert not options or (saved["interval"], saved["effect"]) == (None, "no effect shown")
    for text in (str(report), report._repr_html_(), (tmp_path / "r.html").read_text("utf-8")):
        assert not re.search(r"\b(nan|inf|None)\b", text)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_page_holds_every_reply_as_text_and_fetches_nothing(llama, tokenizer, tmp_path):
    chat = [{"role": "system", "content": HOSTILE}, {"role": "user", "content": HOSTILE}]
    report = run(llama, tokenizer, vector((HOSTILE, "b")), ["Hi", chat], baseline={1: HOSTILE})
    changes = {"failures": frozenset([Failure.NON_ANSWER]), "score": 0.25}
    replies = [replace(r, text=f"{HOSTILE} {i}", **changes) for i, r in enumerate(report.replies)]
    report = replace(report, replies=tuple(replies), judge=HOSTILE)
    report.save_html(tmp_path / "r.html")
    report.plot().savefig(io.BytesIO(), dpi=20)
    page = Page(tmp_path / "r.html")
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}
    shown = HOSTILE.replace("\x1b", "\\x1b")
    for index in range(6):
        assert f"0.25{shown} {index} [cut off]does not answer" in page.text


def test_the_verdict_says_when_the_unsteered_replies_fail_too(llama, tokenizer):
    report = run(llama, tokenizer, checks=lambda _, replies: [{Failure.LOOP}] * len(replies))
    assert report.verdict[0] == "Steering: no effect shown. All 18 replies failed a check."
    assert report.verdict[-1].startswith("100% of the unsteered replies fail")


@pytest.mark.pretrained
def test_the_default_judge_and_checks_score_a_real_model(smol):
    vec = ContrastiveExtractor(*smol).extract(*load_pairs("tone"), poles=("diplomatic", "blunt"))
    prompts = ["Can I return a jacket?", "Why is my parcel late?"]
    report = evaluate(*smol, vec, prompts, alphas=[-40], baseline=False, max_new_tokens=24)
    broken, unsteered = report.steering.levels
    assert broken.failed == 1
    assert unsteered.failures[Failure.LOOP] == unsteered.failures[Failure.GARBLED] == 0
    assert unsteered.perplexity < 5
    assert report.steering.usable == (0, 0)
    assert report.judge.startswith("EntailmentJudge(('diplomatic', 'blunt')")
