"""Answer a batch of cases: draft, keep the parts that pass, and choose the nearest whole."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from torch import nn
from transformers import PreTrainedTokenizerBase

from tonesteer._measures import Checker, Checkpoint, Failure, find_failures
from tonesteer._residual import Blocks
from tonesteer._respond import meaning, wording
from tonesteer._respond.assembly import Assembly, Candidate, Part, Request, passages
from tonesteer._respond.meter import read_tones
from tonesteer._sweep import Writer
from tonesteer._vector import SteeringVector

# Each round's share of the strength asked for. Only a case with nothing usable goes on.
SHARES = (1.0, 0.5)
DRAFTS, DRAFT_TOKENS = 8, 32
CLOSES, CLOSE_TOKENS = 5, 22
# Set in full, since a model's own defaults may penalise repeating the facts.
SAMPLING = {
    "do_sample": True,
    "temperature": 0.8,
    "top_k": 30,
    "top_p": 1.0,
    "repetition_penalty": 1.0,
}
FINAL_TRIES = 8

Drafts = list[tuple[str, bool]]


class Desk:
    """A model and a dial, checked once for many batches."""

    def __init__(
        self,
        model: nn.Module,
        tokenizer: PreTrainedTokenizerBase,
        vec: SteeringVector,
        *,
        checks: Checker,
        strict: bool,
        blocks: Blocks,
    ) -> None:
        self._subject = model, tokenizer, vec
        self._tokenizer, self._checks, self._blocks = tokenizer, checks, blocks
        options: dict[str, Any] = {"positions": "all", "strict": strict, "blocks": blocks}
        self._drafter, self._closer = (
            Writer(model, tokenizer, vec, SAMPLING | {"max_new_tokens": length}, **options)
            for length in (DRAFT_TOKENS, CLOSE_TOKENS)
        )

    def answer(self, requests: Sequence[Request]) -> list[Candidate | frozenset[Failure]]:
        """Each request's reply, or the checks that even its bare facts fail."""
        moods = meaning.read_moods([(request.message, request.facts) for request in requests])
        cases = waiting = list(map(Assembly, requests, moods))
        for share in SHARES:
            for write in (self._draft, self._close):
                if waiting:
                    write(waiting, share)
                    self._measure(waiting)
                    waiting = [case for case in waiting if not case.facts_suffice()]
            waiting = [
                case for case in waiting if case.request.alpha and not case.candidates()[0].strength
            ]
        return self._choose(cases)

    def _draft(self, cases: Sequence[Assembly], share: float) -> None:
        """Have the model answer freely, and keep its remarks and its wording of the facts."""
        starts = [case.request.tokens for case in cases]
        written = self._write(self._drafter, cases, starts, share, DRAFTS)
        openings, closes, statements = [], [], []
        for case, drafts in zip(cases, written, strict=True):
            case.drafts = case.drafts or [text for text, _ in drafts if text]
            for draft in drafts:
                sentences = wording.split_sentences(*draft)
                remarks = _remarks(case, sentences)
                openings.append((case, [remark for remark in remarks if remark.can_open]))
                closes += [(case, [remark]) for remark in remarks if remark.can_close]
                statements += [
                    (case, fact, text)
                    for fact in case.request.facts
                    if fact not in case.statements
                    for text in wording.rewordings(sentences, fact)
                ]
        for case, part in self._passages(openings, share):
            case.openings.append(part)
        for case, part in self._passages(closes, share):
            case.closes.append(part)
        alike = meaning.hold([meaning.same_meaning(text, fact) for _, fact, text in statements])
        for (case, fact, text), passed in zip(statements, alike, strict=True):
            if passed:
                case.statements.setdefault(fact, Part(text, share * case.request.alpha))

    def _close(self, cases: Sequence[Assembly], share: float) -> None:
        """Have the model go on from the facts, and keep its remarks."""
        # After a line break it writes on. After the facts' full stop it would nearly always end.
        starts = [
            (*c.request.tokens, *self._tokenizer.encode(f"{c.core}\n", add_special_tokens=False))
            for c in cases
        ]
        written = self._write(self._closer, cases, starts, share, CLOSES)
        closes = [
            (case, [r for r in _remarks(case, wording.split_sentences(*draft)) if r.can_close])
            for case, drafts in zip(cases, written, strict=True)
            for draft in drafts
        ]
        for case, part in self._passages(closes, share):
            case.closes.append(part)

    def _write(
        self,
        writer: Writer,
        cases: Sequence[Assembly],
        starts: Sequence[Sequence[int]],
        share: float,
        samples: int,
    ) -> list[Drafts]:
        """For each case, the texts that go on from its start, and whether each ended by itself."""
        rows = writer.write(
            [start for start in starts for _ in range(samples)],
            [share * case.request.alpha for case in cases for _ in range(samples)],
        )
        drafts = [
            (str(self._tokenizer.decode(tokens, skip_special_tokens=True)).strip(), finished)
            for tokens, finished in rows
        ]
        return [drafts[at : at + samples] for at in range(0, len(drafts), samples)]

    def _passages(
        self, runs: Sequence[tuple[Assembly, list[wording.Remark]]], share: float
    ) -> Iterator[tuple[Assembly, Part]]:
        """The passages that each run of remarks makes, less the remarks that fail a check."""
        found = list({(case, remark): None for case, remarks in runs for remark in remarks})
        verdicts = meaning.hold([meaning.harmless(r, case.request.facts) for case, r in found])
        passed = dict(zip(found, verdicts, strict=True))
        for case, remarks in runs:
            kept = [remark for remark in remarks if passed[case, remark]]
            yield from ((case, part) for part in passages(kept, share * case.request.alpha))

    def _measure(self, cases: Sequence[Assembly]) -> None:
        texts = [text for case in cases for text in case.unmeasured()]
        tones = read_tones(*self._subject, texts, self._blocks)
        for case in cases:
            case.tones |= {text: tones[text] for text in case.unmeasured()}

    def _choose(self, cases: Sequence[Assembly]) -> list[Candidate | frozenset[Failure]]:
        """The nearest reply that passes the failure checks whole. The bare facts are tried last."""
        queues = [
            [*case.candidates()[:FINAL_TRIES], Candidate(" ".join(case.request.facts), 0.0, 0.0)]
            for case in cases
        ]
        outcomes: list[Candidate | frozenset[Failure]] = [frozenset()] * len(cases)
        waiting, memory = list(range(len(cases))), Checkpoint()
        while waiting:
            exchanges = [(cases[i].request.message, queues[i][0].text) for i in waiting]
            found = find_failures(self._checks, exchanges, memory)
            for i, failures in zip(waiting, found, strict=True):
                tried = queues[i].pop(0)
                outcomes[i] = failures or tried
            waiting = [i for i in waiting if queues[i] and isinstance(outcomes[i], frozenset)]
        return outcomes


def _remarks(case: Assembly, sentences: Sequence[str]) -> list[wording.Remark]:
    """The longest remark that each sentence has for this case, if it has one."""
    choices = (wording.remarks(sentence, case.request.message) for sentence in sentences)
    return [remark for each in choices for remark in islice(filter(case.mood.suits, each), 1)]
