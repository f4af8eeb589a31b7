"""Every source gives the examples that were put in it, or an error that names the cause."""

import csv
import io
import json
from itertools import repeat

import pytest

from tonesteer._pairs import check_examples, load_pairs, load_prompts
from tonesteer._pairs.files import MAX_FILE_BYTES

POSITIVE = ["Sorry, the café is shut.", "NA", "null"]
NEGATIVE = ['It is "shut"; go.', "007", "1e3"]
PAIRS = (POSITIVE, NEGATIVE)
RECORDS = [{"positive": p, "negative": n} for p, n in zip(*PAIRS, strict=True)]
CSV = 'positive,negative\n"Sorry, the café is shut.","It is ""shut""; go."\nNA,007\nnull,1e3\n'
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)

SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "Refund?"}
YES = {"role": "assistant", "content": "Gladly."}
NO = {"role": "assistant", "content": "No."}


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def table(header, row=lambda p, n: [p, n], **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *map(row, *PAIRS)])
    return text.getvalue()


HEADER = ["positive", "negative"]
ORDINARY = {
    "plain.csv": CSV,
    "capitals.CSV": CSV,
    "excel.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r"),
    "decomposed.csv": CSV.replace("é", "e\u0301"),
    "web.csv": CSV.replace(" is ", "\xa0is\xa0"),
    "empty-rows.csv": "\n" + CSV.replace("\nNA", "\n,\n  \n\nNA") + ",\n,\n",
    "title.csv": '"Tone" examples, v2\nExported,Monday\n,\n' + CSV,
    "title-touching.csv": "Tone examples,\n" + CSV,
    "sep-line.csv": "sep=;\n" + table(HEADER, delimiter=";"),
    "semicolons.csv": table(HEADER, delimiter=";"),
    "quote-all.csv": table(HEADER, quoting=csv.QUOTE_ALL),
    "spaces.csv": CSV.replace('","', '", "').replace("e,n", "e, n").replace("A,0", "A , 0"),
    "reordered.csv": table(["", " Rejected ", "x", "CHOSEN"], lambda p, n: [1, n, "a, b", p]),
    "unused-prompt.csv": table(["prompt", *HEADER], lambda p, n: ["", p, n]),
    "trailing-separator.csv": table(HEADER, lambda p, n: [p, n, ""]),
    "some-notes.csv": CSV.replace("negative", "negative,notes").replace("007", "007,a code"),
    "joined.csv": CSV.replace("null,1e3", "\ufeffnegative,positive\n1e3,null"),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "excel.tsv": table(HEADER, delimiter="\t"),
    "excel.txt": table(HEADER, delimiter="\t"),
    "records.json": "\ufeff" + json.dumps(RECORDS, indent=2),
    "columns.json": json.dumps({"Negative": NEGATIVE, "Positive": POSITIVE, "version": 1}),
    "wrapped.json": json.dumps({"name": "tone", "data": RECORDS}),
    "pandas.json": json.dumps(
        {"positive": dict(enumerate(POSITIVE)), "negative": dict([*enumerate(NEGATIVE)][::-1])}
    ),
    "lines.jsonl": JSONL.replace("\n", "\r\n \r\n"),
    "lines.json": JSONL,
    "lines": JSONL,
    "array.jsonl": json.dumps(RECORDS),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_same_pairs(save, name):
    assert load_pairs(save(name, ORDINARY[name])) == PAIRS


def test_a_quote_in_unquoted_tsv_is_just_a_character(save):
    path = save("sheets.tsv", 'positive\tnegative\n"Sorry," she said.\tIt is 12" wide.\n')
    assert load_pairs(path) == (['"Sorry," she said.'], ['It is 12" wide.'])


