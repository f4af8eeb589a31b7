"""Commands that write replies."""

from typing import Annotated

from typer import Argument

from tonesteer._cli import options
from tonesteer._display import printable

ALPHAS = "-1,-0.5,0,0.5,1"


def compare(
    prompt: Annotated[str, Argument(help="A user's message.")],
    vector: options.Vector = "tone",
    alphas: options.Alphas = ALPHAS,
    max_new_tokens: options.MaxNewTokens = 64,
    model: options.VectorModel = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    strict: options.Strict = True,
    as_json: options.AsJson = False,
) -> None:
    """Answer one prompt at several strengths, from blunt to diplomatic."""
    from tonesteer._pairs import check_prompts

    strengths = options.numbers(alphas or ALPHAS, float, "--alphas")
    check_prompts([prompt])

    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from tonesteer import sweep

    lm, tokenizer, vec = options.load_dial(vector, model, device, dtype)
    replies = sweep(
        lm, tokenizer, vec, [prompt], strengths, strict=strict, max_new_tokens=max_new_tokens
    )
    if as_json:
        fields = ("prompt", "alpha", "text", "finished")
        options.print_json([{key: getattr(reply, key) for key in fields} for reply in replies])
        return

    positive, negative = vec.poles or ("", "")
    ends = {min(*strengths, 0): negative, max(*strengths, 0): positive, 0: "unsteered"}
    table = Table.grid(padding=(1, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for reply in replies:
        label = f"{reply.alpha:+.2f} {ends.get(reply.alpha, '')}"
        text = reply.text.strip() + ("" if reply.finished else " [...]")
        table.add_row(Text(printable(label)), Text(printable(text)))
    Console().print(table)
