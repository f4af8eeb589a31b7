"""Many replies at many strengths, fast."""

from tonesteer._sweep.prompts import Prompt, encode_prompt
from tonesteer._sweep.replies import Reply, sweep, write_replies

__all__ = ["Prompt", "Reply", "encode_prompt", "sweep", "write_replies"]
