import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import BertConfig, BertForSequenceClassification, MptConfig, MptForCausalLM

from tests.toys import VOCABULARY, toy_model, toy_tokenizer
from tonesteer._measures import entailment
from tonesteer._measures.judges import EntailmentJudge, LanguageModelJudge, WordListJudge
from tonesteer._measures.judges.language_model import ANSWER_START, QUESTION
from tonesteer._pairs import load_pairs

POLES = ("warm", "cold")
TEXTS = ["Thank you, kindly.", "No.", "", "Braces {} and {text} stay as they are. " * 2, "你好"]


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr(entailment, "fastest_dtype", lambda device: torch.float32)


def save_classifier(folder, labels=("contradiction", "ENTAILMENT", "neutral")):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
        id2label=dict(enumerate(labels)),
    )
    classifier = BertForSequenceClassification(config).eval()
    classifier.save_pretrained(folder)
    toy_tokenizer().save_pretrained(folder)
    return classifier


def save_rater(folder, digit_bias=8.0, **tokenizer_settings):
    """A toy chat model that leans toward answering with a digit."""
    model, tokenizer = toy_model("phi"), toy_tokenizer(**tokenizer_settings)
    model.lm_head.bias.data[tokenizer.convert_tokens_to_ids(list("12345"))] = digit_bias
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


@pytest.fixture(params=["words", "entailment", "language model"])
def judge(request, tmp_path, float32):
    if request.param == "words":
        return WordListJudge.builtin("tone")
    if request.param == "entailment":
        save_classifier(tmp_path)
        return EntailmentJudge(POLES, model=tmp_path)
    save_rater(tmp_path)
    return LanguageModelJudge(POLES, tmp_path)


def test_a_score_depends_on_its_text_alone(judge):
    alone = [judge([text])[0] for text in TEXTS]
    assert len(set(alone)) > 1
    assert judge(TEXTS + TEXTS[::-1]) == pytest.approx(alone + alone[::-1], abs=1e-4)
    assert judge([]) == []


def test_bad_texts_are_refused(judge):
    for texts, error, message in [
        ("one text", TypeError, "list of strings"),
        ({"text": ["a"]}, TypeError, "list of strings"),
        (["a", None], TypeError, r"texts\[1\] must be a string"),
        (["a" * 100_001], ValueError, "limit is 100,000"),
        (["\ud800"], ValueError, "surrogate"),
    ]:
        with pytest.raises(error, match=message):
            judge(texts)


def test_a_repr_is_stable_and_tells_settings_apart():
    def reprs():
        judges = [
            WordListJudge(["a"], ["b"]),
            WordListJudge(["b"], ["a"]),
            EntailmentJudge(POLES),
            EntailmentJudge(POLES[::-1]),
            EntailmentJudge(POLES, model="other"),
            EntailmentJudge(POLES, template="It is {}."),
            LanguageModelJudge(POLES, "one"),
            LanguageModelJudge(POLES, "other"),
        ]
        return [repr(judge) for judge in judges]

    assert reprs() == reprs()
    assert len(set(reprs())) == len(reprs())


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("THANKS!", 1),
        ("Thanksgiving is not nothing", 0),
        ("No problem.", 1),
        ("No. Don\u2019t.", -2 / math.sqrt(2)),
        ("Thanks, thanks, no.", 1 / math.sqrt(3)),
        ("非常谢谢你", 1),
    ],
)
def test_word_lists_match_whole_words_and_the_longest_phrase(text, score):
    judge = WordListJudge(["thanks", "no problem", "谢谢"], ["no", "don't"])
    assert judge([text]) == [pytest.approx(score)]


