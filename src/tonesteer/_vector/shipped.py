"""Where the ready-made dials are: `dials/NAME/OWNER--MODEL.safetensors`."""

from pathlib import Path

from tonesteer._defaults import DIALS

FOLDER = Path(__file__).with_name("dials")


def shipped_path(name: str, model: str) -> Path:
    """The file that this dial has, or would have, for the model with this Hub id."""
    return FOLDER / name / f"{model.replace('/', '--')}.safetensors"


def shipped_files(name: str) -> dict[str, Path]:
    """This dial's files, by the Hub id of their model."""
    if name not in DIALS:
        raise ValueError(f"There is no built-in dial {name!r}. Choose from {', '.join(DIALS)}.")
    return {p.stem.replace("--", "/"): p for p in sorted((FOLDER / name).glob("*.safetensors"))}
