"""Tensors to and from a GGUF control vector, the format of llama.cpp and repeng."""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from itertools import count
from pathlib import Path
from reprlib import repr as brief
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tonesteer._storage.file import DAMAGED, MAX_BYTES, check_size, first_bytes, what_it_is
from tonesteer._storage.metadata import MAX_DEPTH
from tonesteer._storage.record import Provenance, Record

if TYPE_CHECKING:
    from gguf import GGUFReader

_ARCHITECTURE = "controlvector"
_NAME = re.compile(r"direction\.(0|[1-9][0-9]{0,8})")
# A tensor takes seven reads, and the rest is room for metadata.
_MAX_READS = 16 * MAX_DEPTH
_NOT_A_VECTOR = "It is not a control vector: {}. Is it a whole model, or an adapter?"


class _TooLongError(Exception):
    """A header with more in it than any control vector's."""


def encode_gguf(offsets: Mapping[int, Tensor], model_type: str, description: str) -> bytes:
    """The bytes of a file with which llama.cpp adds these offsets."""
    if 0 in offsets:
        remedy = (
            "Leave it out with vec.select(vec.layers[1:]), or --layers on the command line."
            if len(offsets) > 1
            else "Extract at a later layer, or select one from a vector that has more."
        )
        raise ValueError(f"llama.cpp rejects a control vector with layer 0. {remedy}")
    _check_depth(max(offsets), "This vector")
    # The writer takes only a path, and would leave half a file there on a failure.
    with TemporaryDirectory() as folder:
        draft = Path(folder, "draft.gguf")
        with closing(_gguf().GGUFWriter(draft, _ARCHITECTURE)) as writer:
            writer.add_description(description)
            writer.add_string(f"{_ARCHITECTURE}.model_hint", model_type)
            writer.add_uint32(f"{_ARCHITECTURE}.layer_count", len(offsets))
            for layer, offset in offsets.items():
                writer.add_tensor(f"direction.{layer}", offset.numpy())
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        check_size(draft.stat().st_size, "This vector")
        return draft.read_bytes()


def read_gguf(path: str | os.PathLike[str]) -> Record:
    """The directions in a file. Like llama.cpp, this goes by the tensors and not the metadata."""
    gguf, file = _gguf(), Path(path).expanduser()
    if not (start := first_bytes(file)).startswith(b"GGUF"):
        raise ValueError(what_it_is(start, "GGUF"))
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(_NOT_A_VECTOR.format(f"it is over the limit of {MAX_BYTES >> 20} MiB"))
    reader = _open(file)
    if not reader.tensors:
        raise ValueError(_NOT_A_VECTOR.format("it has no tensors"))

    directions, place = {}, int(reader.data_offset)
    for tensor in reader.tensors:
        if not (name := _NAME.fullmatch(tensor.name)):
            raise ValueError(_NOT_A_VECTOR.format(f"it has the tensor {brief(tensor.name)}"))
        # The reader hands over the raw bytes of a type that NumPy lacks.
        if tensor.data.dtype.kind != "f":
            raise ValueError(
                f"Its {tensor.name} is {tensor.tensor_type.name}. Save it again as float32."
            )
        # Tensors lie end to end. The reader would follow a damaged offset to other numbers.
        if tensor.data_offset != place:
            raise ValueError(DAMAGED)
        place += gguf.GGUFWriter.ggml_pad(tensor.n_bytes, int(reader.alignment))
        # A copy in this machine's byte order, which does not change with the file.
        directions[int(name[1])] = torch.from_numpy(np.array(tensor.data, tensor.data.dtype.type))
    _check_depth(max(directions), "It")
    return Record(directions, {}, None, Provenance())


def _open(file: Path) -> "GGUFReader":
    reads = count()

    # The plain reader takes many seconds over a model's vocabulary. After one damaged length,
    # it reads on past the end of the file until memory runs out.
    class Bounded(_gguf().GGUFReader):  # type: ignore[misc]
        def _get(self, offset: int, dtype: Any, count: int = 1, **options: Any) -> Any:
            if next(reads) > _MAX_READS:
                raise _TooLongError
            if int(offset) + int(count) * np.dtype(dtype).itemsize > len(self.data):
                raise EOFError
            return super()._get(offset, dtype, count, **options)

    try:
        with np.errstate(over="raise"):
            return Bounded(file)
    except _TooLongError:
        raise ValueError(_NOT_A_VECTOR.format("its header is far too long")) from None
    except (EOFError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
        raise ValueError(DAMAGED) from error


def _check_depth(layer: int, name: str) -> None:
    if layer >= MAX_DEPTH:
        raise ValueError(f"{name} has layer {layer:,}, and layers must be below {MAX_DEPTH:,}.")


def _gguf() -> ModuleType:
    try:
        import gguf
    except ImportError as error:
        raise ImportError("GGUF files need the gguf package: pip install gguf") from error
    return gguf
