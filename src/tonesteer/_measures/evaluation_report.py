"""What `evaluate` returns: the scored replies, and everything that follows from them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from reprlib import repr as brief
from typing import TYPE_CHECKING, Any

from tonesteer._measures.arguments import prompt_key
from tonesteer._measures.checkpoint import Checkpoint
from tonesteer._measures.checks import Failure
from tonesteer._measures.judges import Judge
from tonesteer._measures.page import Dial, curves, render
from tonesteer._measures.report import Cell, Report, Table, as_label, show
from tonesteer._measures.scoring import check_scorer, name_of, score_texts
from tonesteer._measures.statistics import MIN_PROMPTS, Correlation, ScoredReply, Summary, summarize
from tonesteer._pairs import Example, check_prompts
from tonesteer._storage import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Report):
    """Does the dial work? The headline is `rho` with its `interval`.

    `replies` are the steered replies and `baseline_replies` the prompted ones, by prompt and
    then by level. `steering` and `prompting` hold the figures of each.
    """

    prompts: tuple[Example, ...]
    replies: tuple[ScoredReply, ...]
    baseline_replies: tuple[ScoredReply, ...]
    system_prompts: Mapping[float, str]
    poles: tuple[str, str] | None
    judge: str
    settings: Mapping[str, Any]

    @property
    def rho(self) -> float | None:
        """Spearman's rho between strength and score, over the replies that passed the checks."""
        return self.steering.passed.rho

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of `rho`, from resampling whole prompts."""
        return self.steering.passed.interval

    @cached_property
    def steering(self) -> Summary:
        """The figures for the vector."""
        return summarize(self.replies)

    @cached_property
    def prompting(self) -> Summary | None:
        """The same figures for the system prompts, if there was a baseline."""
        return summarize(self.baseline_replies) if self.baseline_replies else None

    def rejudge(self, judge: Judge) -> "Evaluation":
        """The same replies under another judge. Nothing is generated or checked again."""
        check_scorer(judge, "judge")
        texts = [reply.text for reply in self.replies + self.baseline_replies]
        scores = dict(zip(texts, score_texts(judge, texts, Checkpoint()), strict=True))
        steered, prompted = (
            tuple(replace(reply, score=scores[reply.text]) for reply in replies)
            for replies in (self.replies, self.baseline_replies)
        )
        return replace(self, replies=steered, baseline_replies=prompted, judge=name_of(judge))

    def subset(self, prompts: Iterable[Example]) -> "Evaluation":
        """The report for some of the prompts alone, kept in their first order."""
        known = {prompt_key(prompt): index for index, prompt in enumerate(self.prompts)}
        chosen = set()
        for prompt in check_prompts(prompts):
            if prompt_key(prompt) not in known:
                raise ValueError(f"{brief(prompt)} was not evaluated. Choose from `.prompts`.")
            chosen.add(known[prompt_key(prompt)])
        index = {old: new for new, old in enumerate(sorted(chosen))}
        steered, prompted = (
            tuple(replace(r, prompt=index[r.prompt]) for r in replies if r.prompt in index)
            for replies in (self.replies, self.baseline_replies)
        )
        kept = tuple(self.prompts[old] for old in index)
        return replace(self, prompts=kept, replies=steered, baseline_replies=prompted)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page with the curves and every reply."""
        page = render(self, self._dials, self.prompts, self.system_prompts, self.judge)
        write_atomically(path, page.encode())

    @property
    def title(self) -> str:
        ends = f" from {self.poles[1]} to {self.poles[0]}" if self.poles else ""
        return f"The dial{ends}, on {len(self.prompts)} prompt{'s' * (len(self.prompts) > 1)}"

    @property
    def verdict(self) -> list[str]:
        sentences = [sentence for dial in self._dials for sentence in _sentences(dial)]
        failed = next(at.failed for at in self.steering.levels if at.level == 0)
        if failed >= 0.5:
            sentences.append(
                f"{failed:.0%} of the unsteered replies fail a check too, and usable means only "
                "that few more do. Read the replies."
            )
        return sentences

    def tables(self) -> list[Table]:
        columns = [_headlines(dial.summary) for dial in self._dials]
        overview = Table(
            "Overview, with 95% intervals",
            ["", *(dial.name for dial in self._dials)],
            [[name, *(column[name] for column in columns)] for name in columns[0]],
        )
        return [*(table for dial in self._dials for table in _level_tables(dial)), overview]

    @property
    def _dials(self) -> list[Dial]:
        dials = [Dial("Steering", "alpha", self.replies, self.steering)]
        if self.prompting is not None:
            dials.append(Dial("Prompting", "level", self.baseline_replies, self.prompting))
        return dials

    def _data(self) -> dict[str, Any]:
        def listed(replies: Sequence[ScoredReply]) -> list[dict[str, Any]]:
            return [vars(r) | {"failures": sorted(map(str, r.failures))} for r in replies]

        return {
            "rho": self.rho,
            "interval": self.interval,
            "effect": self.steering.passed.effect,
            "poles": self.poles,
            "judge": self.judge,
            "settings": self.settings,
            "steering": asdict(self.steering),
            "prompting": None if self.prompting is None else asdict(self.prompting),
            "system_prompts": self.system_prompts,
            "prompts": self.prompts,
            "replies": listed(self.replies),
            "baseline_replies": listed(self.baseline_replies),
        }

    def _draw(self, figure: "Figure") -> None:
        figure.set_size_inches(1 + 4.5 * len(self._dials), 6)
        grid = figure.subplots(2, len(self._dials), sharex="col", sharey="row", squeeze=False)
        for dial, column in zip(self._dials, grid.T, strict=True):
            levels = [level.level for level in dial.summary.levels]
            for axes, (label, lines) in zip(column, curves(dial.summary).items(), strict=True):
                for (name, values), style in zip(lines.items(), ("o-", ".--"), strict=True):
                    axes.plot(levels, values, style, label=name)
                axes.axvspan(*dial.summary.usable, color="0.92", zorder=0, label="usable")
                axes.set_ylabel(label)
                axes.legend(frameon=False)
            ends = f" ({self.poles[1]} to {self.poles[0]})" if self.poles else ""
            column[0].set_title(dial.name)
            column[1].set_xlabel(as_label(dial.unit + ends))


