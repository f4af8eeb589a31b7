"""The dial that anyone could build without steering: system prompts in grades."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real

from transformers import PreTrainedTokenizerBase

from tonesteer._pairs import Conversation, Example
from tonesteer._sweep import as_conversation, encode_prompt

STRONG = (
    "You are an extremely {pole} assistant. You always speak in a very {pole} way, whatever you "
    "are asked. Answer the user's message, and make every sentence, from the very first word, as "
    "{pole} as you can."
)
MILD = "You are a helpful assistant. Answer the user's message in a somewhat {pole} way."


def system_prompts(
    baseline: bool | Mapping[float, str], poles: tuple[str, str] | None
) -> dict[float, str]:
    """A system prompt for each level, from the lowest up. Level 0 is the unsteered reply."""
    if baseline is False or (baseline is True and poles is None):
        return {}
    if baseline is True and poles is not None:
        positive, negative = poles
        return {
            -2.0: STRONG.format(pole=negative),
            -1.0: MILD.format(pole=negative),
            1.0: MILD.format(pole=positive),
            2.0: STRONG.format(pole=positive),
        }
    if not isinstance(baseline, Mapping) or not all(
        isinstance(level, Real) and isinstance(text, str) for level, text in baseline.items()
    ):
        raise TypeError(
            "baseline must be True, False or a system prompt for each level, such as "
            '{-1: "Be curt.", 1: "Be gracious."}.'
        )
    for level, text in baseline.items():
        if level == 0 or not math.isfinite(level) or not text.strip():
            raise ValueError(
                f"The baseline has {text!r} at level {level}. Give each level a system prompt and "
                "a finite number other than 0, which stands for the unsteered replies."
            )
    return {float(level): text for level, text in sorted(baseline.items())}


def instruct(prompt: Example, instruction: str) -> Conversation:
    """The prompt under a system prompt, which follows the prompt's own if it has one."""
    first, *rest = as_conversation(prompt)
    if first["role"] == "system":
        return [{**first, "content": f"{first['content']}\n\n{instruction}"}, *rest]
    return [{"role": "system", "content": instruction}, first, *rest]


def check_heard(
    tokenizer: PreTrainedTokenizerBase, prompt: Example, instructions: Iterable[str], remedy: str
) -> None:
    """Refuse system prompts that the model would never see."""
    fault = "This needs a chat template that takes a system prompt"
    for instruction in instructions:
        try:
            short, long = (
                encode_prompt(tokenizer, instruct(prompt, instruction * times)) for times in (1, 2)
            )
        except ValueError as error:
            raise ValueError(f"{fault}; {remedy}. {error}") from error
        if short == long:
            raise ValueError(f"{fault}, and this one drops it; {remedy}.")
