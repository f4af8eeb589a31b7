"""Find a model's decoder blocks by its structure."""

from collections.abc import Sequence
from typing import Any, TypeAlias, cast
from weakref import WeakKeyDictionary

from torch import nn
from transformers import PreTrainedModel

Blocks: TypeAlias = str | nn.ModuleList | None

# Paths, not modules: the cache must not keep a model alive or outlast a replaced block.
_paths: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()


def unwrap(model: nn.Module) -> PreTrainedModel:
    """The transformers model inside PEFT, `torch.compile` or `SteeredModel`."""
    if isinstance(model, PreTrainedModel):
        return model
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise TypeError(
        f"Expected a transformers model, but got {type(model).__name__}. "
        "Load one with AutoModelForCausalLM.from_pretrained; for a pipeline, pass its .model."
    )


def find_blocks(model: nn.Module, blocks: Blocks = None) -> Sequence[nn.Module]:
    """The text decoder's blocks, or those that `blocks` names."""
    module: Any = unwrap(model)
    for name in find_path(module, blocks).split("."):
        module = module._modules[name]
    return cast(Sequence[nn.Module], module)


def find_path(model: PreTrainedModel, blocks: Blocks = None) -> str:
    """Where the list of blocks is, as a dotted name."""
    if blocks is None:
        return _paths.get(model) or _paths.setdefault(model, _discover(model))
    lists = _lists(model)
    for path, found in lists.items():
        if found is blocks or path == blocks:
            return path
    raise ValueError(
        f"blocks= must be one of this model's lists of modules, or its dotted name: "
        f"{', '.join(map(repr, _outermost(lists)))}."
    )


def _discover(model: PreTrainedModel) -> str:
    name = type(model).__name__
    if model.config.is_encoder_decoder:
        raise ValueError(
            f"{name} is an encoder-decoder model, and tonesteer steers causal language models. "
            "Use one that AutoModelForCausalLM loads."
        )
    lists = _outermost(_lists(model))
    # A block has parts and weights; lists of projections or of rotary tables are not blocks.
    stacks = [
        path
        for path, modules in lists.items()
        if list(modules[0].children()) and next(modules.parameters(), None) is not None
    ]
    if len(stacks) > 1:
        depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
        stacks = _nearest_to_text(model, [path for path in stacks if len(lists[path]) == depth])
    if len(stacks) == 1:
        return stacks[0]
    # With one list for each part of a block (XLM), the closing norm's output is the stream.
    if stacks and isinstance(lists[last := list(lists)[-1]][0], nn.LayerNorm):
        return last
    raise ValueError(
        f"{name} has no single stack of decoder blocks. "
        f"Choose one with blocks=, from {', '.join(map(repr, lists)) or 'its lists of modules'}."
    )


def _lists(model: nn.Module) -> dict[str, nn.ModuleList]:
    return {p: m for p, m in model.named_modules() if isinstance(m, nn.ModuleList) and len(m)}


def _outermost(lists: dict[str, nn.ModuleList]) -> dict[str, nn.ModuleList]:
    return {p: m for p, m in lists.items() if not any(p.startswith(f"{o}.") for o in lists)}


def _nearest_to_text(model: PreTrainedModel, paths: list[str]) -> list[str]:
    """The paths closest to the token embeddings, which rules out vision and audio towers."""
    if not paths:
        return []
    embeddings = model.get_input_embeddings()
    home = next(path for path, module in model.named_modules() if module is embeddings)

    def distance(path: str) -> tuple[int, int]:
        parts = path.split(".")
        shared = sum(home.startswith(".".join(parts[:i]) + ".") for i in range(1, len(parts)))
        return -shared, len(parts)

    best = min(map(distance, paths))
    return [path for path in paths if distance(path) == best]
