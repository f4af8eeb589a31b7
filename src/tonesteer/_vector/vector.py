"""`SteeringVector`: directions in a model's residual stream."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tonesteer._defaults import DEFAULT_MODEL
from tonesteer._pairs import check_poles
from tonesteer._residual import Blocks
from tonesteer._storage import (
    Provenance,
    Record,
    Settings,
    encode,
    encode_gguf,
    locate,
    read_file,
    read_gguf,
    upload,
    write_atomically,
    write_folder,
)
from tonesteer._vector.arithmetic import added, normalized, scaled, unit
from tonesteer._vector.inputs import check_directions, check_layer, check_model, check_strength
from tonesteer._vector.provenance import copied, negated, summed
from tonesteer._vector.shipped import find_shipped, shipped_files

_SURELY_FINITE = 1e38  # float32 ends at 3.4e38


class SteeringVector:
    """What to add to the output of each of some decoder blocks. It cannot be changed.

    Args:
        directions: `{layer: tensor[hidden]}`, what a strength of +1 adds. It is copied.
        poles: The names of the two ends, positive first.
        negative: What a negative strength multiplies instead, at the layers given. These point
            towards the positive pole too, so a strength of -1 subtracts them.
        provenance: Where the vector came from.
    """

    __slots__ = ("_negative", "_peak", "_poles", "_positive", "_provenance")
    __array_ufunc__ = None  # So that `numpy.float32(2) * vec` reaches `__rmul__`.

    def __init__(
        self,
        directions: Mapping[int, Tensor],
        *,
        poles: Iterable[str] | None = None,
        negative: Mapping[int, Tensor] | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        self._provenance = copied(Provenance() if provenance is None else provenance)
        self._poles = check_poles(poles)
        base = self._provenance.base
        self._positive = check_directions(directions, base, "directions")
        others = check_directions({} if negative is None else negative, base, "negative")
        if not self._positive:
            raise ValueError("A vector needs at least one layer, such as {16: tensor}.")
        if strays := sorted(others.keys() - self._positive.keys()):
            raise ValueError(f"negative has layers {strays}, which directions lacks.")
        tensors = [*self._positive.values(), *others.values()]
        if len(widths := sorted({len(tensor) for tensor in tensors})) > 1:
            raise ValueError(f"A vector's tensors must have one width, but these have {widths}.")
        self._negative = self._positive | {
            layer: other
            for layer, other in others.items()
            if not other.equal(self._positive[layer])
        }
        self._peak = max(1.0, *(float(tensor.abs().max()) for tensor in tensors))

    @property
    def layers(self) -> list[int]:
        """The layers that it holds, in order. Layer L is the output of decoder block L."""
        return list(self._positive)

    @property
    def width(self) -> int:
        """The width of the residual stream that it fits."""
        return next(iter(self._positive.values())).shape[0]

    @property
    def poles(self) -> tuple[str, str] | None:
        """The names of the two ends, positive first."""
        return self._poles

    @property
    def provenance(self) -> Provenance:
        """The base model, pooling, example counts and calibration."""
        return copied(self._provenance)

    @property
    def calibrated(self) -> bool:
        """Whether -1 and +1 are ends that `calibrate` found."""
        return self._provenance.calibration is not None

    def offsets(self, alpha: float) -> dict[int, Tensor]:
        """Exactly what is added at this strength: new float32 tensors on the CPU, by layer."""
        if self._provenance.candidates:
            raise ValueError(
                'This vector holds candidates from layers="all", and steering them all at once '
                "gives garbage. Choose with vec.select(LAYER) first."
            )
        alpha = check_strength(alpha)
        end = self._positive if alpha >= 0 else self._negative
        offsets = {layer: direction * alpha for layer, direction in end.items()}
        if abs(alpha) * self._peak > _SURELY_FINITE and not all(
            offset.isfinite().all() for offset in offsets.values()
        ):
            raise ValueError(f"alpha={alpha:g} overflows float32. Useful strengths are near 1.")
        return offsets

    def check(self, model: nn.Module, *, strict: bool = True, blocks: Blocks = None) -> None:
        """Raise ValueError if the model lacks a layer or, if `strict`, is not the base model."""
        check_model(model, blocks, self.layers, self._provenance.base if strict else None)

    def select(self, layers: int | Iterable[int]) -> "SteeringVector":
        """A vector with only these layers. A negative index counts from the base model's end."""
        one = isinstance(layers, str) or not isinstance(layers, Iterable)
        given: Any = [layers] if one or getattr(layers, "ndim", None) == 0 else layers
        chosen = sorted({check_layer(layer, self._provenance.base) for layer in given})
        if not chosen or not set(chosen) <= self._positive.keys():
            raise ValueError(f"Cannot select layers {chosen}: choose among {self.layers}.")
        calibration = self._provenance.calibration if chosen == self.layers else None
        return SteeringVector(
            {layer: self._positive[layer] for layer in chosen},
            negative={layer: self._negative[layer] for layer in chosen},
            poles=self._poles,
            provenance=replace(self._provenance, candidates=False, calibration=calibration),
        )

    def normalized(self) -> "SteeringVector":
        """Unit length at each layer that an end steers, and uncalibrated."""
        positive = normalized(self._positive, self._negative)
        negative = normalized(self._negative, self._positive)
        provenance = replace(self._provenance, calibration=None)
        return SteeringVector(positive, negative=negative, poles=self._poles, provenance=provenance)

    def cosine(self, other: "SteeringVector") -> float:
        """The cosine of two vectors, over the layers that both hold, laid end to end.

        A vector with a tensor for each sign counts as the line from its -1 to its +1.
        For one layer among many, use `select` first.
        """
        self._check_width(other, "compare")
        shared = sorted(self._positive.keys() & other._positive.keys())
        if not shared:
            raise ValueError(
                f"Cannot compare vectors that share no layer: {self.layers} and {other.layers}."
            )
        ours, theirs = (
            torch.cat([vec._positive[layer].double() + vec._negative[layer] for layer in shared])
            for vec in (self, other)
        )
        return float((unit(ours, "this vector") @ unit(theirs, "the other vector")).clamp(-1, 1))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, whole or not at all."""
        write_atomically(path, encode(self._record()))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "SteeringVector":
        """Read a file that `save` wrote."""
        return read_vector(read_file, path, path)[0]

    def to_gguf(self, path: str | os.PathLike[str], alpha: float = 1.0) -> None:
        """Write a control vector with which llama.cpp adds `offsets(alpha)`, whole or not at all.

        Layer 0 is refused, since llama.cpp cannot steer it. This needs the `gguf` extra.
        """
        alpha, base = check_strength(alpha), self._provenance.base
        ends = f", from {self._poles[1]} to {self._poles[0]}" if self._poles else ""
        description = f"Strength {alpha:g} of a dial for {base or 'an unnamed model'}{ends}"
        model_type = base.model_type if base else "unknown"
        write_atomically(path, encode_gguf(self.offsets(alpha), model_type, description))

    @staticmethod
    def from_gguf(path: str | os.PathLike[str]) -> "SteeringVector":
        """Read a control vector of llama.cpp or repeng. It has no poles and names no base model."""
        return read_vector(read_gguf, path, path)[0]

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the vector and a model card into a folder. A card that you edited is kept."""
        write_folder(self._record(), folder)

    @staticmethod
    def from_pretrained(
        name: str | os.PathLike[str],
        *,
        revision: str | None = None,
        token: str | bool | None = None,
        subfolder: str | None = None,
    ) -> "SteeringVector":
        """Load a local file or folder or, where there is none of this name, a Hub repository."""
        path = locate(name, revision=revision, token=token, subfolder=subfolder)
        return read_vector(read_file, path, name)[0]

    @staticmethod
    def builtin(name: str, model: nn.Module | str | None = None) -> "SteeringVector":
        """A shipped, calibrated dial: "tone", "formality", "warmth" or "brevity".

        Args:
            model: A model or its Hub id. The default is HuggingFaceTB/SmolLM2-360M-Instruct.
        """
        if (vec := find_builtin(name, DEFAULT_MODEL if model is None else model)) is None:
            raise ValueError(
                f"The built-in {name} dial ships only for {', '.join(shipped_files(name))}. Make "
                "one for this model with pairs_from_instructions and calibrate."
            )
        return vec

    def push_to_hub(
        self,
        repo_id: str,
        *,
        revision: str | None = None,
        token: str | bool | None = None,
        private: bool | None = None,
        subfolder: str | None = None,
        commit_message: str | None = None,
    ) -> str:
        """Upload the vector and a model card in one commit, and return the address of their page.

        The repository, and the branch `revision`, are made if need be. A card that you edited
        is kept. With `private=True`, a repository that exists and is public is refused.
        """
        return upload(
            self._record(),
            repo_id,
            revision=revision,
            token=token,
            private=private,
            subfolder=subfolder,
            commit_message=commit_message,
        )

    def __add__(self, other: "SteeringVector") -> "SteeringVector":
        if not isinstance(other, SteeringVector):
            return NotImplemented
        self._check_width(other, "add")
        provenance = summed(self._provenance, other._provenance)
        return SteeringVector(
            added(self._positive, other._positive),
            negative=added(self._negative, other._negative),
            poles=self._poles if self._poles == other._poles else None,
            provenance=provenance,
        )

    def __sub__(self, other: "SteeringVector") -> "SteeringVector":
        return self + -other if isinstance(other, SteeringVector) else NotImplemented

    def __neg__(self) -> "SteeringVector":
        return SteeringVector(
            scaled(self._negative, -1),
            negative=scaled(self._positive, -1),
            poles=self._poles and self._poles[::-1],
            provenance=negated(self._provenance),
        )

    def __mul__(self, factor: float) -> "SteeringVector":
        factor = check_strength(factor, "A vector's factor")
        vec = self if factor >= 0 else -self
        return SteeringVector(
            scaled(vec._positive, abs(factor)),
            negative=scaled(vec._negative, abs(factor)),
            poles=vec._poles,
            provenance=replace(vec._provenance, calibration=None),
        )

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SteeringVector):
            return NotImplemented
        return self._labels() == other._labels() and all(
            self._positive[layer].equal(other._positive[layer])
            and self._negative[layer].equal(other._negative[layer])
            for layer in self._positive
        )

    def __hash__(self) -> int:
        return hash((*self._positive, self.width, self._poles))

    def __repr__(self) -> str:
        origin = self._provenance
        fields = {
            "layers": self.layers,
            "width": self.width,
            "poles": self._poles,
            "base": origin.base and str(origin.base),
            "pooling": origin.pooling,
            "candidates": origin.candidates,
            "calibrated": self.calibrated,
        }
        return f"SteeringVector({', '.join(f'{k}={v!r}' for k, v in fields.items() if v)})"

    def _record(self, settings: Settings | None = None) -> Record:
        negative = {k: end for k, end in self._negative.items() if end is not self._positive[k]}
        return Record(self._positive, negative, self._poles, self._provenance, settings)

    def _labels(self) -> tuple[object, ...]:
        return self.layers, self._poles, self._provenance

    def _check_width(self, other: "SteeringVector", verb: str) -> None:
        if not isinstance(other, SteeringVector):
            raise TypeError(f"Cannot {verb} a SteeringVector and a {type(other).__name__}.")
        if self.width != other.width:
            raise ValueError(
                f"Cannot {verb} vectors of widths {self.width} and {other.width}. "
                "Extract both from one model."
            )


def read_vector(
    reader: Callable[[Any], Record], path: str | os.PathLike[str], name: object
) -> tuple[SteeringVector, Settings | None]:
    """The vector in a file, and a wrapper's settings if it has any. Errors speak of `name`."""
    try:
        record = reader(path)
        vec = SteeringVector(
            record.directions,
            poles=record.poles,
            negative=record.negative,
            provenance=record.provenance,
        )
    except ValueError as error:
        raise ValueError(f"Cannot load {name}. {error}") from error.__cause__
    return vec, record.settings


def find_builtin(name: str, model: nn.Module | str) -> SteeringVector | None:
    """The shipped dial of this name for a model or a Hub id, if there is one."""
    path = find_shipped(name, model)
    return SteeringVector.load(path) if path else None
