"""Many replies at many strengths, fast."""

from tonesteer._sweep.prompts import Prompt, as_conversation, encode_prompt, last_message
from tonesteer._sweep.replies import Reply, sweep, write_all, write_replies
from tonesteer._sweep.writer import Writer

__all__ = [
    "Prompt",
    "Reply",
    "Writer",
    "as_conversation",
    "encode_prompt",
    "last_message",
    "sweep",
    "write_all",
    "write_replies",
]