def _sentences(dial: Dial) -> list[str]:
    summary, headline = dial.summary, dial.summary.passed
    failed = sum(bool(reply.failures) for reply in dial.replies)
    passed = (
        f"the {len(dial.replies) - failed} of {len(dial.replies)} replies that passed the checks"
    )
    if failed == len(dial.replies):
        return [f"{dial.name}: {headline.effect}. All {failed} replies failed a check."]
    if headline.rho is None:
        why = f"The score or the {dial.unit} is the same in all of {passed}."
    elif headline.interval is None:
        why = (
            f"Rho is {_estimate(headline)} over {passed}, but an interval needs "
            f"{MIN_PROMPTS} prompts with two such replies each."
        )
    else:
        why = f"Rho is {_estimate(headline)} over {passed}."
    sentences = [f"{dial.name}: {headline.effect}. {why}"]
    low, high = summary.usable
    if low == high:
        sentences.append(f"Failures rise too far at the first {dial.unit} tried away from 0.")
    elif headline.effect == "works":
        clean = show(summary.usable_range_passed)
        sentences.append(
            f"{dial.name} is usable from {dial.unit} {low:g} to {high:g}, which moves the score by "
            f"{summary.usable_range:.2f} ({clean} without failed replies)."
        )
    if headline.effect == "works" and summary.length.effect != "no effect shown":
        sentences.append(
            f"Reply length moves with the {dial.unit} too (rho {_estimate(summary.length)})."
        )
    return sentences


def _estimate(found: Correlation) -> str:
    rho = show(found.rho, "+.2f")
    return rho if found.interval is None else f"{rho} {show(found.interval, '+.2f')}"


def _headlines(summary: Summary) -> dict[str, str]:
    return {
        "rho, passed replies": _estimate(summary.passed),
        "rho, all replies": _estimate(summary.all),
        "rho with reply length": _estimate(summary.length),
        "prompts moved the wrong way": show(summary.wrong_way, ".0%"),
        "usable from, to": show(summary.usable, "g"),
        "usable range": show(summary.usable_range),
        "usable range, passed replies": show(summary.usable_range_passed),
    }


def _level_tables(dial: Dial) -> list[Table]:
    quality: list[list[Cell]] = []
    failures: list[list[Cell]] = []
    for at in dial.summary.levels:
        level, cut_off = show(at.level, "g"), show(at.cut_off, ".0%")
        length = show(at.length, ".0f")
        quality.append(
            [level, at.score, at.score_all, length, cut_off, at.perplexity, at.distinct[3]]
        )
        failures.append([level, *(show(x, ".0%") for x in (at.failed, *at.failures.values()))])
    columns = ["score, passed", "score, all", "tokens", "cut off", "perplexity", "distinct-3"]
    return [
        Table(f"{dial.name}: replies", [dial.unit, *columns], quality),
        Table(f"{dial.name}: failed checks", [dial.unit, "any", *Failure], failures),
    ]
