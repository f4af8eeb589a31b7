"""An evaluation as one page, with no script and nothing to fetch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby

from tonesteer._display import printable
from tonesteer._measures.report import Report, as_html, show
from tonesteer._measures.statistics import ScoredReply, Summary, by_level
from tonesteer._pairs import Example
from tonesteer._sweep import as_conversation

Lines = Mapping[str, Sequence[float | None]]

STYLE = """
:root { color-scheme: light dark; --line: #2b74c7; --bad: #cf4a26; --faint: #8883 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1, h3, p, li, td { overflow-wrap: break-word } h3 { margin: 2rem 0 0; white-space: pre-wrap }
.charts, .tables { display: flex; flex-wrap: wrap; gap: 1rem 2.5rem; align-items: start }
.tables { overflow-x: auto; font-size: 13px } svg { flex: 1 1 24rem; max-width: 30rem }
svg text { font-size: 12px; fill: currentColor } .usable { fill: #8882 }
.axis { stroke: var(--faint) } .first { stroke: var(--line); color: var(--line) }
.second { stroke: var(--bad); color: var(--bad); stroke-dasharray: 4 3 }
g path { fill: none; stroke-width: 2 } g circle, g text { fill: currentColor; stroke: none }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600; padding: .4rem 0 }
th, td { padding: .2rem .5rem; text-align: right; vertical-align: top }
th { font-weight: 400; opacity: .75 } tbody tr { border-top: 1px solid var(--faint) }
td:first-child, th:first-child { text-align: left }
.replies { width: 100%; table-layout: fixed } .replies th { width: 3rem }
.replies .reply { width: auto; text-align: left; white-space: pre-wrap }
.replies .checks { width: 8rem; text-align: left } td.checks { color: var(--bad) }
small { opacity: .7 }
"""
# The plotting area inside a chart of 480 by 250.
LEFT, RIGHT, TOP, BOTTOM = 56, 464, 48, 208


@dataclass(frozen=True)
class Dial:
    """Steering or prompting: its name, the word for its levels, its replies and its figures."""

    name: str
    unit: str
    replies: Sequence[ScoredReply]
    summary: Summary


def curves(summary: Summary) -> dict[str, Lines]:
    """The two charts of a dial, each with two lines that have a value at every level."""
    return {
        "mean score": {
            "passed replies": [at.score for at in summary.levels],
            "all replies": [at.score_all for at in summary.levels],
        },
        "% of replies": {
            "passed": [100 - 100 * at.failed for at in summary.levels],
            "cut off": [100 * at.cut_off for at in summary.levels],
        },
    }


def render(
    report: Report,
    dials: Sequence[Dial],
    prompts: Sequence[Example],
    system_prompts: Mapping[float, str],
    judge: str,
) -> str:
    """The page's HTML."""
    instructions = (f"Level {level:g}: {text}" for level, text in system_prompts.items())
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            f"<title>{escape(printable(report.title))}</title><style>{STYLE}</style></head><body>",
            f"<h1>{as_html(report.title)}</h1>",
            *(f"<p>{as_html(sentence)}</p>" for sentence in report.verdict),
            '<h2>Curves</h2><p>The usable part is shaded.</p><div class="charts">',
            *_charts(dials),
            '</div><h2>Figures</h2><div class="tables">',
            *(table.to_html() for table in report.tables()),
            f"</div><h2>Judge</h2><p>{as_html(judge)}</p>",
            "<h2>System prompts of the baseline</h2>" if system_prompts else "",
            *(f"<p>{as_html(line)}</p>" for line in instructions),
            "<h2>Replies</h2>",
            *_replies(dials, prompts),
            "</body></html>\n",
        ]
    )


def _charts(dials: Sequence[Dial]) -> Iterator[str]:
    charts = [curves(dial.summary) for dial in dials]
    for label in charts[0]:
        # One scale for both dials, so that their slopes can be compared.
        known = [y for c in charts for line in c[label].values() for y in line if y is not None]
        span = (0.0, 100.0) if label.startswith("%") else (min(known), max(known))
        for dial, chart in zip(dials, charts, strict=True):
            yield "".join(_chart(dial, label, chart[label], *span))


def _chart(dial: Dial, label: str, lines: Lines, low: float, high: float) -> Iterator[str]:
    levels = [at.level for at in dial.summary.levels]

    def x(level: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (level - levels[0]) / (levels[-1] - levels[0]), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - low) / ((high - low) or 1), 1)

    start, end = map(x, dial.summary.usable)
    yield f'<svg viewBox="0 0 480 250" role="img" aria-label="{dial.name}: {label}">'
    yield f'<text y="22" font-weight="600">{dial.name}: {label}</text>'
    yield f'<path class="usable" d="M{start} {TOP}H{end}V{BOTTOM}H{start}z"/>'
    for tick in dict.fromkeys((low, (low + high) / 2, high)):
        yield f'<path class="axis" d="M{LEFT} {y(tick)}H{RIGHT}"/>'
        yield f'<text x="{LEFT - 8}" y="{y(tick) + 4}" text-anchor="end">{tick:.3g}</text>'
    for level in levels:
        yield f'<text x="{x(level)}" y="{BOTTOM + 18}" text-anchor="middle">{level:g}</text>'
    yield f'<text x="{(LEFT + RIGHT) / 2}" y="244" text-anchor="middle">{dial.unit}</text>'
    styles = [("first", "\u2014", 250), ("second", "- -", 375)]
    for (name, values), (style, key, left) in zip(lines.items(), styles, strict=True):
        yield f'<g class="{style}"><text x="{left}" y="22">{key} {name}</text>'
        # A level with no value is a gap in the line.
        for _, run in groupby(zip(levels, values, strict=True), lambda point: point[1] is None):
            points = [(x(level), y(value)) for level, value in run if value is not None]
            if points:
                yield f'<path d="M{"L".join(f"{a} {b}" for a, b in points)}"/>'
                yield from (f'<circle cx="{a}" cy="{b}" r="3"/>' for a, b in points)
        yield "</g>"
    yield "</svg>"


def _replies(dials: Sequence[Dial], prompts: Sequence[Example]) -> Iterator[str]:
    groups = [list(by_level(dial.replies).values()) for dial in dials]
    for index, prompt in enumerate(prompts):
        *earlier, last = as_conversation(prompt)
        yield f'<h3 dir="auto">{index + 1}. {as_html(last["content"])}</h3>'
        for message in earlier:
            said = f"Earlier, from the {message['role']}: {message['content']}"
            yield f"<p><small>{as_html(said)}</small></p>"
        for dial, levels in zip(dials, groups, strict=True):
            yield (
                f'<table class="replies"><caption>{dial.name}</caption><thead><tr>'
                f'<th>{dial.unit}</th><th>score</th><th class="reply">reply</th>'
                '<th class="checks">failed checks</th></tr></thead><tbody>'
            )
            yield from (_row(replies[index]) for replies in levels)
            yield "</tbody></table>"


def _row(reply: ScoredReply) -> str:
    ending = "" if reply.finished else " <small>[cut off]</small>"
    failures = ", ".join(kind.plainly for kind in sorted(reply.failures))
    return (
        f"<tr><td>{reply.level:g}</td><td>{show(reply.score)}</td>"
        f'<td class="reply" dir="auto">{as_html(reply.text)}{ending}</td>'
        f'<td class="checks">{failures}</td></tr>'
    )
