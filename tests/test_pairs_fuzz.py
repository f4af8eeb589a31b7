"""Seeded property tests of the pair readers."""

import csv
import io
import json
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tonesteer._pairs import check_examples, check_prompts, load_pairs, load_prompts

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

texts = st.lists(
    st.sampled_from([*"a,;|\"' \n\\é漢🙂{[", "NA", "007", "e\u0301", "\u2028"]), min_size=1
).map("".join)
pairs = st.lists(
    st.tuples(texts.filter(str.strip), texts.filter(str.strip)), min_size=1, max_size=5
)
keys = st.sampled_from(
    ["positive", "negative", "Positive", "prompt", "system", "text", "role", "content", "data"]
)
messages = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "system"]), "content": texts}
)
values = st.recursive(
    st.none() | st.booleans() | st.floats() | texts | st.just("\ud83d") | messages,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=8,
)
records = st.fixed_dictionaries(
    {"positive": values, "negative": values}, optional={"prompt": values, "system": values}
)
scraps = st.lists(
    st.sampled_from(
        [b"positive,negative\n", b"negative\tpositive\n", b"text\n", b"prompt", b"a,b\n", b"```"]
        + [bytes([byte]) for byte in b'a,;\t"\r\n []{}:\xff\x00']
    )
).map(b"".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def assert_usable_or_refused(path):
    for load in (load_pairs, load_prompts, lambda path: load_pairs(path, path)):
        try:
            loaded = load(path)
        except (ValueError, TypeError) as error:
            refusal = str(error)
        else:
            refusal = None
            if load is load_prompts:
                assert check_prompts(loaded) == loaded
            else:
                assert tuple(check_examples(side, "loaded") for side in loaded) == loaded
        # An error that names the file is one of ours, and not an accident.
        assert refusal is None or (path.name in refusal and refusal.isprintable())


@seeded
@given(pairs, st.sampled_from([",", ";", "\t", "json", "jsonl"]), st.booleans(), st.booleans())
def test_what_a_writer_saved_is_read_back(folder, rows, form, windows, titled):
    if form.startswith("json"):
        path = folder / f"pairs.{form}"
        records = [{"positive": p, "negative": n} for p, n in rows]
        lines = [records] if form == "json" else records
        text = "\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    else:
        path, buffer = folder / "pairs.csv", io.StringIO()
        writer = csv.writer(buffer, delimiter=form, lineterminator="\n")
        writer.writerows([["My pairs"]] * titled + [["positive", "negative"], *rows])
        text = buffer.getvalue()
    path.write_text(text, "utf-8-sig" if windows else "utf-8", newline="\r\n" if windows else "\n")
    expected = [[normalize("NFC", cell).strip() for cell in row] for row in rows]
    assert list(map(list, zip(*load_pairs(path), strict=True))) == expected


@seeded
@given(scraps | st.binary(), st.sampled_from(["csv", "txt", "json"]))
def test_any_bytes_are_usable_or_refused(folder, content, suffix):
    path = folder / f"bytes.{suffix}"
    path.write_bytes(content)
    assert_usable_or_refused(path)


@seeded
@given(values | records | st.lists(records, max_size=2))
def test_any_json_is_usable_or_refused(folder, value):
    path = folder / "any.json"
    path.write_text(json.dumps(value))
    assert_usable_or_refused(path)
