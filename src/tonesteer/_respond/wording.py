"""Which parts of a draft may go in a reply, as far as their words alone can tell.

Both rules list what is allowed. A list of what is forbidden could never be complete, and a model
that is steered hard finds the gaps.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files

_VOCABULARY = tomllib.loads((files(__package__) / "vocabulary.toml").read_text("utf-8"))


def _words(name: str) -> frozenset[str]:
    return frozenset(_VOCABULARY[name].lower().split())


def _any_of(phrases: Iterable[str]) -> re.Pattern[str]:
    choices = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.compile(rf"(?:\b|(?=,))(?:{choices})(?![\w'])", re.IGNORECASE)


TROUBLE, GLADNESS = _words("trouble"), _words("gladness")
_OPENING, _CLOSING, _APOLOGIES = _words("opening"), _words("closing"), _words("apologies")
_VIRTUES = _words("virtues")
_ACTS = _VOCABULARY["acts"] + _VOCABULARY["impersonal_acts"]
_ACT, _IMPERSONAL_ACT = _any_of(_ACTS), _any_of(_VOCABULARY["impersonal_acts"])
_PHRASE, _LEAD_IN = _any_of(_VOCABULARY["phrases"]), _any_of(_VOCABULARY["lead_ins"])
_SAFE = _words("words") | TROUBLE | GLADNESS | set(filter(str.isalpha, _ACTS))
_FILLERS, _UNFINISHED = _words("fillers"), _words("unfinished")
_DIGITS = {word: str(value) for value, word in enumerate(_VOCABULARY["numbers"].split())}
_QUANTITIES = _words("quantities") | _DIGITS.keys()
_COMMON_START = re.compile(r"(?:An?|It|No|Only|Our|That|The|There|This|We|You|Your)[ ']")
_YOU = {"i": "you", "me": "you", "my": "your", "i'm": "you're", "i've": "you've"}
_SPELT_OUT = {"can't": "cannot", "can not": "cannot", "won't": "will not", "n't": " not"}

_TROUBLES = "|".join(sorted(TROUBLE))

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\s*\n\s*")
_TOKEN = re.compile(r"\w+(?:[.,:']\w+)*|\S")
_PLAIN = re.compile(r"[A-Z][a-z']*(?:,? (?:[a-z']+|I|I'[a-z]+))*")
_BREAK = re.compile(r"[,;]| (?:and|but|for|due to|regarding) |(?<=hear that) |(?<=sorry) (?=to )")
_CLAUSE = re.compile(
    r"(?:,| and)+ (?=(?:I|we|it|you|your|this|that|the|our|my)\b)| that (?=(?:I|we|our)\b)"
)
_MISFIT = re.compile(  # Safe words that still read wrongly together.
    rf"""
      \ and\ .* (?:sorry|apologi[sz]e|hear\ that) $     # a second clause cut short
    | \b how\ \w+ $ | \b how\ important\ it\ is $       # a thought cut short
    | \b kind\ message | \b apologi[sz]e\ again         # something that never happened
    | \b (?:that|hope|wish|if)\ you $                   # a subject with no verb
    | \b hope\ to\b | \b (?:help|assist)\b .* \ with\ (?:the|your)\b   # a plan or an offer
    | \b (?:hope|wish)\b .* \b (?:{_TROUBLES})           # a hope of trouble
    | \b (?:the\ customer|caused\ (?:us|me)|for\ our) \b   # the wrong person
    | [Tt]hank .* (?:thank|\ and\ .*appreciate)          # thanks twice over
    | glad\ to\ hear\ that | ^Dear,                      # gladness at nothing, or no name
    """,
    re.VERBOSE,
)
_IMPERSONAL = re.compile(r"(?:it|you|your|this|that|the|our)\b", re.IGNORECASE)
_REPORTED = re.compile(r"(?<=sorry to hear that) (.+)")
_TOPIC = re.compile(r"(?:(?<=about )|(?<=with )|(?<=regarding ))(?:your|the|these|this) (.+)")


@dataclass(frozen=True)
class Remark:
    """A sentence that tells the customer nothing about the case, such as thanks or sympathy.

    Attributes:
        leads_in: It is unfinished, and runs on into the first fact.
        reported: The clause in it that repeats what the customer said, if any.
    """

    text: str
    leads_in: bool = False
    reported: str | None = None

    @property
    def can_open(self) -> bool:
        return _CLOSING.isdisjoint(words(self.text))

    @property
    def can_close(self) -> bool:
        return not self.leads_in and _OPENING.isdisjoint(words(self.text))


def words(text: str) -> list[str]:
    """The words and symbols of a text, in lower case."""
    return _TOKEN.findall(text.lower().replace("\u2019", "'"))


def acts(text: str) -> set[str]:
    """The beginnings of the words with which, and for which, a text thanks or apologises."""
    found = [*_ACT.findall(text.lower()), *_VIRTUES.intersection(words(text))]
    return {"sorry" if act in _APOLOGIES else act[:5] for act in found}


def split_sentences(draft: str, finished: bool) -> list[str]:
    """A draft's sentences. The last has no stop if the draft was cut off inside it."""
    sentences = [each for each in _SENTENCE_END.split(draft.replace("\u2019", "'").strip()) if each]
    return [*sentences[:-1], *map(stopped, sentences[-1:])] if finished else sentences


