"""Measures of a direction and of its effect: geometry, judges, checks, statistics, reports."""

from tonesteer._measures.arguments import check_subject, choose_judge, distinct_prompts
from tonesteer._measures.baseline import check_heard, instruct
from tonesteer._measures.checkpoint import Checkpoint
from tonesteer._measures.checks import (
    Checker,
    Failure,
    check_replies,
    check_text,
    check_texts,
    split_words,
)
from tonesteer._measures.diagnosis import diagnose
from tonesteer._measures.entailment import log_odds
from tonesteer._measures.evaluation import evaluate
from tonesteer._measures.fingerprint import fingerprint
from tonesteer._measures.judges import EntailmentJudge, Judge, LanguageModelJudge, WordListJudge
from tonesteer._measures.report import Report, new_figure, show
from tonesteer._measures.scoring import check_scorer, compute, find_failures, name_of, score_texts
from tonesteer._measures.stages import Written, score_stage, seeded
from tonesteer._measures.statistics import ALLOWED_RISE, ScoredReply, correlate

__all__ = [
    "ALLOWED_RISE",
    "Checker",
    "Checkpoint",
    "EntailmentJudge",
    "Failure",
    "Judge",
    "LanguageModelJudge",
    "Report",
    "ScoredReply",
    "WordListJudge",
    "Written",
    "check_heard",
    "check_replies",
    "check_scorer",
    "check_subject",
    "check_text",
    "check_texts",
    "choose_judge",
    "compute",
    "correlate",
    "diagnose",
    "distinct_prompts",
    "evaluate",
    "find_failures",
    "fingerprint",
    "instruct",
    "log_odds",
    "name_of",
    "new_figure",
    "score_stage",
    "score_texts",
    "seeded",
    "show",
    "split_words",
]
