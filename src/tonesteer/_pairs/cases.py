"""Cases: customers' messages, each with the facts that its reply must state."""

import math
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import islice, product
from reprlib import repr as brief

from tonesteer._pairs.cells import is_blank, read_text
from tonesteer._pairs.loading import Source, read_table
from tonesteer._pairs.table import Table, Wanted, fold

MAX_FACTS = 20
MAX_FACT_CHARACTERS = 500

_PROMPTS = ("prompt", "question", "message")
_NUMBERED = [f"fact{gap}{n}" for n in range(1, MAX_FACTS + 1) for gap in ("", " ", "_")]
_FACTS = ("facts", "fact", *_NUMBERED)
_WANTED = Wanted(tuple(product(_PROMPTS, _FACTS[:5])), (*_FACTS, "alpha", "id"))
_ABOUT_FACTS = re.compile(r"facts?(?![a-z])")
_BULLET = re.compile(r"^[-*•]\s+")
_FLATTENED_LIST = re.compile(r"""\[\s*(["'].*["'],?\s*)?\]""", re.DOTALL)


@dataclass(frozen=True)
class Case:
    """A customer's message, the facts for its reply, and the strength to aim for."""

    prompt: str
    facts: tuple[str, ...]
    alpha: float
    id: str | None = None


def check_facts(facts: Iterable[str], where: str = "facts") -> tuple[str, ...]:
    """The facts in order, each once and on one line, or an error that says which is unusable."""
    if isinstance(facts, str | bytes | Mapping | Set) or not isinstance(facts, Iterable):
        raise TypeError(
            f'{where} must be a list of sentences, such as ["The fee is $5."], not {brief(facts)}.'
        )
    listed = list(islice(facts, MAX_FACTS + 1))
    if not 0 < len(listed) <= MAX_FACTS:
        raise ValueError(
            f"{where} holds {'too many' if listed else 'no'} facts. "
            f"Give 1 to {MAX_FACTS} sentences that the reply must state."
        )
    texts = [" ".join(read_text(fact, f"{where}[{i}]").split()) for i, fact in enumerate(listed)]
    for index, text in enumerate(texts):
        if len(text) > MAX_FACT_CHARACTERS:
            raise ValueError(
                f"{where}[{index}] has {len(text):,} characters; the limit is "
                f"{MAX_FACT_CHARACTERS}. Give each sentence as a fact of its own."
            )
    return tuple(dict.fromkeys(texts))


def load_cases(source: Source, alpha: float) -> list[Case]:
    """Read cases from a table with `prompt` and `facts` columns, and optionally `alpha` and `id`.

    A cell of facts is a list, or text with one fact a line. Columns `fact 1`, `fact 2` and so on
    do as well. `alpha` is for rows that have none.
    """
    table = read_table(source, _WANTED, {})
    prompts = [heading for heading in _PROMPTS if heading in table.columns]
    columns = [heading for heading in _FACTS if heading in table.columns]
    if len(prompts) != 1 or not columns:
        raise ValueError(
            f"{table.describe()}. Cases need a 'facts' column, and just one that is named "
            "'prompt', 'question' or 'message'."
        )
    for heading in map(fold, table.headings):
        if _ABOUT_FACTS.match(heading) and heading not in columns:
            raise ValueError(
                f"{table.name} has a column {heading!r}, which would not be read. Name columns of "
                f"facts 'fact 1' to 'fact {MAX_FACTS}', and others without the word 'fact'."
            )
    table.require_rows(prompts)
    if table.ragged:
        raise ValueError(f"{table.name} has columns of different lengths. Give each case a row.")
    return [
        Case(
            read_text(cell, table.where(row, prompts[0])),
            check_facts(
                [fact for heading in columns for fact in _facts(table, row, heading)],
                table.where(row, columns[0]),
            ),
            _alpha(table, row, alpha),
            None if (name := _optional(table, row, "id")) is None else str(name).strip(),
        )
        for row, cell in enumerate(table.columns[prompts[0]])
    ]


def _facts(table: Table, row: int, heading: str) -> list[str]:
    cell, where = table.columns[heading][row], table.where(row, heading)
    if is_blank(cell):
        return []
    if isinstance(cell, list | tuple):
        return list(cell)
    text = read_text(cell, where)
    if _FLATTENED_LIST.fullmatch(text):
        raise ValueError(
            f"{where} is a list that was turned into text. Put each fact on a line of its own in "
            "the cell, or save the cases as JSON."
        )
    return [_BULLET.sub("", line.strip()) for line in text.splitlines() if line.strip()]


def _alpha(table: Table, row: int, default: float) -> float:
    if (cell := _optional(table, row, "alpha")) is None:
        return default
    try:
        # Spreadsheets in much of Europe save a half as 0,5.
        alpha = float(str(cell).replace(",", "."))
    except ValueError:
        alpha = math.nan
    if not math.isfinite(alpha):
        raise ValueError(f"{table.where(row, 'alpha')} is {brief(cell)}, not a number such as 0.5.")
    return alpha


def _optional(table: Table, row: int, heading: str) -> object:
    cell = table.columns[heading][row] if heading in table.columns else None
    return None if is_blank(cell) else cell
