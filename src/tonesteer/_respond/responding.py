"""`respond`: a reply in the tone asked for, which states the facts and invents none."""

import json
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from reprlib import repr as brief
from typing import Any

from torch import nn
from transformers import PreTrainedTokenizerBase

from tonesteer._measures import (
    Checker,
    Checkpoint,
    Failure,
    check_heard,
    check_replies,
    check_scorer,
    check_subject,
    check_texts,
    compute,
    fingerprint,
    instruct,
    name_of,
    seeded,
)
from tonesteer._pairs import check_facts, check_prompts
from tonesteer._residual import Blocks, check_vocabulary, context_length, unwrap
from tonesteer._respond.assembly import Candidate, Request
from tonesteer._respond.desk import DRAFT_TOKENS, DRAFTS, Desk
from tonesteer._respond.wording import stopped
from tonesteer._steering import check_alpha
from tonesteer._sweep import Prompt, as_conversation, encode_prompt, last_message
from tonesteer._vector import SteeringVector

# It names no tone: that is the dial's to set.
INSTRUCTION = (
    "You work at a support desk. Write back to the customer: acknowledge their message, then give "
    "them this answer and no other information: {facts}"
)
BATCH_TOKENS = 16_384


@dataclass(frozen=True)
class Response:
    """A reply that passed every check.

    Attributes:
        alpha: The strength asked for.
        strength: The strength at which the model wrote its part of `text`. It is 0 where the
            text is only a copy of the facts that the steered model did not write.
    """

    text: str
    alpha: float
    strength: float


class NoReplyError(ValueError):
    """No reply passed the checks. `failures` holds those that the bare facts failed."""

    def __init__(self, failures: Iterable[Failure]) -> None:
        self.failures = frozenset(map(Failure, failures))
        super().__init__(self.failures)

    def __str__(self) -> str:
        return (
            "No reply passed the checks, and the facts alone fail these: "
            f"{', '.join(sorted(self.failures))}. Write the facts as civil, concrete sentences "
            "that do not repeat each other, in the script of the customer's message."
        )


def respond(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    vec: SteeringVector,
    prompt: Prompt,
    alpha: float,
    facts: Iterable[str],
    *,
    seed: int = 0,
    checks: Checker = check_replies,
    strict: bool = True,
    blocks: Blocks = None,
) -> Response:
    """Answer a customer in the tone asked for, stating each fact and inventing none.

    Args:
        prompt: The customer's message, or a conversation that ends with it.
        alpha: The strength to aim for.
        facts: Sentences that could be sent as they are. The reply states them in this order.
        seed: Another seed gives another reply. The global random state is left as it was.
        checks: Prompts and replies to each reply's failures, as for `evaluate`.
        strict: As for `steer`, like `blocks`.

    Raises:
        NoReplyError: If no reply passes the checks.
    """
    options: dict[str, Any] = {"seed": seed, "checks": checks, "strict": strict, "blocks": blocks}
    [outcome] = respond_all(model, tokenizer, vec, [(prompt, alpha, facts)], **options)
    if isinstance(outcome, ValueError):
        raise outcome
    return outcome


def respond_all(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    vec: SteeringVector,
    cases: Iterable[tuple[Prompt, float, Iterable[str]]],
    *,
    seed: int = 0,
    checks: Checker = check_replies,
    checkpoint: str | os.PathLike[str] | None = None,
    strict: bool = True,
    blocks: Blocks = None,
) -> list[Response | ValueError]:
    """`respond` for each (prompt, alpha, facts), in batches. A case that fails gives its error.

    A checkpoint keeps each finished batch. It knows a case by its content, so the cases may be
    edited between runs.
    """
    check_subject(model, vec, blocks)
    check_scorer(checks, "checks")
    seed = operator.index(seed)
    desk = Desk(model, tokenizer, vec, checks=checks, strict=strict, blocks=blocks)
    requests: list[Request | ValueError] = []
    for case in cases:
        try:
            requests.append(_request(model, tokenizer, *case))
        except ValueError as error:
            requests.append(error)
    kept = Checkpoint()
    if checkpoint is not None:
        settings = {"tonesteer": version("tonesteer"), "seed": seed, "checks": name_of(checks)}
        kept = Checkpoint.open(checkpoint, settings | fingerprint(model, tokenizer, vec, blocks))

    def answer(batch: list[Request]) -> list[dict[str, Any]]:
        # A seed for each batch, so that a resumed run samples what a whole one would.
        with seeded(json.dumps([seed, batch])):
            return [
                {"text": outcome.text, "strength": outcome.strength}
                if isinstance(outcome, Candidate)
                else {"failures": sorted(outcome)}
                for outcome in desk.answer(batch)
            ]

    sound = [request for request in requests if isinstance(request, Request)]
    results = dict(zip(sound, compute(sound, answer, _batches, "Responding", kept), strict=True))
    return [_outcome(r, results[r]) if isinstance(r, Request) else r for r in requests]


def _outcome(request: Request, result: dict[str, Any]) -> Response | NoReplyError:
    if "failures" in result:
        return NoReplyError(result["failures"])
    return Response(result["text"], request.alpha, result["strength"])


def _request(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    prompt: Prompt,
    alpha: float,
    facts: Iterable[str],
) -> Request:
    [prompt] = check_prompts([prompt])
    [message] = check_texts([last_message(prompt)], "prompt")
    if isinstance(strength := check_alpha(alpha), tuple):
        raise TypeError(f"alpha must be one strength, such as 0.5, not {brief(alpha)}.")
    sentences = tuple(dict.fromkeys(map(stopped, check_facts(facts))))
    core = " ".join(sentences)
    tokens = encode_prompt(tokenizer, _briefed(tokenizer, prompt, INSTRUCTION.format(facts=core)))
    check_vocabulary(unwrap(model), max(tokens))
    needed = len(tokens) + len(tokenizer.encode(core, verbose=False)) + 2 * DRAFT_TOKENS
    if (limit := context_length(unwrap(model))) and needed > limit:
        raise ValueError(
            f"The message {message!r:.60}, its facts and the reply need {needed:,} tokens, which "
            f"is past the model's context of {limit:,}. Shorten the message or the facts."
        )
    return Request(tuple(tokens), message, sentences, strength)


def _briefed(tokenizer: PreTrainedTokenizerBase, prompt: Prompt, instruction: str) -> Prompt:
    """The prompt under the instruction: as a system prompt, for a model that takes one."""
    try:
        check_heard(tokenizer, "Hello", [instruction], "")
    except ValueError:
        *earlier, last = as_conversation(prompt)
        text = f"{instruction}\n\nCustomer: {last['content']}\n\nReply:"
        return [*earlier, {**last, "content": text}] if earlier else text
    return instruct(prompt, instruction)


def _batches(requests: Sequence[Request]) -> Iterator[list[Request]]:
    """Like strengths and like lengths together, since those share the most work."""
    batch: list[Request] = []
    longest = 0
    for request in sorted(requests, key=lambda request: (request.alpha, len(request.tokens))):
        length = len(request.tokens) + DRAFT_TOKENS
        if batch and (len(batch) + 1) * DRAFTS * max(longest, length) > BATCH_TOKENS:
            yield batch
            batch, longest = [], 0
        batch.append(request)
        longest = max(longest, length)
    if batch:
        yield batch
