"""What a visitor can ask of the model. Nothing of theirs is kept: each request brings its dial."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tonesteer._calibration import TEMPLATE, calibrate, pairs_from_instructions, shortness
from tonesteer._extraction import ContrastiveExtractor
from tonesteer._measures import EntailmentJudge, Judge, check_replies
from tonesteer._pairs import Example, check_facts, load_pairs
from tonesteer._respond import NoReplyError, Response, respond_all
from tonesteer._slider.files import MAX_UPLOAD_BYTES, read_upload, unpack
from tonesteer._slider.snippet import snippets
from tonesteer._slider.views import (
    View,
    counts_words,
    dial_view,
    draft_view,
    reply_view,
    response_view,
)
from tonesteer._sweep import sweep
from tonesteer._vector import SteeringVector

STOPS = (-1.0, -0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0)
# `respond` is slow on a CPU, so with facts the stops that say most come first.
WAVES = ((-1.0, 0.0, 1.0), (-0.75, -0.5, -0.25, 0.25, 0.5, 0.75))
MAX_CHARACTERS = 2_000

Show = Callable[[View], None]
"""Takes the work so far."""
Report = Callable[[str, Sequence[View]], None]
"""Takes what is going on, and each stop's reply so far."""


@dataclass(frozen=True)
class Studio:
    """A model, and the dials that every visitor starts with, by name."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    dials: Mapping[str, SteeringVector]
    max_new_tokens: int = 64
    strict: bool = True

    def prepare(self) -> View:
        """Meet any fault, and load the classifier, before a visitor does. The page's settings."""
        for vec in self.dials.values():
            sweep(
                self.model, self.tokenizer, vec, ["Hi"], [1], strict=self.strict, max_new_tokens=1
            )
        check_replies(["Hello."], ["Hello."])
        return {
            "model": self.model.name_or_path,
            "stops": STOPS,
            "maxUploadBytes": MAX_UPLOAD_BYTES,
            "dials": [dial_view(name, vec) for name, vec in self.dials.items()],
        }

    def write(self, dial: str, message: str, facts: str, show: Show) -> View:
        """A reply for each stop. `facts` has one a line, or is blank."""
        message = _checked(message, "The message")
        lines = [line for line in facts.splitlines() if line.strip()]
        listed = check_facts(lines) if lines else ()
        vec = unpack(dial)
        programs = snippets(
            *(self.model, vec, message, listed, STOPS),
            max_new_tokens=self.max_new_tokens,
            strict=self.strict,
        )

        def view(status: str, replies: Sequence[View]) -> View:
            pairs = zip(replies, programs, strict=True)
            return {"status": status, "stops": [reply | {"snippet": code} for reply, code in pairs]}

        def report(status: str, replies: Sequence[View]) -> None:
            show(view(status, replies))

        if listed:
            return view("", self._respond(vec, message, listed, report))
        return view("", self._sweep(vec, message, report))

    def make(
        self, poles: tuple[str, str], source: str, first: str, second: str, ends: bool, show: Show
    ) -> View:
        """A new dial.

        Args:
            source: "sentences" if `first` and `second` are the two system prompts; otherwise they
                are a pair file's name and content.
            ends: Whether to calibrate.
        """
        judge = EntailmentJudge(poles, template=TEMPLATE)
        pairs: tuple[Sequence[Example], Sequence[Example]]
        if source == "sentences":
            sentences = (_checked(text, "A sentence") for text in (first, second))
            show({"status": "Writing examples"})
            pairs = pairs_from_instructions(self.model, self.tokenizer, *sentences)
        else:
            pairs = read_upload(partial(load_pairs, poles=poles), first, second)
        show({"status": "Finding the direction"})
        extractor = ContrastiveExtractor(self.model, self.tokenizer, "all" if ends else None)
        vec = extractor.extract(*pairs, poles=poles)
        if ends:
            show({"status": "Finding the ends"})
            vec = calibrate(self.model, self.tokenizer, vec, judge=judge, checks=check_replies)
        return {"dial": dial_view("yours", vec)}

    def _sweep(self, vec: SteeringVector, message: str, report: Report) -> list[View]:
        replies = sweep(
            *(self.model, self.tokenizer, vec, [message], STOPS),
            strict=self.strict,
            max_new_tokens=self.max_new_tokens,
            on_text=lambda texts: report("Writing", list(map(draft_view, texts))),
        )
        texts = [reply.text for reply in replies]
        report("Checking", list(map(draft_view, texts)))
        views = list(map(reply_view, replies, check_replies([message] * len(texts), texts)))
        report("Measuring the tone", views)
        return _with_shifts(views, vec)

    def _respond(
        self, vec: SteeringVector, message: str, facts: Sequence[str], report: Report
    ) -> list[View]:
        # Drafts may contradict the facts, so a stop is blank until its reply has passed.
        views: list[View] = [{"text": ""}] * len(STOPS)
        for wave in WAVES:
            report("Writing and checking drafts", tuple(views))
            cases = [(message, alpha, facts) for alpha in wave]
            outcomes = respond_all(
                self.model, self.tokenizer, vec, cases, checks=check_replies, strict=self.strict
            )
            for alpha, outcome in zip(wave, outcomes, strict=True):
                if not isinstance(outcome, Response | NoReplyError):
                    raise outcome
                views[STOPS.index(alpha)] = response_view(outcome)
            views = _with_shifts(views, vec)
        return views


def _with_shifts(replies: list[View], vec: SteeringVector) -> list[View]:
    """Add how far each reply is from the unsteered one, in the calibration curve's units."""
    unsteered = replies[STOPS.index(0)]["text"]
    if vec.poles is None or not unsteered:
        return replies
    judge: Judge = shortness if counts_words(vec) else EntailmentJudge(vec.poles, template=TEMPLATE)
    texts = [reply["text"] for reply in replies if reply["text"]]
    scores = dict(zip(texts, judge(texts), strict=True))
    return [
        reply | {"shift": scores[reply["text"]] - scores[unsteered]} if reply["text"] else reply
        for reply in replies
    ]


def _checked(text: str, name: str) -> str:
    if not text.strip():
        raise ValueError(f"{name} is blank. Type one.")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"{name} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}. Shorten it."
        )
    return text.strip()
