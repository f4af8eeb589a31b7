"""Make a built-in dial for any model, and keep it for the next time."""

import hashlib
import logging
import tomllib
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from huggingface_hub import cached_assets_path
from torch import nn
from transformers import PreTrainedTokenizerBase

from tonesteer._calibration.calibrate import calibrate
from tonesteer._calibration.instructions import pairs_from_instructions
from tonesteer._calibration.tone import tone_directions
from tonesteer._extraction import ContrastiveExtractor
from tonesteer._measures import check_heard, split_words
from tonesteer._pairs import builtin_poles, load_pairs
from tonesteer._residual import find_blocks, identify, is_model, unwrap
from tonesteer._vector import SteeringVector

logger = logging.getLogger(__name__)

RECIPES: dict[str, Any] = tomllib.loads(Path(__file__).with_name("dials.toml").read_text("utf-8"))


def shortness(texts: Sequence[str]) -> list[float]:
    """The judge of brevity, which needs no model."""
    return [-float(len(split_words(text))) for text in texts]


def make_dial(model: nn.Module, tokenizer: PreTrainedTokenizerBase, name: str) -> SteeringVector:
    """A built-in dial, from its recipe."""
    recipe = RECIPES[name]
    if name == "tone":
        vec = tone_directions(model, tokenizer, recipe["instructions"])
        return calibrate(model, tokenizer, vec, max_new_tokens=48)
    pairs = pairs_from_instructions(model, tokenizer, *recipe["instructions"])
    vec = ContrastiveExtractor(model, tokenizer, "all").extract(*pairs, poles=recipe["poles"])
    if recipe.get("judge") == "length":
        # Cut off early, a long reply and a longer one would look alike.
        return calibrate(model, tokenizer, vec, judge=shortness, max_new_tokens=64)
    return calibrate(model, tokenizer, vec)


def own_dial(model: nn.Module, tokenizer: PreTrainedTokenizerBase, name: str) -> SteeringVector:
    """A built-in dial for a model that none is shipped for: from the cache, or made now."""
    try:
        check_heard(tokenizer, "Hello.", RECIPES[name]["instructions"], "use --vector")
    except ValueError:
        if builtin_poles(name) is None:
            raise
        # A model that takes no instructions gets the paper's recipe, which takes seconds.
        extractor = ContrastiveExtractor(model, tokenizer)
        return extractor.extract(*load_pairs(name), poles=builtin_poles(name))

    folder = cached_assets_path("tonesteer", version("tonesteer"), name)
    core, blocks = unwrap(model), find_blocks(model)
    for path in sorted(folder.glob("*.safetensors")):
        vec = SteeringVector.load(path)
        if vec.provenance.base and is_model(vec.provenance.base, core, blocks):
            return vec
    logger.warning("Making a %s dial for this model. That takes minutes, once.", name)
    vec = make_dial(model, tokenizer, name)
    base = identify(core, blocks)
    key = hashlib.sha256(repr((base, base.sample)).encode()).hexdigest()[:16]
    vec.save(folder / f"{key}.safetensors")
    return vec
