"""Turn a job that reports through a callback into the generator that Gradio streams."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextvars import copy_context
from itertools import count
from threading import Event, get_ident

from transformers import PreTrainedModel

from tonesteer._slider.studio import Show
from tonesteer._slider.views import View

FRAME_SECONDS = 0.1
# Gradio notices that a visitor has left only when a generator yields.
IDLE_FRAMES = 5


class Lane:
    """Runs one job at a time. A job whose visitor has left stops at the model's next pass."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._entrance = model.get_input_embeddings()
        self._worker = ThreadPoolExecutor(1)
        self._closed = False

    def stream(self, job: Callable[[Show], View]) -> Iterator[View | None]:
        """The job's latest view for each frame, None now and then, and last its result."""
        latest: deque[View] = deque(maxlen=1)
        left = Event()
        # Gradio finds a progress bar's visitor through the context.
        future = self._worker.submit(copy_context().run, self._run, job, latest.append, left)
        try:
            frames = count(1)
            while not wait([future], FRAME_SECONDS).done:
                if latest or next(frames) % IDLE_FRAMES == 0:
                    yield latest.pop() if latest else None
            yield future.result()
        except ValueError as error:
            yield {"error": str(error)}
        finally:
            left.set()

    def close(self) -> None:
        self._closed = True
        self._worker.shutdown(cancel_futures=True)

    def _run(self, job: Callable[[Show], View], show: Show, left: Event) -> View:
        thread = get_ident()

        def stop_if_left(*_: object) -> None:
            if get_ident() == thread and (left.is_set() or self._closed):
                raise CancelledError

        with self._entrance.register_forward_pre_hook(stop_if_left):
            return job(show)
