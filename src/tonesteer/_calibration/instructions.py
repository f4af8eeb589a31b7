"""`pairs_from_instructions`: examples from two system prompts, in the model's own words."""

from collections.abc import Iterable
from pathlib import Path

from torch import nn
from transformers import PreTrainedTokenizerBase

from tonesteer._measures import Failure, check_heard, check_text, instruct
from tonesteer._pairs import Conversation, check_examples, check_prompts, load_prompts
from tonesteer._residual import Blocks
from tonesteer._sweep import Prompt, last_message, write_all

PROMPTS = Path(__file__).with_name("demonstrations.tsv")
_BROKEN = {Failure.LOOP, Failure.GARBLED}


def pairs_from_instructions(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    positive: str,
    negative: str,
    *,
    prompts: Iterable[Prompt] | None = None,
    max_new_tokens: int = 32,
    blocks: Blocks = None,
) -> tuple[list[Conversation], list[Conversation]]:
    """Two classes of conversations, for `ContrastiveExtractor.extract`.

    The model answers each prompt under each system prompt. Every reply then makes one pair: that
    same reply under the positive system prompt, and under the negative. So a pair differs in what
    the model was told to be, and not in subject, length or wording.

    Args:
        positive: A system prompt for the positive pole.
        negative: A system prompt for the negative pole.
        prompts: What to answer. The default is 48 varied messages, which `calibrate` never uses.
    """
    instructions = [positive, negative]
    if not all(isinstance(text, str) for text in instructions):
        raise TypeError('Give two system prompts as strings, as in "Be formal.", "Be casual."')
    check_examples(instructions, "instructions")
    if positive.strip() == negative.strip():
        raise ValueError("The two instructions are the same. Describe opposite ends.")
    asked = check_prompts(load_prompts(PROMPTS) if prompts is None else prompts)
    check_heard(tokenizer, asked[0], instructions, "make the vector from example pairs instead")

    rows = [(instruct(prompt, text), 0.0) for text in instructions for prompt in asked]
    replies = write_all(model, tokenizer, None, rows, max_new_tokens=max_new_tokens, blocks=blocks)
    exchanges = [
        (asked[row % len(asked)], {"role": "assistant", "content": reply.text})
        for row, reply in enumerate(replies)
        if not check_text(last_message(reply.prompt), reply.text) & _BROKEN
    ]
    if not exchanges:
        raise ValueError(
            "Every reply under these instructions was empty or a loop. "
            "Use a model that follows instructions, or simpler ones."
        )
    first, second = (
        [[*instruct(prompt, text), reply] for prompt, reply in exchanges] for text in instructions
    )
    return list(first), list(second)
