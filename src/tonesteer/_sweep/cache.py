"""A cache with room for the reply. The usual one copies all of itself at every token."""

from typing import Any

from torch import Tensor
from transformers.cache_utils import DynamicLayer


class RoomyLayer(DynamicLayer):
    """One block's keys and values, as growing views of buffers (batch, heads, length, size).

    Unlike in a static cache, attention sees only the part in use.
    """

    keys: Tensor
    values: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._length = length
        self._buffers: list[Tensor] = []

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        start, new = self.get_seq_length(), (key_states, value_states)
        if not self._buffers:
            self.lazy_initialization(*new)
            self._buffers = [s.new_empty(*s.shape[:2], self._length, s.size(3)) for s in new]
        for buffer, states in zip(self._buffers, new, strict=True):
            buffer[:, :, start : start + states.size(2)] = states
        return self._show(start + key_states.size(2))

    def batch_select_indices(self, indices: Tensor) -> None:
        used = self.get_seq_length()
        self._buffers = [buffer[indices] for buffer in self._buffers]
        self._show(used)

    def _show(self, used: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (buffer[:, :, :used] for buffer in self._buffers)
        return self.keys, self.values
