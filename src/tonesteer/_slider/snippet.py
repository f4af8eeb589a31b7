"""The program that does what the page shows. Every value in it is written with `repr`."""

from collections.abc import Sequence

from transformers import PreTrainedModel

from tonesteer._defaults import DIALS
from tonesteer._slider.files import file_name
from tonesteer._vector import SteeringVector, find_builtin

PROGRAM = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

from tonesteer import SteeringVector, {function}

name = {name!r}
model = AutoModelForCausalLM.from_pretrained(name, dtype={dtype!r})
tokenizer = AutoTokenizer.from_pretrained(name)
{loading}

message = {message!r}
{call}
print(reply.text)
"""


def snippets(
    model: PreTrainedModel,
    vec: SteeringVector,
    message: str,
    facts: Sequence[str],
    alphas: Sequence[float],
    *,
    max_new_tokens: int,
    strict: bool,
) -> list[str]:
    """A whole program for each strength."""
    if name := next((name for name in DIALS if find_builtin(name, model) == vec), None):
        loading = f"dial = SteeringVector.builtin({name!r}, model)"
    else:
        loading = f"dial = SteeringVector.load({file_name(vec)!r})  # From Download."
    more = "" if strict else ", strict=False"

    def call(alpha: float) -> str:
        if facts:
            listed = "".join(f"    {fact!r},\n" for fact in facts)
            arguments = f"message, {alpha!r}, facts{more}"
            return f"facts = [\n{listed}]\nreply = respond(model, tokenizer, dial, {arguments})"
        arguments = f"[message], [{alpha!r}], max_new_tokens={max_new_tokens}{more}"
        return f"[reply] = sweep(model, tokenizer, dial, {arguments})"

    fields = {
        "function": "respond" if facts else "sweep",
        "name": model.name_or_path,
        "dtype": str(model.dtype).removeprefix("torch."),
        "loading": loading,
        "message": message,
    }
    return [PROGRAM.format(call=call(alpha), **fields) for alpha in alphas]
