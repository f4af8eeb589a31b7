"""The model's own format for conversations."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError


def render_chat(
    tokenizer: Any, chat: Sequence[Mapping[str, str]], name: str, *, invite_reply: bool = False
) -> str:
    """A conversation as the text that the model reads. `name` stands for it in errors."""
    if not getattr(tokenizer, "chat_template", None):
        raise ValueError(
            f"{name} is a conversation, but the tokenizer has no chat template. "
            "Use a chat model, set tokenizer.chat_template, or pass plain strings."
        )
    try:
        text: str = tokenizer.apply_chat_template(
            [dict(message) for message in chat], tokenize=False, add_generation_prompt=invite_reply
        )
    except TemplateError as error:
        raise ValueError(f"The model's chat template refuses {name}: {error}") from error
    return text
