"""Read the examples once, at every layer, and measure their geometry."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._extraction import (
    POOLINGS,
    Encoded,
    Layers,
    Pooling,
    Reader,
    check_finite,
    check_poolable,
    check_pooling,
    pool,
    resolve_layers,
)
from tonesteer._measures.diagnosis.findings import Diagnosis, PoolingResult
from tonesteer._measures.diagnosis.geometry import (
    Contrast,
    Points,
    cosine,
    direction,
    number_groups,
)
from tonesteer._measures.diagnosis.norms import TokenNorms, mean_length, predicted_artefact
from tonesteer._pairs import Example, load_pairs
from tonesteer._residual import Blocks

# Every example is kept at every layer. More than this would cost memory and change no verdict.
MOST_EXAMPLES = 1000
FEWEST_EXAMPLES = 5
_LABELS = ("positive", "negative")
_UNRELATED = "unrelated "


def diagnose(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    positive: Iterable[Example],
    negative: Iterable[Example],
    *,
    layer: int | None = None,
    layers: Layers = "all",
    pooling: Pooling = "mean_no_sink",
    unrelated: tuple[Iterable[Example], Iterable[Example]] | None = None,
    seed: int = 0,
    blocks: Blocks = None,
) -> Diagnosis:
    """Test whether two classes of examples define a real direction. Nothing is generated.

    Args:
        positive: Examples, as for `ContrastiveExtractor.extract`. Where both classes have one
            size, the i-th of each form a pair. Of more than 1,000, a seeded sample is read.
        layer: The layer to examine. The default is the middle block.
        layers: The layers at which to measure accuracy as well.
        pooling: The pooling behind the headline. The built-in ones are always compared.
        unrelated: Two classes that differ in something else. The default is the built-in
            "detail", or "tone" where the examples are "detail" itself.
        seed: For the folds, the sample and the resampling.
    """
    name = check_pooling(pooling)
    reader = Reader(model, tokenizer, layers, blocks=blocks)
    if len(chosen := resolve_layers(reader.stream, layer)) > 1:
        raise ValueError(f"layer must be one index, not {layer!r}. For more, use layers=.")
    [layer] = chosen
    reader.layers = sorted({*reader.layers, layer})
    given = reader.encode(positive, negative)
    classes = _sample(*given, seed)
    contrast = _contrast(classes[0], classes[1], seed)
    control = _sample(*_unrelated(reader, unrelated, given), seed)
    items = [item for group in (*classes, *control) for item in group]
    check_poolable(items)

    poolings: dict[str, Pooling] = {**POOLINGS, name: pooling}
    pooled: defaultdict[tuple[int, str, str], dict[int, Points]] = defaultdict(dict)
    norms = TokenNorms()

    def visit(at: int, batch: Sequence[Encoded], states: Tensor, mask: Tensor) -> None:
        for key in poolings if at == layer else [name]:
            points = pool(poolings[key], states, mask, [len(item.ids) for item in batch])
            check_finite(points, batch, at)
            for item, point in zip(batch, points.float().cpu().numpy(), strict=True):
                pooled[at, key, item.label][item.index] = point
        if at == layer and (ours := [i for i, item in enumerate(batch) if item.label in _LABELS]):
            norms.add([batch[i] for i in ours], states[ours])

    reader.read(items, visit)

    def points(key: str, at: int = layer, of: Sequence[list[Encoded]] = classes) -> list[Points]:
        return [np.stack([pooled[at, key, i.label][i.index] for i in group]) for group in of]

    directions = {key: direction(*points(key)) for key in poolings}
    lengths = [np.array([[i.stop - i.start] for i in group], np.float32) for group in classes]
    low, middle, high = np.percentile(contrast.half_cosines(*points(name)), [2.5, 50, 97.5])
    profile = norms.profile()
    return Diagnosis(
        layer=layer,
        pooling=name,
        counts=(len(classes[0]), len(classes[1])),
        given=(len(given[0]), len(given[1])),
        seed=seed,
        p_value=contrast.p_value(*points(name)),
        poolings={
            key: PoolingResult(
                accuracy=contrast.accuracy(*points(key)),
                unrelated_cosine=cosine(gap, direction(*points(key, of=control))),
                norm=float(np.linalg.norm(gap)),
            )
            for key, gap in directions.items()
        },
        accuracy_by_layer={at: contrast.accuracy(*points(name, at)) for at in reader.layers},
        stability=float(middle),
        stability_interval=(float(low), float(high)),
        norm_profile=profile,
        median_norm=norms.median(),
        sinks=norms.sinks(tokenizer),
        length_ratio=mean_length(classes[0]) / mean_length(classes[1]),
        length_accuracy=contrast.accuracy(*lengths),
        predicted_artefact=predicted_artefact(profile[0], *classes),
        measured_artefact=float(np.linalg.norm(directions["mean"] - directions["mean_no_sink"])),
    )


def _sample(positive: list[Encoded], negative: list[Encoded], seed: int) -> list[list[Encoded]]:
    """Shuffle and cut both classes. One seed gives classes of one size one order, so pairs hold."""
    return [
        [items[i] for i in np.random.default_rng(seed).permutation(len(items))[:MOST_EXAMPLES]]
        for items in (positive, negative)
    ]


def _contrast(positive: list[Encoded], negative: list[Encoded], seed: int) -> Contrast:
    # A repeated example shares its group, or it would be tested on itself.
    ours, theirs = ([item.ids.tobytes() for item in items] for items in (positive, negative))
    if [item.index for item in positive] == [item.index for item in negative]:
        groups = [number_groups(list(zip(ours, theirs, strict=True)))] * 2
    else:
        groups = [number_groups(ours), number_groups(theirs)]
    if (fewest := min(int(numbers.max()) + 1 for numbers in groups)) < FEWEST_EXAMPLES:
        raise ValueError(
            f"Holding examples out takes at least {FEWEST_EXAMPLES} different ones in each class, "
            f"but one class has {fewest}. Add examples; 20 or more give a firm verdict."
        )
    return Contrast(groups[0], groups[1], seed)


def _unrelated(
    reader: Reader,
    given: tuple[Iterable[Example], Iterable[Example]] | None,
    classes: Sequence[list[Encoded]],
) -> tuple[list[Encoded], list[Encoded]]:
    if given is not None:
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise TypeError(
                'unrelated must be two lists of examples, as from load_pairs("detail").'
            )
        return reader.encode(*given, prefix=_UNRELATED)
    control = reader.encode(*load_pairs("detail"), prefix=_UNRELATED)
    ours = {item.ids.tobytes() for items in classes for item in items}
    if any(item.ids.tobytes() in ours for item in control[0]):
        return reader.encode(*load_pairs("tone"), prefix=_UNRELATED)
    return control