def stopped(sentence: str) -> str:
    """The sentence with a full stop, if it ends in none."""
    return f"{sentence}." if re.search(r"[\w%)€£$]\Z", sentence) else sentence


def run_on(lead_in: str, sentence: str) -> str | None:
    """The two as one sentence, or None where the second may start with a name."""
    if not _COMMON_START.match(sentence):
        return None
    return f"{lead_in} {sentence[0].lower()}{sentence[1:]}"


def rewordings(sentences: Sequence[str], fact: str) -> Iterator[str]:
    """Each run of sentences that has the fact's words in order, and adds only small ones.

    So every number, date, name, negation and verb of the fact is there, and no other.
    """
    wanted = _terms(fact)
    for start in range(len(sentences)):
        for stop in range(start + 1, len(sentences) + 1):
            text = " ".join(sentences[start:stop])
            if text.endswith(".") and not text[0].islower() and _adds_fillers(_terms(text), wanted):
                yield text


def remarks(sentence: str, message: str) -> Iterator[Remark]:
    """Each beginning of the sentence that is a remark in reply to this message, longest first."""
    if lead_in := _LEAD_IN.search(sentence):
        before = sentence[: lead_in.start()].strip()
        regrets = _is_remark(before) and "sorry" in acts(before)
        if regrets or (not before and sentence[0].isupper() and sentence[:3] != "To "):
            yield Remark(sentence[: lead_in.end()], leads_in=True)
    beginnings = [(sentence[: cut.start()], ".") for cut in _BREAK.finditer(sentence)]
    if sentence.endswith((".", "!")):
        beginnings.append((sentence[:-1], sentence[-1]))
    for text, stop in reversed(beginnings):
        if not _PLAIN.fullmatch(text) or words(text)[-1] in _UNFINISHED or _MISFIT.search(text):
            continue
        said, named = _REPORTED.search(text), _TOPIC.search(text)
        if _is_remark(text):
            yield Remark(text + stop)
        elif said and _was_said(said[1], message) and _is_remark(text[: said.start()]):
            yield Remark(text + stop, reported=said[1])
        elif named and _was_named(named[1], message) and _is_remark(text[: named.start()].strip()):
            yield Remark(text + stop)


def _is_remark(text: str) -> bool:
    return (
        bool(_PLAIN.fullmatch(text) and _ACT.search(text))
        and _SAFE.issuperset(words(_PHRASE.sub(" ", text).replace(",", " ")))
        and all(map(_only_acts, _CLAUSE.split(text)))
    )


def _only_acts(clause: str) -> bool:
    """Whether a clause thanks, apologises or the like, or else is just a condition on one."""
    act = _IMPERSONAL_ACT if _IMPERSONAL.match(clause) else _ACT
    return bool(act.search(clause)) or clause.startswith("If ")


def _was_said(clause: str, message: str) -> bool:
    """Whether one of the customer's statements starts with this clause."""
    echo = words(clause.replace("you were", "you was").replace("you are", "you am"))
    return _QUANTITIES.isdisjoint(echo) and any(
        [_YOU.get(word, word) for word in words(sentence)[: len(echo)]] == echo
        for sentence in split_sentences(message, finished=True)
        if len(echo) > 2 and not sentence.endswith("?")
    )


def _was_named(thing: str, message: str) -> bool:
    """Whether the customer spoke of this thing, in a few words that are not a clause."""
    echo = words(thing)
    return (
        len(echo) <= 3
        and (_QUANTITIES | _FILLERS | _UNFINISHED).isdisjoint(echo)
        and f" {' '.join(echo)} " in f" {' '.join(words(message))} "
    )


def _terms(sentence: str) -> list[str]:
    """What a sentence says: its tokens, with one spelling for each."""
    text = sentence[0].lower() + sentence[1:].replace("\u2019", "'").removesuffix(".")
    for short, long in _SPELT_OUT.items():
        text = text.replace(short, long)
    return [_DIGITS.get(token, token) for token in _TOKEN.findall(text)]


def _adds_fillers(terms: Sequence[str], wanted: Sequence[str]) -> bool:
    matched = 0
    for term in terms:
        if matched < len(wanted) and term == wanted[matched]:
            matched += 1
        elif term not in _FILLERS:
            return False
    return matched == len(wanted)
