"""A reply that passed the checks."""

from tonesteer._respond.responding import NoReplyError, Response, respond, respond_all

__all__ = ["NoReplyError", "Response", "respond", "respond_all"]
