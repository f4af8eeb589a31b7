"""From a table's cells to examples: texts, conversations, and replies with their prompts."""

import re
from collections.abc import Mapping
from math import isnan
from reprlib import repr as brief
from unicodedata import is_normalized, normalize

from tonesteer._pairs.examples import (
    Conversation,
    Example,
    check_conversation,
    check_example,
    check_text,
)
from tonesteer._pairs.table import Table

_FLATTENED_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content)["']\s*:""")
# Normalising takes quadratic time on a run of combining marks, so it goes a word at a time.
_WORD = re.compile(r"\S{1,1000}")


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and isnan(cell))


def read_text(cell: object, where: str) -> str:
    """A cell that must be text, with plain spaces, none around it, and its accents composed."""
    if is_blank(cell):
        hint = ' (pandas keeps "NA" as text with keep_default_na=False)'
        raise ValueError(
            f"{where} is blank or missing{hint if isinstance(cell, float) else ''}. "
            "Fill it in or remove the row."
        )
    if not isinstance(cell, str):
        raise TypeError(f"{where} is {brief(cell)}, not text. Make it a string.")
    text = _tidy(check_text(cell, where))
    if _FLATTENED_MESSAGES.match(text):
        raise ValueError(
            f"{where} is a list of messages that was turned into text. "
            "Save conversations as JSON or JSON Lines, with the lists as lists."
        )
    return text


def read_examples(table: Table, heading: str, prompt: str | None = None) -> list[Example]:
    """The examples under `heading`; with a `prompt` column, as replies to its cells."""
    examples = []
    for row, cell in enumerate(table.columns[heading]):
        where = table.where(row, heading)
        example = _read_cell(cell, where)
        if prompt is not None:
            reply = _as_messages(example, "assistant")
            example = _join(_read_opening(table, row, prompt), reply, where)
        examples.append(check_example(example, where))
    return examples


def _read_opening(table: Table, row: int, prompt: str) -> Conversation:
    opening = _as_messages(_read_cell(table.columns[prompt][row], table.where(row, prompt)), "user")
    if "system" not in table.columns:
        return opening
    system = table.columns["system"][row]
    if is_blank(system) or opening[0]["role"] == "system":
        return opening
    return [*_as_messages(read_text(system, table.where(row, "system")), "system"), *opening]


def _join(opening: Conversation, reply: Conversation, where: str) -> Conversation:
    if reply[0]["role"] != "assistant":
        # Many preference datasets give the whole conversation, and its prompt again beside it.
        said = {(message["role"], message["content"]) for message in reply}
        opening = [each for each in opening if (each["role"], each["content"]) not in said]
        if reply[0]["role"] == "system":
            opening = [message for message in opening if message["role"] != "system"]
        if opening and opening[-1]["role"] == "user":
            raise ValueError(
                f"{where} is a whole conversation that does not hold the row's prompt. "
                "Make the two agree, or remove the prompt column."
            )
    return [*opening, *reply]


def _read_cell(cell: object, where: str) -> Example:
    if is_blank(cell) or isinstance(cell, str | int | float):
        return read_text(cell, where)
    messages = check_conversation([cell] if isinstance(cell, Mapping) else cell, where)
    return [{**message, "content": _tidy(message["content"])} for message in messages]


def _as_messages(example: Example, role: str) -> Conversation:
    return [{"role": role, "content": example}] if isinstance(example, str) else example


def _tidy(text: str) -> str:
    if not is_normalized("NFC", text):
        text = _WORD.sub(lambda word: normalize("NFC", word[0]), text)
    return text.replace("\xa0", " ").strip()
