"""What an example, a prompt and a pair of poles are, and the checks on them."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from itertools import islice
from os import PathLike
from reprlib import repr as brief
from typing import Any, TypeAlias

Message: TypeAlias = Mapping[str, str]
Conversation: TypeAlias = Sequence[Message]
Example: TypeAlias = str | Conversation

MAX_EXAMPLES = 1_000_000
MAX_CHARACTERS = 1_000_000
MAX_MESSAGES = 10_000
MAX_POLE_CHARACTERS = 100

_MESSAGE = '{"role": "user", "content": "..."}'


def check_examples(examples: Iterable[Example], name: str) -> list[Example]:
    """List the examples of the class `name`, or say which one is unusable and why."""
    return _check_each(examples, f"{name} example", check_example)


def check_prompts(prompts: Iterable[str | Conversation]) -> list[str | Conversation]:
    """List the prompts, or say which one is unusable and why."""
    return _check_each(prompts, "prompt", _check_prompt)


def check_poles(poles: Iterable[str] | None) -> tuple[str, str] | None:
    """The names of the two ends as a tuple, positive first."""
    if poles is None:
        return None
    wanted = 'two names, positive first, such as ("diplomatic", "blunt")'
    # A set has no order, so it would leave the sign to chance.
    if isinstance(poles, str | bytes | Set | Mapping) or not isinstance(poles, Iterable):
        raise TypeError(f"poles must be {wanted}, not {brief(poles)}.")
    names = list(islice(poles, 3))
    if len(names) != 2:
        raise ValueError(f"poles must be {wanted}, not {brief(poles)}.")
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"poles must be {wanted}, not {brief(names)}.")
        if not name.strip() or len(name) > MAX_POLE_CHARACTERS or not _encodable(name):
            raise ValueError(
                f"A pole's name must be text of 1 to {MAX_POLE_CHARACTERS} characters, "
                f"not {brief(name)}."
            )
    positive, negative = (name.strip() for name in names)
    if positive.casefold() == negative.casefold():
        raise ValueError(f"Both poles are {positive!r}. Give each end its own name.")
    return positive, negative


def check_example(example: object, where: str) -> Example:
    """One example; `where` opens any error message."""
    if isinstance(example, str):
        return check_text(example, where)
    messages = check_conversation(example, where)
    replies = [message for message in messages if message["role"] == "assistant"]
    if not replies or not replies[-1]["content"].strip():
        raise ValueError(
            f"{where} has {'a blank last' if replies else 'no'} assistant message, which is the "
            'part that is pooled. End it with {"role": "assistant", "content": "the reply"}.'
        )
    return messages


def check_text(text: str, where: str) -> str:
    """One text that is not blank."""
    if not text or text.isspace():
        raise ValueError(f"{where} is blank. Fill it in or remove it.")
    _check_characters([text], where)
    return text


def check_conversation(conversation: Any, where: str) -> Conversation:
    """One well-formed list of messages, whoever speaks in it."""
    if isinstance(conversation, Mapping) and "role" in conversation:
        raise TypeError(
            f"{where} is a single message. A conversation is a list of messages, so one "
            f"conversation on its own needs two pairs of brackets: [[{_MESSAGE}, ...]]."
        )
    # pandas and Arrow hold a list in a cell as a numpy array.
    messages = conversation.tolist() if hasattr(conversation, "tolist") else conversation
    if not isinstance(messages, list | tuple):
        raise TypeError(
            f"{where} must be a string or a list of messages, "
            f"not {type(conversation).__name__}: {brief(conversation)}."
        )
    if not 0 < len(messages) <= MAX_MESSAGES:
        raise ValueError(
            f"{where} has {len(messages):,} messages; a conversation takes 1 to {MAX_MESSAGES:,}."
        )
    for message in messages:
        if not (
            isinstance(message, Mapping)
            and isinstance(message.get("role"), str)
            and isinstance(message.get("content"), str)
            and message["role"].strip()
        ):
            raise TypeError(
                f"{where} holds {brief(message)} where a message belongs. "
                f"Each has a role and a content, both strings: {_MESSAGE}."
            )
    _check_characters([message[key] for message in messages for key in ("role", "content")], where)
    return messages


def _check_prompt(prompt: object, where: str) -> str | Conversation:
    if isinstance(prompt, str):
        return check_text(prompt, where)
    messages = check_conversation(prompt, where)
    if messages[-1]["role"] in ("assistant", "system") or not messages[-1]["content"].strip():
        raise ValueError(
            f"{where} ends in {brief(messages[-1])}, so there is nothing to answer. "
            "End it with a user message that is not blank."
        )
    return messages


def _check_each(items: object, noun: str, check: Callable[[object, str], Example]) -> list[Example]:
    if isinstance(items, str):
        raise TypeError(
            f"The {noun}s must be a list, not one string. Write [{brief(items)}] for a single one."
        )
    # Iterating over a table or a dict would yield its column names, which pass for texts.
    if (
        isinstance(items, bytes | Mapping | PathLike)
        or hasattr(items, "columns")
        or not isinstance(items, Iterable)
    ):
        raise TypeError(
            f"The {noun}s must be a list of strings or conversations, not {type(items).__name__}. "
            "Pass one column of a table; load_pairs and load_prompts read files."
        )
    listed = list(islice(items, MAX_EXAMPLES + 1))
    if not listed:
        raise ValueError(f"There are no {noun}s. Give at least one.")
    if len(listed) > MAX_EXAMPLES:
        raise ValueError(f"There are more than {MAX_EXAMPLES:,} {noun}s. Use a sample of them.")
    for index, item in enumerate(listed):
        # Good strings are nearly all there is, and need no place written out for an error.
        if not (isinstance(item, str) and _is_good_text(item)):
            listed[index] = check(item, f"The {noun} at index {index}")
    return listed


def _is_good_text(text: str) -> bool:
    return 0 < len(text) <= MAX_CHARACTERS and not text.isspace() and _encodable(text)


def _check_characters(texts: Sequence[str], where: str) -> None:
    if (length := sum(map(len, texts))) > MAX_CHARACTERS:
        raise ValueError(
            f"{where} has {length:,} characters; the limit is {MAX_CHARACTERS:,}. Shorten it."
        )
    if not all(map(_encodable, texts)):
        raise ValueError(
            f"{where} holds a lone surrogate (half of a character), which no tokenizer can read. "
            "Remove it, or decode the text's source again with the right encoding."
        )


def _encodable(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
