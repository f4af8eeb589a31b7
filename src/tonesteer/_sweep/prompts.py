"""Prompts as the tokens that generation starts from."""

from typing import TypeAlias

from transformers import PreTrainedTokenizerBase

from tonesteer._pairs import Conversation
from tonesteer._residual import render_chat

Prompt: TypeAlias = str | Conversation


def as_conversation(prompt: Prompt) -> Conversation:
    """A string is a user's message."""
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def last_message(prompt: Prompt) -> str:
    """The text that a reply answers."""
    return as_conversation(prompt)[-1]["content"]


def encode_prompt(tokenizer: PreTrainedTokenizerBase, prompt: Prompt) -> list[int]:
    """A string is a user's message, or with no chat template, a text to continue."""
    if isinstance(prompt, str) and not tokenizer.chat_template:
        return list(tokenizer.encode(prompt, verbose=False))
    text = render_chat(tokenizer, as_conversation(prompt), "a prompt", invite_reply=True)
    return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))
