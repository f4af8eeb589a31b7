"""The dials travel in the config that vLLM sends to each of its processes."""

from typing import Any

from tonesteer._vllm.dials import Dials

KEY = "tonesteer"


class Parcel(dict[str, list[int]]):
    """An entry of `additional_config`, which holds the dials' layers and carries the dials.

    vLLM hashes the layers into the key of its compile cache, so a graph that was compiled with
    other hooks, or with none, is never loaded.
    """

    def __init__(self, dials: Dials) -> None:
        super().__init__(dials.layers)
        self.dials = dials

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.dials,)


def _arrive(dials: Dials) -> Parcel:
    # The receiving process may lack the variable, and a new engine loads plugins only once its
    # constructor, which is among the methods to wrap, is under way.
    from tonesteer._vllm.engine import install

    install()
    return Parcel(dials)


def dials_of(config: Any) -> Dials | None:
    """An engine's dials, if it was started with any."""
    extra = config.additional_config
    return extra[KEY].dials if isinstance(extra, dict) and KEY in extra else None
