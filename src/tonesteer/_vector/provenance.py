"""What stays true of a vector's provenance when it is copied, negated or added."""

import json
from dataclasses import replace

from tonesteer._residual import same_base
from tonesteer._storage import Provenance

_OTHER_END = {"positive": "negative", "negative": "positive"}


def copied(provenance: Provenance) -> Provenance:
    """One that shares nothing changeable with this one, and has the types that a file gives."""
    if not isinstance(provenance, Provenance):
        raise TypeError(f"provenance must be a Provenance, not a {type(provenance).__name__}.")
    if provenance.calibration is None:
        return provenance
    try:
        calibration = json.loads(json.dumps(provenance.calibration, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"A calibration must hold only finite JSON values: {error}.") from None
    return replace(provenance, calibration=calibration)


def negated(provenance: Provenance) -> Provenance:
    counts, evidence = provenance.counts, provenance.calibration
    return replace(
        provenance,
        counts=counts and (counts[1], counts[0]),
        calibration=evidence and {_OTHER_END.get(key, key): v for key, v in evidence.items()},
    )


def summed(first: Provenance, second: Provenance) -> Provenance:
    a, b = first.base, second.base
    if a and b and a != b and not (same := same_base(a, b)):
        fault = "different models" if same is False else "models that cannot be shown to be one"
        raise ValueError(
            f"Cannot add vectors made for {fault}: {a} and {b}. Extract both from one model."
        )
    if first.candidates != second.candidates:
        raise ValueError(
            'Cannot add candidates from layers="all" to chosen layers. '
            "Choose with vec.select(LAYER) first."
        )
    return Provenance(
        # Of two descriptions of one model, the one with a Hub id says more.
        base=b if a is None or (b and b.name and not a.name) else a,
        pooling=first.pooling if first.pooling == second.pooling else None,
        candidates=first.candidates,
    )
