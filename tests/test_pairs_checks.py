"""The built-in sets, and the checks on examples, prompts and poles."""

import subprocess
import sys
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest

from tonesteer._pairs import (
    builtin_poles,
    check_examples,
    check_poles,
    check_prompts,
    load_pairs,
    load_prompts,
)

SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "Can I return it?"}
REPLY = {"role": "assistant", "content": "No."}


@pytest.mark.parametrize(("name", "low", "high"), [("tone", 1.0, 1.15), ("detail", 2, 3)])
def test_builtin_pairs_are_distinct_and_of_the_stated_lengths(name, low, high):
    positive, negative = load_pairs(name)
    assert len(positive) == len(negative) == 50
    assert len({*positive, *negative}) == 100
    assert low < sum(map(len, positive)) / sum(map(len, negative)) < high


def test_tone_pairs_state_the_same_numbers():
    for pair in zip(*load_pairs("tone"), strict=True):
        diplomatic, blunt = ([c for c in text if c.isdigit()] for text in pair)
        assert diplomatic == blunt, pair


def test_poles_pick_the_columns_of_a_builtin_set():
    assert builtin_poles("tone") == ("diplomatic", "blunt")
    assert builtin_poles("tone.csv") is builtin_poles(Path("tone")) is builtin_poles([]) is None
    positive, negative = load_pairs("tone")
    assert "sorry" in positive[0]
    assert load_pairs("tone", poles=("blunt", "diplomatic")) == (negative, positive)
    with pytest.raises(ValueError, match="not the poles"):
        load_pairs("tone", poles=("happy", "sad"))


def test_builtin_prompts_are_distinct():
    support, general = load_prompts("support"), load_prompts("general")
    assert len(support) == len(general) == 48
    assert len({*support, *general}) == 96


def test_a_builtin_name_that_is_also_a_file_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tone").write_text("positive,negative\nYes please,No\n")
    Path("support").write_text("Hello?\n")
    Path("detail").mkdir()  # a saved vector's folder is no rival
    with pytest.raises(ValueError, match=r"both a built-in set and a file.*'\./tone'"):
        load_pairs("tone")
    with pytest.raises(ValueError, match="both a built-in set and a file"):
        load_prompts("support")
    assert load_pairs("./tone") == load_pairs(Path("tone")) == (["Yes please"], ["No"])
    assert len(load_pairs("detail")[0]) == 50


def test_reading_pairs_imports_no_torch():
    code = (
        "import sys; from tonesteer._pairs import load_pairs; load_pairs('tone');"
        "assert not {'torch', 'transformers', 'numpy'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("container", [list, tuple, iter, np.array])
def test_examples_come_in_any_iterable_and_stay_as_they_are(container):
    texts = ["\n\nThank you. ", "Café", "007"]
    assert check_examples(container(texts), "positive") == texts


def test_examples_are_not_copied():
    examples = ["Thank you.", [USER, REPLY]]
    checked = check_examples(examples, "positive")
    assert all(a is b for a, b in zip(checked, examples, strict=True))


@pytest.mark.parametrize(
    ("bad", "error", "cause"),
    [
        ("", ValueError, "is blank"),
        (" \n\xa0", ValueError, "is blank"),
        ("\ud83d", ValueError, "lone surrogate"),
        pytest.param("a" * 1_000_001, ValueError, "limit is 1,000,000", id="long"),
        (None, TypeError, "not NoneType"),
        (7, TypeError, "not int"),
        (b"No.", TypeError, "not bytes"),
        (USER, TypeError, "single message"),
        ([], ValueError, "0 messages"),
        ([REPLY] * 10_001, ValueError, "10,001 messages"),
        (["Yes", "No"], TypeError, "where a message belongs"),
        ([USER, {"role": "assistant"}], TypeError, "where a message belongs"),
        ([USER], ValueError, "no assistant message"),
        ([USER, REPLY, USER, {**REPLY, "content": " "}], ValueError, "blank last assistant"),
        ([{**USER, "content": "\udc00"}, REPLY], ValueError, "lone surrogate"),
    ],
)
def test_a_bad_example_is_named_by_class_and_index(bad, error, cause):
    with pytest.raises(error, match=f"negative example at index 1 .*{cause}"):
        check_examples(["Fine.", bad], "negative")


@pytest.mark.parametrize(
    ("bad", "error", "cause"),
    [
        ([], ValueError, "no positive examples"),
        ("Thank you.", TypeError, "not one string"),
        ({"text": ["Thank you."]}, TypeError, "not dict"),
        (Path("pairs.csv"), TypeError, "load_pairs"),
        (None, TypeError, "not NoneType"),
        ([USER, REPLY], TypeError, "two pairs of brackets"),
        (repeat("Endless."), ValueError, "more than 1,000,000"),
    ],
)
def test_a_bad_class_is_refused(bad, error, cause):
    with pytest.raises(error, match=cause):
        check_examples(bad, "positive")


def test_a_prompt_must_end_in_something_to_answer():
    prompts = ["Hello?", [SYSTEM, USER], [USER, REPLY, USER]]
    assert check_prompts(iter(prompts)) == prompts
    for bad in [USER, REPLY], [SYSTEM], [{**USER, "content": ""}]:
        with pytest.raises(ValueError, match=r"prompt at index 0 .*nothing to answer"):
            check_prompts([bad])
    with pytest.raises(TypeError, match="not one string"):
        check_prompts("Hello?")


def test_poles_are_two_names_in_order():
    assert check_poles(None) is None
    assert check_poles([" warm", "cold "]) == ("warm", "cold")


@pytest.mark.parametrize(
    "bad",
    ["ab", {"a", "b"}, 2, [], ["a"], ["a", "b", "c"], ["a", 1], ["a", " "], ["a", "A"]],
)
def test_other_poles_are_refused(bad):
    with pytest.raises((TypeError, ValueError), match="pole"):
        check_poles(bad)
