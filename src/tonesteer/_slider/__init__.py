"""The live slider: a page of its own, in front of Gradio's queue."""

from tonesteer._slider.studio import Studio

try:
    from tonesteer._slider.server import serve
except ModuleNotFoundError as error:
    raise ImportError(
        f'The slider needs Gradio ({error}): pip install "gradio>=6.34,<7" "starlette>=1.11"'
    ) from error

__all__ = ["Studio", "serve"]
