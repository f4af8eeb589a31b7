"""Report the tokens of a batch as they are written."""

from collections.abc import Callable, Sequence

from torch import Tensor
from transformers.generation.streamers import BaseStreamer

# Takes each row's new tokens so far, by its place in the batch.
Watch = Callable[[dict[int, list[int]]], None]


class Streamer(BaseStreamer):
    """Follows one batch through several `generate` calls, each on the rows named in `live`."""

    def __init__(self, rows: int, ends: Sequence[int], watch: Watch) -> None:
        self.live: Sequence[int] = range(rows)
        self._open: dict[int, list[int]] = {row: [] for row in self.live}
        self._ends, self._watch = ends, watch
        self._past_prompt = False

    def put(self, value: Tensor) -> None:
        if not self._past_prompt:
            self._past_prompt = True
            return
        for row, tokens in zip(self.live, value.reshape(len(self.live), -1).tolist(), strict=True):
            for token in tokens:
                if token in self._ends:
                    self._open.pop(row, None)
                elif row in self._open:
                    self._open[row].append(token)
        self._watch(self._open)

    def end(self) -> None:
        self._past_prompt = False
