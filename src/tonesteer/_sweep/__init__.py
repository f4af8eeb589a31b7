"""Many replies at many strengths, fast."""

from tonesteer._sweep.prompts import Prompt, encode_prompt
from tonesteer._sweep.replies import Reply, sweep, write_all, write_replies
from tonesteer._sweep.writer import Writer

__all__ = ["Prompt", "Reply", "Writer", "encode_prompt", "sweep", "write_all", "write_replies"]