REFUSED = {
    "empty.csv": (" \n", "is empty"),
    "header-only.csv": ("positive,negative\n", "no rows"),
    "no-header.csv": ("Yes please,No\n", "poles="),
    "one-file.txt": ("Yes please\nThank you\n", "give two files"),
    "blank.csv": (CSV + "Thanks,\n", "line 5: 'negative' is blank"),
    "footer.csv": (CSV + "Total: 3\n", "line 5: 'negative' is blank"),
    "comma.csv": (CSV + "Sorry, no,No\n", "line 5 has more cells"),
    "comma-notes.csv": ("positive,negative,notes\nSorry, no,No,\n", "line 2 has more cells"),
    "comma-short.csv": ("positive,negative,notes\nYes,No\nSorry, no,No\n", "line 3 has more"),
    "unclosed.csv": ('positive,negative\n"Sorry,No\nYes,No\n', "line 2 has a stray or unclosed"),
    "swallowed.tsv": ('positive\tnegative\n"Sorry\tNo\nIt is 12"\tNo\n', "line 2 opens a quote"),
    "cut-off.tsv": ('positive\tnegative\n"Sorry"\t"No, th', "line 2 has a stray or unclosed"),
    "long-cell.csv": (CSV + "a" * 200_000 + ",No\n", "line 5 .* need JSON"),
    "sorted.csv": ("Apologies,No\n" + CSV, "line 1 looks like a row"),
    "twice.csv": ("positive,negative,Positive\na,b,c\n", "two columns named 'positive'"),
    "two-pairs.csv": ("positive,negative,chosen,rejected\na,b,c,d\n", "Pick one pair"),
    "two-prompts.csv": ("prompt,question,chosen,rejected\na,b,c,d\n", "both a 'prompt'"),
    "some-prompts.csv": ("prompt,chosen,rejected\na,b,c\n,d,e\n", "line 3: 'prompt' is blank"),
    "flattened.csv": (f'chosen,rejected\n"{[YES]}","{[NO]}"\n', "turned into text"),
    "windows.csv": (CSV.encode("cp1252"), "not UTF-8.*CSV UTF-8"),
    "utf16.csv": (CSV.encode("utf-16"), "not UTF-8.*CSV UTF-8"),
    "utf16-no-mark.csv": ("positive,negative\na,b\n".encode("utf-16-le"), "UTF-16.*CSV UTF-8"),
    "pairs.yaml": ("positive: a\n", "format that is not read"),
    "cut-off.jsonl": (JSONL[:-5], r"line 3, column \d+ is not valid JSON"),
    "missing.jsonl": (JSONL + '\n{"positive": "a"}', "line 5: 'negative' is blank"),
    "number.jsonl": (JSONL + '{"positive": "a", "negative": 7}', "line 4: .* 7, not text"),
    "surrogate.json": ('{"positive": "\\ud83d", "negative": "a"}', "lone surrogate"),
    "repeated.json": ('{"positive": "a", "negative": "b", "positive": "c"}', "repeats the key"),
    "unnamed.json": ('[["Yes please", "No"]]', "index 0 .* not a record"),
    "empty-class.json": ('{"positive": ["a"], "negative": []}', "no rows under 'negative'"),
    "uneven.json": ('{"prompt": ["a"], "chosen": ["b", "c"], "rejected": ["d"]}', "lengths"),
    "deep.json": ("[" * 200_000, "unusable"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_gets_its_cause(save, name):
    content, cause = REFUSED[name]
    with pytest.raises((ValueError, TypeError), match=f"{name}.*{cause}"):
        load_pairs(save(name, content))


def test_a_missing_file_names_the_builtin_sets():
    with pytest.raises(FileNotFoundError, match=r"'tones'.*'tone' and 'detail'"):
        load_pairs("tones")


def test_sources_past_the_limits_are_refused(save):
    path = save("big.csv", CSV)
    with path.open("ab") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="over the limit of 250,000,000 bytes"):
        load_pairs(path)
    with pytest.raises(ValueError, match="more than 1,000,000 rows"):
        load_pairs(repeat(RECORDS[0]))


def test_a_long_run_of_combining_marks_is_read_whole():
    marks = "x" + "\u0301\u0316" * 100_000
    assert sorted(load_prompts([marks])[0]) == sorted(marks)


def test_the_sign_is_never_guessed(save):
    path = save("tone.csv", "Blunt;Diplomatic\nNo.;Sorry, no.\n")
    with pytest.raises(ValueError, match=r"poles=\('Blunt', 'Diplomatic'\) or the reverse"):
        load_pairs(path)
    assert load_pairs(path, poles=("diplomatic", "blunt")) == (["Sorry, no."], ["No."])
    assert load_pairs(path, poles=("blunt", "diplomatic")) == (["No."], ["Sorry, no."])


def test_poles_may_name_signed_columns_but_not_contradict_them():
    assert load_pairs(RECORDS, poles=("warm", "cold")) == PAIRS
    assert load_pairs(RECORDS, poles=("negative", "positive")) == (NEGATIVE, POSITIVE)
    with pytest.raises(ValueError, match="not the poles"):
        load_pairs(RECORDS, poles=("negative", "neutral"))


def test_classes_kept_apart_may_differ_in_size(save):
    expected = (["Yes, please.", '"Thanks"\u2028a lot', "007"], ["No."])
    positive = save("a.txt", '\ufeffYes, please. \r\n\r\n"Thanks"\u2028a lot\r\n007')
    assert load_pairs(positive, str(save("b.txt", "No.\n"))) == expected
    assert load_pairs(*expected) == expected
    columns = save("c.json", json.dumps({"warm": expected[0], "cold": expected[1]}))
    assert load_pairs(columns, poles=("warm", "cold")) == expected
    chats = [
        save(f"{i}.jsonl", json.dumps({"messages": [USER, r]})) for i, r in enumerate([YES, NO])
    ]
    assert load_pairs(*chats) == ([[USER, YES]], [[USER, NO]])


@pytest.mark.parametrize(
    ("record", "opening"),
    [
        ({"Question": "Refund?", "chosen": "Gladly.", "rejected": "No."}, [USER]),
        ({"prompt": [USER], "chosen": "Gladly.", "rejected": "No."}, [USER]),
        ({"prompt": "Refund?", "chosen": YES, "rejected": NO}, [USER]),
        ({"prompt": [SYSTEM, USER], "chosen": [YES], "rejected": [NO]}, [SYSTEM, USER]),
        ({"prompt": [USER, NO, USER], "chosen": [YES], "rejected": [NO]}, [USER, NO, USER]),
        ({"chosen": [USER, YES], "rejected": [USER, NO]}, [USER]),
        ({"prompt": "Refund? ", "chosen": [USER, YES], "rejected": [USER, NO]}, [USER]),
        ({"prompt": [SYSTEM, USER], "chosen": [USER, YES], "rejected": [NO]}, [SYSTEM, USER]),
        ({"system": "", "prompt": "Refund?", "chosen": YES, "rejected": NO}, [USER]),
        ({"system": "Be brief.", "prompt": [USER], "chosen": YES, "rejected": NO}, [SYSTEM, USER]),
    ],
)
@pytest.mark.parametrize("rows", [1, 2])
def test_preference_records_become_conversations(save, record, opening, rows):
    expected = ([[*opening, YES]] * rows, [[*opening, NO]] * rows)
    assert load_pairs([record] * rows) == expected
    assert load_pairs({key: [cell] * rows for key, cell in record.items()}) == expected
    assert load_pairs(save("rows.jsonl", (json.dumps(record) + "\n") * rows)) == expected


def test_a_prompt_that_its_conversation_contradicts_is_refused():
    with pytest.raises(ValueError, match="does not hold the row's prompt"):
        load_pairs([{"prompt": "Hello?", "chosen": [USER, YES], "rejected": [USER, NO]}])


def test_datasets_data_frames_and_iterators_give_the_same_pairs():
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_list(RECORDS)
    for source in dataset, dataset.to_iterable_dataset(), dataset.to_pandas(), iter(RECORDS):
        assert load_pairs(source) == PAIRS
    assert check_examples(dataset["positive"], "positive") == POSITIVE
    chats = datasets.Dataset.from_list([{"chosen": [USER, YES], "rejected": [USER, NO]}])
    assert load_pairs(chats) == load_pairs(chats.to_pandas()) == ([[USER, YES]], [[USER, NO]])
    with pytest.raises(TypeError, match=r"Pass one: dataset\['train'\]"):
        load_pairs(datasets.DatasetDict(train=dataset))
    with pytest.raises(TypeError, match="Pass one column"):
        check_examples(dataset.to_pandas(), "positive")


def test_what_another_reader_lost_is_noticed():
    with pytest.raises(ValueError, match="keep_default_na"):
        load_pairs([{"positive": float("nan"), "negative": "No."}])
    with pytest.raises(ValueError, match="more cells than headings"):
        load_pairs(csv.DictReader(["positive,negative", "Sorry, no,No"]))


PROMPTS = ["Question, where is it?", "007"]
PROMPT_FILES = {
    "lines.txt": "Question, where is it?\n\n007\n",
    "fenced.txt": "```\nQuestion, where is it?\n007\n```",
    "excel.txt": "id\tPrompt\n1\tQuestion, where is it?\n2\t007\n",
    "table.txt": 'text,label\n"Question, where is it?",a\n007,b\n',
    "quoted.csv": 'text\n"Question, where is it?"\n007\n',
    "unquoted.csv": "question\nQuestion, where is it?\n007\n",
    "answers.csv": "text;prompt\nHere.;Question, where is it?\nYes.;007\n",
    "list.json": json.dumps(PROMPTS),
    "wrapped.json": json.dumps({"prompts": PROMPTS}),
    "records.jsonl": "\n".join(json.dumps({"question": prompt}) for prompt in PROMPTS),
}


@pytest.mark.parametrize("name", PROMPT_FILES)
def test_prompt_files_give_the_same_prompts(save, name):
    assert load_prompts(save(name, PROMPT_FILES[name])) == PROMPTS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("message,kind\nHello?,greeting\n", "Name the column of prompts"),
        ("message,kind\nHello?,text\nWhy?,voice\n", "line 1 looks like a row"),
        ("prompt,kind\n,greeting\n", "line 2: 'prompt' is blank"),
    ],
)
def test_a_table_without_prompts_is_refused(save, content, cause):
    with pytest.raises(ValueError, match=cause):
        load_prompts(save("prompts.csv", content))
