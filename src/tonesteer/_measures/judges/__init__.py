"""Judges score texts between two poles. They see the texts alone: no strength, prompt or order."""

from tonesteer._measures.judges.base import Judge
from tonesteer._measures.judges.language_model import LanguageModelJudge
from tonesteer._measures.judges.word_list import WordListJudge
from tonesteer._measures.judges.zero_shot import EntailmentJudge

__all__ = ["EntailmentJudge", "Judge", "LanguageModelJudge", "WordListJudge"]
