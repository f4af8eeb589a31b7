"""A continuous tone dial for any Hugging Face causal language model, with no training."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tonesteer._calibration import calibrate as calibrate
    from tonesteer._calibration import pairs_from_instructions as pairs_from_instructions
    from tonesteer._extraction import ContrastiveExtractor as ContrastiveExtractor
    from tonesteer._measures import EntailmentJudge as EntailmentJudge
    from tonesteer._measures import Failure as Failure
    from tonesteer._measures import LanguageModelJudge as LanguageModelJudge
    from tonesteer._measures import WordListJudge as WordListJudge
    from tonesteer._measures import check_replies as check_replies
    from tonesteer._measures import diagnose as diagnose
    from tonesteer._measures import evaluate as evaluate
    from tonesteer._pairs import load_pairs as load_pairs
    from tonesteer._pairs import load_prompts as load_prompts
    from tonesteer._respond import NoReplyError as NoReplyError
    from tonesteer._respond import Response as Response
    from tonesteer._respond import respond as respond
    from tonesteer._steering import SteeredModel as SteeredModel
    from tonesteer._steering import steer as steer
    from tonesteer._sweep import sweep as sweep
    from tonesteer._vector import SteeringVector as SteeringVector

# Imported on first use: torch takes seconds, and `tonesteer --help` needs none of it.
_HOMES = {
    "ContrastiveExtractor": "_extraction",
    "EntailmentJudge": "_measures",
    "Failure": "_measures",
    "LanguageModelJudge": "_measures",
    "NoReplyError": "_respond",
    "Response": "_respond",
    "SteeredModel": "_steering",
    "SteeringVector": "_vector",
    "WordListJudge": "_measures",
    "calibrate": "_calibration",
    "check_replies": "_measures",
    "diagnose": "_measures",
    "evaluate": "_measures",
    "load_pairs": "_pairs",
    "load_prompts": "_pairs",
    "pairs_from_instructions": "_calibration",
    "respond": "_respond",
    "steer": "_steering",
    "sweep": "_sweep",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
