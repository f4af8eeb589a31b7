"""The ways in which a steered reply fails, and a check for each."""

from tonesteer._measures.checks.failures import Checker, Failure, check_replies, check_text
from tonesteer._measures.checks.words import check_texts, split_words

__all__ = ["Checker", "Failure", "check_replies", "check_text", "check_texts", "split_words"]
