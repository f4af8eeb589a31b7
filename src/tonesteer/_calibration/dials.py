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
from tonesteer._extraction import ContrastiveExtractor
from tonesteer._measures.baseline import check_heard
from tonesteer._measures.checks import split_words
from tonesteer._pairs import builtin_poles, load_pairs
from tonesteer._residual import find_blocks, unwrap
from tonesteer._residual.identity import identify, is_model
from tonesteer._vector import SteeringVector

logger = logging.getLogger(__name__)

RECIPES: dict[str, Any] = tomllib.loads(Path(__file__).with_name("dials.toml").read_text("utf-8"))


def shortness(texts: Sequence[str]) -> list[float]:
    """The judge of brevity, which needs no model."""
    return [-float(len(split_words(text))) for text in texts]


def make_dial(model: nn.Module, tokenizer: PreTrainedTokenizerBase, name: str) -> SteeringVector:
    """A built-in dial, from its sentences."""
    recipe = RECIPES[name]
    positive, negative = recipe["instructions"]

    def against(opposite: str) -> SteeringVector:
        pairs = pairs_from_instructions(model, tokenizer, positive, opposite)
        return ContrastiveExtractor(model, tokenizer, "all").extract(*pairs, poles=recipe["poles"])

    vec = against(negative)
    if "foil" in recipe:
        up, down = (v.select(v.layers).offsets(1) for v in (against(recipe["foil"]), vec))
        vec = SteeringVector(up, negative=down, poles=vec.poles, provenance=vec.provenance)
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
