"""Where the ready-made dials are: `dials/NAME/OWNER--MODEL.safetensors`."""

from pathlib import Path

from torch import nn

from tonesteer._defaults import DIALS
from tonesteer._residual import find_blocks, is_model
from tonesteer._storage import read_file

FOLDER = Path(__file__).with_name("dials")


def means_builtin(name: str) -> bool:
    """Whether a name means a built-in dial. A saved vector of that name here comes first."""
    path = Path(name)
    return name in DIALS and not path.is_file() and not any(path.glob("*.safetensors"))


def find_shipped(name: str, model: nn.Module | str) -> Path | None:
    """The file of this dial for a model or a Hub id, if there is one."""
    for hub_id, path in shipped_files(name).items():
        if isinstance(model, str):
            if model.lower() == hub_id.lower():
                return path
        elif (base := read_file(path).provenance.base) and is_model(
            base, model, find_blocks(model)
        ):
            return path
    return None


def shipped_path(name: str, model: str) -> Path:
    """The file that this dial has, or would have, for the model with this Hub id."""
    return FOLDER / name / f"{model.replace('/', '--')}.safetensors"


def shipped_files(name: str) -> dict[str, Path]:
    """This dial's files, by the Hub id of their model."""
    if name not in DIALS:
        raise ValueError(f"There is no built-in dial {name!r}. Choose from {', '.join(DIALS)}.")
    return {p.stem.replace("--", "/"): p for p in sorted((FOLDER / name).glob("*.safetensors"))}