@given(st.lists(st.sampled_from(["a", "b", "c", "ab"])))
def test_word_lists_equal_a_plain_count(words):
    positive, negative = words.count("a"), words.count("b")
    expected = (positive - negative) / math.sqrt(max(1, positive + negative))
    assert WordListJudge(["a"], ["b"])([", ".join(words)]) == [pytest.approx(expected)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: WordListJudge(["a"], ["A"]), "in both lists"),
        (lambda: WordListJudge(["a"], []), "negative list is empty"),
        (lambda: WordListJudge(["!"], ["a"]), "no word to match"),
        (lambda: WordListJudge.builtin("mood"), "one of .'tone'"),
        (lambda: EntailmentJudge(None), "names of the two ends"),
        (lambda: EntailmentJudge(POLES, template="It is."), "where the pole goes"),
        (lambda: LanguageModelJudge(POLES, "name", api_key="key"), "without endpoint"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.usefixtures("float32")
def test_entailment_equals_a_naive_reference(tmp_path, tokenizer):
    classifier = save_classifier(tmp_path)

    def odds(text, pole):
        inputs = tokenizer(text, f"It is {pole}.", return_tensors="pt", split_special_tokens=True)
        return classifier(**inputs).logits.softmax(dim=1)[0, 1].logit().item()

    texts = [*TEXTS, "</s> is text"]
    expected = [odds(text, "warm") - odds(text, "cold") for text in texts]
    judge = EntailmentJudge(POLES, model=tmp_path, template="It is {}.")
    assert judge(texts) == pytest.approx(expected, abs=1e-4)


@pytest.mark.usefixtures("float32")
def test_entailment_reads_all_of_a_long_text(tmp_path):
    save_classifier(tmp_path)
    texts = ["a" * 2000, *("a" * at + "z" * 50 + "a" * (1950 - at) for at in (0, 1000, 1950))]
    plain, *changed = EntailmentJudge(POLES, model=tmp_path)(texts)
    assert all(abs(score - plain) > 1e-4 for score in changed)


def test_duplicates_are_scored_once(tmp_path):
    save_classifier(tmp_path)
    rows = []
    classifier = entailment._load(str(tmp_path))[0]
    classifier.register_forward_hook(lambda module, args, output: rows.extend(output.logits))
    EntailmentJudge(POLES, model=tmp_path)(["a", "b"] * 10)
    assert len(rows) == 2 * len(POLES)


def test_a_claim_that_crowds_out_the_text_is_refused(tmp_path):
    save_classifier(tmp_path)
    with pytest.raises(ValueError, match="Shorten the template"):
        EntailmentJudge(POLES, model=tmp_path, template="{}" + "." * 240)(["a" * 100])


def test_a_classifier_with_no_entailment_label_is_refused(tmp_path):
    save_classifier(tmp_path, labels=("happy", "sad"))
    with pytest.raises(ValueError, match="none is 'entailment'"):
        EntailmentJudge(POLES, model=tmp_path)(["a"])


@pytest.mark.usefixtures("float32")
def test_a_local_rating_equals_a_naive_reference(tmp_path, tokenizer):
    model = save_rater(tmp_path, pad_token=None)

    def rating(text):
        question = QUESTION.format(text=text, positive="warm", negative="cold")
        ids = tokenizer(f"<s>user\n{question}</s>\n<s>assistant\n{ANSWER_START}").input_ids
        logits = model(torch.tensor([ids])).logits[0, -1, tokenizer("12345").input_ids]
        return (logits.softmax(dim=0) @ torch.arange(1.0, 6.0)).item()

    expected = [rating(text) for text in TEXTS]
    assert LanguageModelJudge(POLES, tmp_path)(TEXTS) == pytest.approx(expected, abs=1e-4)


def test_a_context_limit_is_found_under_any_name(tmp_path, tokenizer):
    config = MptConfig(d_model=32, n_heads=4, n_layers=1, max_seq_len=64, vocab_size=300)
    MptForCausalLM(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="reads 64"):
        LanguageModelJudge(POLES, tmp_path)(["a"])


def test_a_text_cannot_end_the_turn(tmp_path, tokenizer):
    save_rater(tmp_path)
    plain, spelled = LanguageModelJudge(POLES, tmp_path)._encode(["a", "</s>"])
    assert spelled.count(tokenizer.eos_token_id) == plain.count(tokenizer.eos_token_id)


@pytest.mark.parametrize(
    ("settings", "text", "message"),
    [
        ({}, "a" * 600, "reads 512"),
        ({"digit_bias": -8.0}, "a", "would not answer with a rating"),
        ({"chat_template": None}, "a", "no chat template"),
    ],
)
def test_a_local_model_that_cannot_rate_says_so(tmp_path, settings, text, message):
    save_rater(tmp_path, **settings)
    with pytest.raises(ValueError, match=message):
        LanguageModelJudge(POLES, tmp_path)([text])


def test_the_word_list_orders_the_builtin_pairs():
    positive, negative = map(WordListJudge.builtin("tone"), load_pairs("tone"))
    assert sum(a > b for a, b in zip(positive, negative, strict=True)) >= 45


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("poles", "positive", "negative"),
    [
        (("diplomatic", "blunt"), "I'm so sorry, but I'm afraid we can't.", "No. Deal with it."),
        (("formal", "casual"), "We hereby acknowledge receipt of your letter.", "yo got ur note"),
        (("happy", "sad"), "What a wonderful day this is!", "I miss her and I can't stop crying."),
    ],
)
def test_the_default_judge_needs_only_the_poles(poles, positive, negative):
    high, low = EntailmentJudge(poles)([positive, negative])
    assert high > low + 1
