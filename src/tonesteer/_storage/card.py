"""The model card, and whether an existing one may be replaced."""

import hashlib
import json
import re

from huggingface_hub import ModelCardData

from tonesteer._storage.record import Record, Settings

_SEAL = "<!-- tonesteer refreshes this card until you edit it. Digest: {} -->\n"

_CARD = """\
---
{header}
---

# Steering vector

A dial for {base}, made with tonesteer. It is added to the model's residual stream as the model
runs, so it changes no weights. At strength 0 the model is as it was.

{facts}

## Use

{lead}

```python
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from tonesteer import SteeringVector, steer

name = {name!r}
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name)
vec = SteeringVector.from_pretrained({source}){select}

prompt = "Can you refund last week's fee?"
if tokenizer.chat_template:
    prompt = [{{"role": "user", "content": prompt}}]
generate = pipeline("text-generation", model=model, tokenizer=tokenizer, device=model.device)
with steer(model, vec, {strength}):
    print(generate(prompt, max_new_tokens=60, return_full_text=False)[0]["generated_text"])
```
{calibration}
## Limits

- A vector fits only the model that it was made for.
- Steering can change what a reply says as well as how, and a large strength gives loops or
  nonsense. Read the replies at the strengths that you mean to use.

"""


def write_card(
    record: Record, repo_id: str | None = None, *, revision: str | None = None, subfolder: str = ""
) -> bytes:
    """The card of a vector in a Hub repository or, with no `repo_id`, in the card's own folder."""
    origin, layers = record.provenance, list(record.directions)
    name = origin.base.name if origin.base else None
    header = ModelCardData(
        library_name="tonesteer",
        base_model=name,
        base_model_relation="adapter" if name else None,
        tags=["tonesteer", "steering-vector", "activation-steering"],
    )
    lead = "With tonesteer installed, run this" + ("" if repo_id else " in this folder")
    options = {"revision": revision, "subfolder": subfolder}
    source = [repr(repo_id or "."), *(f"{k}={v!r}" for k, v in options.items() if v)]
    settings = record.settings or Settings(1.0, "all")
    positions = "" if settings.positions == "all" else f", positions={settings.positions!r}"
    evidence = json.dumps(origin.calibration, indent=2, sort_keys=True)
    text = _CARD.format(
        header=header.to_yaml(line_break="\n"),
        base=_code(name) if name else "a causal language model",
        facts="\n".join(f"- {label}: {fact}" for label, fact in _facts(record).items() if fact),
        lead=lead + ("." if name else ", with `name` set to the model's Hub id or folder."),
        name=name or "BASE_MODEL",
        source=", ".join(source),
        select=f".select({layers[len(layers) // 2]})" if origin.candidates else "",
        strength=f"{settings.alpha!r}{positions}",
        calibration=f"\n## Calibration\n\n```json\n{evidence}\n```\n" if origin.calibration else "",
    )
    return _sealed(text).encode()


def is_unedited(card: bytes) -> bool:
    """Whether a card is as tonesteer wrote it, apart from what Git or an editor does on saving."""
    text = card.decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip()
    return not text or _sealed(text.rpartition("\n")[0] + "\n") == text + "\n"


def _sealed(text: str) -> str:
    return text + _SEAL.format(hashlib.sha256(text.encode()).hexdigest()[:16])


def _facts(record: Record) -> dict[str, object]:
    origin, poles, settings = record.provenance, record.poles, record.settings
    layers = "Candidate layers, to choose among" if origin.candidates else "Layers, counted from 0"
    return {
        "Positive strengths": poles and _code(poles[0]),
        "Negative strengths": poles and _code(poles[1]),
        layers: ", ".join(map(str, record.directions)),
        "Width": len(next(iter(record.directions.values()))),
        "Model type": origin.base and _code(origin.base.model_type),
        "Pooling": origin.pooling and _code(origin.pooling),
        "Examples": origin.counts and "{:,} positive and {:,} negative".format(*origin.counts),
        "Saved strength": settings and f"{settings.alpha:g}",
    }


def _code(text: str) -> str:
    """A Markdown code span, in which no link, tag or formula takes effect."""
    line = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    ticks = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"`{line}`" if ticks == "`" else f"{ticks} {line} {ticks}"
