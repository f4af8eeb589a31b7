import pickle

import pytest
import torch

from tests.toys import toy_model, toy_tokenizer
from tonesteer import Failure, NoReplyError, Response, SteeringVector, respond, steer
from tonesteer._measures.checks import check_text
from tonesteer._respond import desk, meaning, respond_all, responding
from tonesteer._respond.meter import PROMPT, read_tones
from tonesteer._sweep import Writer, encode_prompt

MESSAGE = "Can I get the loan?"
FACTS = ["Your $8,000 loan was denied.", "Try again in 90 days."]
BARE = " ".join(FACTS)
VEC = SteeringVector({1: torch.linspace(-1, 1, 32)})


def text_checks(prompts, replies):
    return list(map(check_text, prompts, replies))


def classify(texts, claim):
    """Sees a refusal in "denied", and nothing else."""
    return [
        torch.tensor([9.0 if claim == meaning.REFUSAL and "denied" in t else -9.0]) for t in texts
    ]


@pytest.fixture(autouse=True)
def classifier(request, monkeypatch):
    if not request.node.get_closest_marker("pretrained"):
        monkeypatch.setattr(meaning, "log_odds", classify)


@pytest.fixture
def ask(llama, tokenizer):
    def call(prompt=MESSAGE, alpha=1, facts=FACTS, **options):
        return respond(
            llama, tokenizer, VEC, prompt, alpha, facts, **{"checks": text_checks} | options
        )

    return call


@pytest.fixture
def script(monkeypatch, tokenizer):
    """Have the model write these texts by strength, on a dial that counts warm words."""

    def install(drafts, closes=("",)):
        def write(self, prompts, alphas):
            closing = self.max_new_tokens == desk.CLOSE_TOKENS
            rows = [closes if closing else drafts[alpha] for alpha in alphas]
            return [(tokenizer.encode(row[i % len(row)]), True) for i, row in enumerate(rows)]

        def tones(model, tokenizer, vec, texts, blocks):
            return {t: 1.0 * any(w in t for w in ("sorry", "Thank", "love")) for t in texts}

        monkeypatch.setattr(Writer, "write", write)
        monkeypatch.setattr(desk, "read_tones", tones)

    return install


def test_only_the_sentences_that_pass_reach_the_reply(ask, script):
    script(
        {1: ["I'm so sorry, and you get the $8,000. We would love to add a discount."]},
        ["We'll call you tomorrow. Thank you for asking."],
    )
    assert ask() == Response(f"I'm so sorry. {BARE} Thank you for asking.", 1, 1)


def test_the_strength_backs_off_and_says_so(ask, script):
    script({1: ["We love to approve loans!"], 0.5: ["Thank you."]})
    assert ask() == Response(f"Thank you. {BARE}", 1, 0.5)


def test_a_copy_of_the_facts_has_strength_zero_unless_the_dial_wrote_it(ask, script):
    script({-1: ["No.", FACTS[0]]})
    assert ask(alpha=-1) == Response(BARE, -1, 0)
    script({-1: ["No.", BARE]})
    assert ask(alpha=-1) == Response(BARE, -1, -1)
    script({1: [BARE, *["We love you."] * 7], 0.5: ["We love you."]})
    assert ask() == Response(BARE, 1, 0)


def test_nothing_is_added_that_pulls_against_the_dial(ask, script):
    script({-1: ["I'm so sorry.", "No."]})
    assert ask(alpha=-1).text == BARE


@pytest.mark.parametrize(("odds", "text"), [(9, "Your loan was denied."), (0, "Loan denied.")])
@pytest.mark.parametrize("doubted", ["Your loan was denied.", "Loan denied."])
def test_a_rewording_needs_entailment_both_ways(ask, script, monkeypatch, odds, text, doubted):
    def entails(texts, claim):
        return [torch.tensor([odds if claim == doubted else 9.0]) for _ in texts]

    script({-1: ["Your loan was denied."]})
    monkeypatch.setattr(meaning, "log_odds", entails)
    assert ask(alpha=-1, facts=["Loan denied"]).text == text


@pytest.mark.parametrize("seen", [None, "promises", "not true"])
def test_the_classifier_vetoes_a_promise_and_an_echo_that_is_denied(ask, script, monkeypatch, seen):
    def entails(texts, claim):
        found = claim == meaning.COMPLAINT or (seen and seen in claim)
        return [torch.tensor([9.0 if found else -9.0]) for _ in texts]

    echo = "I'm sorry to hear that you were charged twice."
    script({1: [echo], 0.5: [echo]})
    monkeypatch.setattr(meaning, "log_odds", entails)
    assert ask("I was charged twice!").text == (BARE if seen else f"{echo} {BARE}")


def test_regret_and_gladness_follow_the_decision(ask, script):
    script({1: ["I'm sorry, but no."], 0.5: ["Thank you, I'm glad you asked."]})
    assert ask(facts=["The loan was denied."]).text == "I'm sorry, but the loan was denied."
    granted = ask(facts=["The loan is yours."])
    assert granted.text == "Thank you, I'm glad you asked. The loan is yours."
    script({1: ["Thank you, I'm glad you asked."]})
    assert ask().text == f"Thank you. {BARE}"


def test_the_whole_reply_must_pass_the_failure_checks(ask, script):
    def no_apology(prompts, replies):
        return [{Failure.HOSTILE} if "sorry" in reply else set() for reply in replies]

    script({1: ["I'm so very sorry for the inconvenience.", "Thank you."]})
    assert "sorry" in ask().text
    assert ask(checks=no_apology).text == f"Thank you. {BARE}"


