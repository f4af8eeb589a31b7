"""The checks on what `evaluate` and the rooms below it are given: a model, a judge and prompts."""

import json
from collections.abc import Iterable
from reprlib import repr as brief

from torch import nn

from tonesteer._measures.judges import EntailmentJudge, Judge
from tonesteer._measures.scoring import check_scorer
from tonesteer._pairs import check_prompts
from tonesteer._residual import Blocks, Stream
from tonesteer._steering import SteeredModel, active
from tonesteer._sweep import Prompt, as_conversation
from tonesteer._vector import SteeringVector


def prompt_key(prompt: Prompt) -> str:
    """The same text for the same prompt, however it is written."""
    return json.dumps([dict(m) for m in as_conversation(prompt)], sort_keys=True, default=str)


def distinct_prompts(prompts: Iterable[Prompt]) -> dict[str, Prompt]:
    """The checked prompts, each once, by a key that ignores how it is written."""
    return {prompt_key(prompt): prompt for prompt in check_prompts(prompts)}


def check_subject(model: nn.Module, vec: SteeringVector, blocks: Blocks) -> None:
    """Refuse anything but a vector and a model that nothing else is steering."""
    if not isinstance(vec, SteeringVector):
        raise TypeError(f"Expected a SteeringVector, but got {brief(vec)}.")
    if active(Stream(model, blocks)) or any(isinstance(m, SteeredModel) for m in model.modules()):
        raise ValueError(
            "This model is already steered, so it has no unsteered replies to compare with. "
            "Pass the plain model, outside any `steer` block."
        )


def choose_judge(judge: Judge | None, vec: SteeringVector, **settings: str) -> Judge:
    """The user's judge, or else the default one for the vector's poles."""
    if judge is not None:
        check_scorer(judge, "judge")
        return judge
    if vec.poles is None:
        raise ValueError(
            "This vector has no poles, so nothing says what to judge. Name its ends when you "
            'extract it, as in poles=("formal", "casual"), or pass '
            'judge=EntailmentJudge(("formal", "casual")) or a function from texts to scores.'
        )
    return EntailmentJudge(vec.poles, **settings)
