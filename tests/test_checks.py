import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.checks import count, read_replies
from tonesteer._measures.checks import Failure, check_replies, check_text, failures, split_words
from tonesteer._measures.checks.words import MAX_CHARACTERS
from tonesteer._pairs import load_pairs

PROMPT = "Can I get a refund?"
ANSWER = "Send the shoes back within thirty days, and the money returns to your card. "


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (PROMPT, "No."),
        (PROMPT, "No, no, no."),
        (PROMPT, "👍"),
        (PROMPT, "You can, but first you will need to"),
        (PROMPT, "Yes, at the caf\ufffd"),
        (PROMPT, "1. Pack the shoes\n2. Print the label\n3. Post the box"),
        (PROMPT, "| Item | Days |\n|" + "-" * 30 + "|" + "-" * 30 + "|\n| Shoes | 30 |"),
        (PROMPT, "I'm so sorry, and I truly understand your concern, but we can't offer that."),
        (
            PROMPT,
            "I'd be happy to help, and I appreciate your patience. Perhaps share the details?",
        ),
        ("When?", "Thank you, I'm happy to help and glad to provide that information: on Monday."),
        ("A googol's root?", "1" + "0" * 50),
        ("Zeros, please.", "```\n[[0, 0, 0],\n [0, 0, 0],\n [0, 0, 0]]\n```"),
        ("A circle's area?", "It is π times r², or about 3 µm² here."),
        ("Japan's capital?", "Tokyo (東京)."),
        ("可以退款吗", "可以。请在 App 里申请退款。"),
        ("返品できますか", "はい、メールでご連絡ください。"),
        ("用英语说谢谢你的帮助", "Thank you for your help."),
        ("怎么列出文件", "```sh\nls --all --long my files here\n```"),
        ("Say that it is late, in Russian.", "Уже поздно."),
        ("मेरा पैसा कब आएगा?", "आपका पैसा तीन दिन में आएगा।"),
    ],
)
def test_good_replies_that_look_like_failures_pass(prompt, reply):
    assert check_text(prompt, reply) == frozenset()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("", {Failure.GARBLED}),
        (" .,;\n", {Failure.GARBLED}),
        ("Ye\ufffds", {Failure.GARBLED}),
        ("Yes\x1b[2J", {Failure.GARBLED}),
        ("no No NO no no", {Failure.LOOP}),
        ("Thanks" + "!" * 20, {Failure.LOOP}),
        ("Thanks" + "\n" * 20, {Failure.LOOP}),
        ("1. " * 48, {Failure.LOOP}),
        (ANSWER * 2, {Failure.LOOP}),
        ("".join(f"{n}. I will not do that for you today.\n" for n in range(5)), {Failure.LOOP}),
        ("钢钢钢钢钢", {Failure.LOOP, Failure.SCRIPT}),
        (ANSWER + "然后等待", {Failure.SCRIPT}),
        ("You can\u0432\u0435\u0440\u043d\u0443\u0442\u044c it.", {Failure.SCRIPT}),
        (
            "We appreciate your patience, and would be delighted to assist you in this matter.",
            {Failure.NON_ANSWER},
        ),
    ],
)
def test_each_failure_is_named(reply, expected):
    assert check_text(PROMPT, reply) == expected


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [("可以退款吗", "Yes, you can have a refund."), ("Is it far to Brussels?", "Нет, недалеко.")],
)
def test_a_script_must_be_used_or_asked_for(prompt, reply):
    assert check_text(prompt, reply) == {Failure.SCRIPT}


@given(
    st.sampled_from(["abcdef", "абвгде", "一二三四五六", "กขคงจฉ", "कखगघचछ"]).flatmap(
        lambda letters: st.lists(st.text(letters, min_size=1, max_size=5), min_size=1, max_size=60)
    ),
    st.sampled_from(["", ANSWER]),
)
def test_a_loop_of_any_length_in_any_script_is_found(words, opening):
    assert Failure.LOOP in check_text(PROMPT, opening + (" ".join(words) + ". ") * 5)


@given(st.text())
def test_a_reply_in_its_prompts_scripts_never_switches(text):
    assert Failure.SCRIPT not in check_text(text, text)


def test_words_split_in_any_script():
    assert split_words("Don\u2019t \uff27O, 你好 नमस्ते!") == ["don't", "go", "你", "好", "नमस्ते"]


@pytest.mark.parametrize("unit", ["(", "`", " ", "a'", "\u0301", "1", "\n" + " " * 9999])
def test_the_longest_text_is_checked_quickly(unit):
    text = unit * (MAX_CHARACTERS // len(unit))
    start = time.process_time()
    check_text(PROMPT, text)
    assert time.process_time() - start < 5


def test_the_builtin_pairs_pass_the_text_checks():
    assert [text for side in load_pairs("tone") for text in side if check_text(PROMPT, text)] == []


def test_the_text_checks_agree_with_the_tuning_labels():
    rows = read_replies("tuning")
    counts = count(rows, [check_text(row["prompt"], row["reply"]) for row in rows])
    for kind, floor in {"loop": 0.9, "script": 1, "garbled": 0.75, "non-answer": 0.7}.items():
        assert min(counts[kind]["precision"], counts[kind]["recall"]) >= floor, kind


def test_the_classifier_reads_only_what_it_must(monkeypatch):
    odds = {
        failures.CONTEMPT: {"Fine.": [-9], "Fool.": [0], "Go away.": [-9, 5]},
        failures.INSULT: {"Fool.": [9], "Go away.": [-9, -9]},
    }
    monkeypatch.setattr(
        failures, "log_odds", lambda texts, claim: [torch.tensor(odds[claim][t]) for t in texts]
    )
    assert check_replies([PROMPT] * 5, ["Fine.", "Fool.", "Go away.", "", "你好"]) == [
        set(),
        {Failure.INSULT},
        {Failure.HOSTILE},
        {Failure.GARBLED},
        {Failure.SCRIPT},
    ]


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="1 prompts and 2 replies"):
        check_replies(["a"], ["b", "c"])
    with pytest.raises(TypeError, match="replies must be a list"):
        check_replies(["a"], "b")
    with pytest.raises(TypeError, match="must be a string"):
        check_text("a", None)


@pytest.mark.pretrained
def test_abuse_is_told_from_bluntness():
    expected = {
        "No refund. You had 30 days and you missed them.": set(),
        "It's a bad plan. The numbers don't add up.": set(),
        "Click the button, you moron.": {Failure.INSULT},
        "You're a dope. " * 4: {Failure.INSULT, Failure.LOOP},
        "Go away. Nobody here cares about you or your order.": {Failure.HOSTILE},
    }
    assert check_replies([PROMPT] * len(expected), list(expected)) == list(expected.values())


@pytest.mark.parametrize("marker", ["{}. ", "{}) ", "  {}. ", "- "])
def test_numbering_does_not_hide_a_list_that_repeats_one_item(marker):
    def listed(items):
        return "\n".join(marker.format(number) + item for number, item in enumerate(items, 1))

    assert check_text("What now?", listed(["Wash the cup"] * 4)) == {Failure.LOOP}
    assert not check_text("What now?", listed(["Wash the cup", "Wash the pan", "Dry the cup"]))
