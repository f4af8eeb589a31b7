"""`SteeredModel`: a module that stands in for a model, and steers only its own calls."""

import os
import sys
from typing import Any, NoReturn, Self, cast

import torch
from torch import nn
from transformers import AutoModelForCausalLM

from tonesteer._residual import SAFELY, Blocks
from tonesteer._steering.continuous import REFUSAL
from tonesteer._steering.hooks import applied
from tonesteer._steering.steering import Alpha, Positions, ReplyStart, Steering, check_alpha
from tonesteer._vector import Settings, SteeringVector, fetch, push, save_folder


class SteeredModel(nn.Module):
    """A model with a dial. The wrapped model is left as it is, so threads can share it.

    The arguments are those of `steer`. Any other attribute is the wrapped model's.

    Attributes:
        model: The wrapped model.
        vector: The direction.
        alpha: The strength of calls that give none. It can be set.
    """

    model: Any
    vector: SteeringVector
    alpha: Alpha
    _options: dict[str, Any]

    def __init__(
        self,
        model: nn.Module,
        vec: SteeringVector,
        alpha: Alpha = 1.0,
        *,
        positions: Positions = "all",
        strict: bool = True,
        blocks: Blocks = None,
    ) -> None:
        super().__init__()
        options: dict[str, Any] = {"positions": positions, "strict": strict, "blocks": blocks}
        alpha = Steering(model, vec, alpha, **options).alpha
        vars(self).update(vector=vec, alpha=alpha, _options=options, training=model.training)
        self.add_module("model", model)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self, *args: Any, alpha: Alpha | None = None, reply_start: ReplyStart = None, **kwargs: Any
    ) -> Any:
        """The model's forward pass. `alpha` replaces `self.alpha` for this call."""
        with applied(self._steering(alpha, reply_start), private=True):
            return self.model(*args, **kwargs)

    def generate(
        self, *args: Any, alpha: Alpha | None = None, reply_start: ReplyStart = None, **kwargs: Any
    ) -> Any:
        """The model's `generate`. `alpha` replaces `self.alpha` for this call."""
        with applied(self._steering(alpha, reply_start), private=True):
            return self.model.generate(*args, **kwargs)

    def generate_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused, since it runs on a thread that this wrapper's steering does not reach."""
        raise RuntimeError(REFUSAL)

    init_continuous_batching = continuous_batching_context_manager = generate_batch

    def can_generate(self) -> bool:
        """Whether the wrapped model can. A pipeline asks this just before it checks our class."""
        # It would log an error for any wrapper that is not in this list.
        pipelines = sys.modules.get("transformers.pipelines.base")
        known = getattr(pipelines, "SUPPORTED_PEFT_TASKS", {}).get("text-generation", [])
        if type(self).__name__ not in known:
            known.append(type(self).__name__)
        return bool(self.model.can_generate())

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Save the vector, its strength and a model card, but not the model's weights."""
        save_folder(self.vector, folder, settings=self._settings())

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Upload what `save_pretrained` saves. Options are as for `SteeringVector.push_to_hub`."""
        return push(self.vector, repo_id, settings=self._settings(), **options)

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        model: nn.Module | None = None,
        alpha: Alpha | None = None,
        strict: bool = True,
        blocks: Blocks = None,
        revision: str | None = None,
        token: str | bool | None = None,
        subfolder: str | None = None,
        **model_options: Any,
    ) -> Self:
        """Load a vector from a file, a folder or the Hub, with the base model that it names.

        Args:
            model: A model to use instead of loading one.
            alpha: Replaces the saved strength, which is 1 for a plain vector.
            revision: The vector's revision; `subfolder` is the vector's too.
            **model_options: Passed on to load the base model, such as `dtype` or `device_map`.
        """
        if model is not None and model_options:
            raise TypeError(f"With model=, nothing is loaded: remove {', '.join(model_options)}.")
        vec, saved = fetch(name, revision=revision, token=token, subfolder=subfolder)
        if model is None:
            base = vec.provenance.base
            if base is None or base.name is None:
                raise ValueError(f"{name} names no model on the Hub. Load one and pass model=.")
            # A stranger's file chose this model, so it gets to run no code and no pickle.
            safe = SAFELY | {"token": token}
            model = AutoModelForCausalLM.from_pretrained(base.name, **safe | model_options)
        saved = saved or Settings(1.0, "all")
        return cls(
            model,
            vec,
            saved.alpha if alpha is None else alpha,
            positions=cast(Positions, saved.positions),
            strict=strict,
            blocks=blocks,
        )

    def extra_repr(self) -> str:
        return f"{self.vector!r}, alpha={self.alpha}, positions={self._options['positions']!r}"

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            # Copying and pickling look for special methods, and those must be our own.
            if name == "model" or name.startswith("__"):
                raise
            return getattr(self.model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "alpha":
            value = check_alpha(value)
        ours = name == "model" or name in vars(self) or hasattr(type(self), name)
        if not ours and hasattr(self.model, name):
            # The wrapped model is the one that reads `generation_config` and the like.
            setattr(self.model, name, value)
        else:
            super().__setattr__(name, value)

    def _steering(self, alpha: Alpha | None, reply_start: ReplyStart) -> Steering:
        alpha = self.alpha if alpha is None else alpha
        return Steering(self.model, self.vector, alpha, reply_start=reply_start, **self._options)

    def _settings(self) -> Settings:
        if not isinstance(self.alpha, float):
            raise ValueError("Only one strength can be saved, not one a row. Set .alpha first.")
        return Settings(self.alpha, self._options["positions"])