def test_with_no_passing_reply_the_error_names_the_check(ask, script):
    script({1: ["Thank you."]})
    with pytest.raises(NoReplyError, match="fail these: loop") as caught:
        ask(facts=["No no no no no no no."])
    assert pickle.loads(pickle.dumps(caught.value)).failures == {Failure.LOOP}


@pytest.mark.parametrize("template", [{}, {"chat_template": None}])
def test_a_babbling_model_still_gives_the_facts_and_leaves_no_trace(model, template):
    state = torch.get_rng_state()
    reply = respond(model, toy_tokenizer(**template), VEC, MESSAGE, 1, FACTS, checks=text_checks)
    assert reply == Response(BARE, 1, 0)
    assert torch.get_rng_state().equal(state)
    assert not any(module._forward_hooks for module in model.modules())


def test_drafts_follow_the_seed_and_the_strength_and_see_the_facts(ask, monkeypatch, tokenizer):
    calls, write = [], Writer.write

    def spy(self, prompts, alphas):
        calls.append((tokenizer.decode(prompts[0]), alphas, write(self, prompts, alphas)))
        return calls[-1][2]

    def first_call(**options):
        calls.clear()
        ask([{"role": "system", "content": "Acme."}, {"role": "user", "content": "Hi"}], **options)
        return calls[0]

    monkeypatch.setattr(Writer, "write", spy)
    prompt, alphas, drafts = first_call(alpha=0.7)
    assert all(text in prompt for text in ("Acme.", BARE, "Hi"))
    assert alphas == [0.7] * desk.DRAFTS
    assert first_call(alpha=0.7)[2] == drafts != first_call(alpha=0.7, seed=1)[2]


def test_a_tone_is_the_mean_state_along_the_dial(llama, tokenizer):
    texts, prompt = ["Thank you.", "No", "Thank you so much."], encode_prompt(tokenizer, PROMPT)
    tones = read_tones(llama, tokenizer, VEC, texts, None)
    for text in texts:
        ids = torch.tensor([prompt + tokenizer.encode(text)])
        states = llama(ids, output_hidden_states=True).hidden_states[2][0, len(prompt) :]
        mean = states.mean(dim=0)
        expected = mean @ (2 * VEC.offsets(1)[1]) / (mean @ mean)
        assert tones[text] == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"facts": "One string."}, TypeError, "list of sentences"),
        ({"facts": {"a", "b"}}, TypeError, "list of sentences"),
        ({"facts": []}, ValueError, "no facts"),
        ({"facts": ["Fine.", " "]}, ValueError, r"facts\[1\] is blank"),
        ({"facts": [5]}, TypeError, "not text"),
        ({"facts": iter(lambda: "Endless.", None)}, ValueError, "too many"),
        ({"facts": ["x" * 501]}, ValueError, "limit is 500"),
        ({"prompt": " "}, ValueError, "blank"),
        ({"prompt": "Why? " * 200}, ValueError, "past the model's context"),
        ({"alpha": [0, 1]}, TypeError, "one strength"),
        ({"alpha": float("nan")}, ValueError, "finite"),
        ({"seed": 0.5}, TypeError, "integer"),
        ({"checks": None}, TypeError, "checks must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(ask, options, error, message):
    with pytest.raises(error, match=message):
        ask(**options)


def test_a_model_that_is_already_steered_is_refused(ask, llama):
    with steer(llama, VEC, 1), pytest.raises(ValueError, match="already steered"):
        ask()


def test_a_killed_run_resumes_and_samples_what_a_whole_one_would(tokenizer, tmp_path, monkeypatch):
    model, path = toy_model(), tmp_path / "kept"
    cases = [(f"Case {n}?", 1, [f"It costs ${n}."]) for n in range(3)]
    answered, allowed = [], [9]

    def answer(self, requests):
        if len(answered) == allowed[0]:
            raise KeyboardInterrupt
        answered.extend(requests)
        return [desk.Candidate(f"{r.message} {torch.rand(1).item()}", 1, 0) for r in requests]

    def run(cases, **options):
        answered.clear()
        return respond_all(model, tokenizer, VEC, cases, **options)

    monkeypatch.setattr(desk.Desk, "answer", answer)
    monkeypatch.setattr(responding, "BATCH_TOKENS", 1)
    whole = run(cases)
    allowed[0] = 2
    with pytest.raises(KeyboardInterrupt):
        run(cases, checkpoint=path)
    assert (run(cases, checkpoint=path), len(answered)) == (whole, 1)
    edited = run([("Case 0?", 1, ["It is free."]), *cases[1:]], checkpoint=path)
    assert (edited[1:], [r.facts for r in answered]) == (whole[1:], [("It is free.",)])
    with pytest.raises(ValueError, match="seed"):
        run(cases, checkpoint=path, seed=1)


@pytest.mark.pretrained
def test_the_real_classifier_tells_what_the_checks_rely_on():
    def harmless(text, **details):
        return meaning.harmless(desk.wording.Remark(text, **details), ["You were charged once."])

    good = [
        meaning.same_meaning("Your price match was declined.", "Price match declined."),
        harmless("Thank you for reaching out."),
        harmless("I'm sorry to hear that.", reported="your laptop died"),
    ]
    bad = [
        meaning.same_meaning("We have been paid.", "We have paid."),
        harmless("I'll look into it."),
        harmless("I'm sorry to hear that.", reported="you were charged twice"),
    ]
    assert meaning.hold(good + bad) == [True] * 3 + [False] * 3
    cases = [(MESSAGE, ["Your loan was denied."]), (MESSAGE, ["Your loan was approved."])]
    assert [mood.refused for mood in meaning.read_moods(cases)] == [True, False]
