"""Dials and replies as the page shows them: JSON values, with verdicts in plain words."""

from collections.abc import Iterable
from typing import Any

from tonesteer._calibration import shortness
from tonesteer._measures import Failure
from tonesteer._respond import NoReplyError, Response
from tonesteer._slider.files import file_name, pack
from tonesteer._sweep import Reply
from tonesteer._vector import SteeringVector

View = dict[str, Any]

NO_FACTS = "A free reply: nothing checks that it is true."


def dial_view(name: str, vec: SteeringVector) -> View:
    return {
        "name": name,
        "poles": vec.poles or ("positive", "negative"),
        "file": pack(vec),
        "fileName": file_name(vec),
        "countsWords": counts_words(vec),
        "calibration": _calibration(vec),
    }


def counts_words(vec: SteeringVector) -> bool:
    """Whether the dial is one of length, which the entailment judge cannot see."""
    return (vec.provenance.calibration or {}).get("judge") == shortness.__name__


def draft_view(text: str) -> View:
    """A free reply that no check has seen. It may stop inside a character."""
    return {"text": text.rstrip("\ufffd").strip(), "note": NO_FACTS}


def reply_view(reply: Reply, failures: Iterable[Failure]) -> View:
    found = _plain(failures)
    return draft_view(reply.text) | {
        "cut": not reply.finished,
        "failures": found,
        "passed": None if found else "Passed the checks",
    }


def response_view(outcome: Response | NoReplyError) -> View:
    if isinstance(outcome, NoReplyError):
        return {"text": "", "failures": _plain(outcome.failures), "note": str(outcome)}
    note = ""
    if outcome.strength != outcome.alpha:
        note = (
            f"Nothing passed at this strength, so it was written at {outcome.strength:+.3g}."
            if outcome.strength
            else "The facts as given: nothing that the dial wrote here could be used."
        )
    return {"text": outcome.text, "passed": "Keeps the facts", "note": note}


def _plain(failures: Iterable[Failure]) -> list[str]:
    return [Failure(kind).plainly.capitalize() for kind in sorted(failures)]


def _calibration(vec: SteeringVector) -> View | None:
    """The curve from -1 to +1, where `calibrate` left one: a file may hold any JSON there."""
    evidence: Any = vec.provenance.calibration
    try:
        points = [(0.0, 0.0, float(evidence["unsteered_failed"]))] + [
            (sign * float(point["strength"]), sign * float(point["effect"]), float(point["failed"]))
            for sign, end in ((-1, "negative"), (1, "positive"))
            for point in evidence[end]["curve"]
        ]
        summary = (
            f"The mean shift on the {evidence['prompts']:d} prompts that chose the ends. Rank "
            f"correlation with strength: {evidence['rho']:+.2f}. Expect less on other prompts."
        )
    except (KeyError, TypeError, ValueError):
        return None
    keys = ("alpha", "shift", "failed")
    curve = [dict(zip(keys, point, strict=True)) for point in sorted(points)]
    return {"curve": curve, "summary": summary}
