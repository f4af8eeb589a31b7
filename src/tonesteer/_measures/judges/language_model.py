"""A chat model as the judge, run here or behind an endpoint."""

import os
from collections.abc import Iterable
from functools import cached_property
from reprlib import repr as brief
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tonesteer._display import progress
from tonesteer._measures.entailment import batches, load_model
from tonesteer._measures.judges.base import BaseJudge, require_poles
from tonesteer._measures.judges.endpoint import Endpoint
from tonesteer._residual import context_length

RATINGS = ("1", "2", "3", "4", "5")
QUESTION = (
    'Text: "{text}"\n\nRate the text from 1 (very {negative}) to 5 (very {positive}). '
    "Answer with one digit."
)
ANSWER_START = "Rating: "
# With less probability than this on the ratings, the model was about to say something else.
MIN_RATING_MASS = 0.1


class LanguageModelJudge(BaseJudge):
    """Asks a chat model for a rating from 1 (the negative pole) to 5, one text at a time.

    A local model's score is its expected rating, read from the next token's probabilities.
    An endpoint's score is the rating that it writes.

    Args:
        poles: The names of the two ends, positive first.
        model: A Hub id or folder, loaded on first use; or the endpoint's name for its model.
        endpoint: The base URL of an OpenAI-compatible API, such as "http://localhost:8000/v1".
            The texts are sent there. Without it, they stay on this machine.
        api_key: The endpoint's key. None is ever read from the environment.
        timeout: The seconds to wait for the endpoint.
    """

    def __init__(
        self,
        poles: Iterable[str],
        model: str | os.PathLike[str],
        *,
        endpoint: str | None = None,
        api_key: str | None = None,
        timeout: float = 60,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise TypeError(f"model must be a name or a folder, not a {type(model).__name__}.")
        if endpoint is None and api_key is not None:
            raise ValueError("api_key was given without endpoint. Pass the API's base URL too.")
        self.poles = require_poles(poles)
        self.model = os.fspath(model)
        self._endpoint = None if endpoint is None else Endpoint(endpoint, api_key, timeout)
        # An endpoint's answers may cost money, so a call that fails halfway keeps those it got.
        self._answered: dict[str, float] = {}

    def __repr__(self) -> str:
        where = f", endpoint={self._endpoint.url!r}" if self._endpoint else ""
        return f"LanguageModelJudge({self.poles}, {self.model!r}{where})"

    def _question(self, text: str) -> list[dict[str, str]]:
        content = QUESTION.format(text=text, positive=self.poles[0], negative=self.poles[1])
        return [{"role": "user", "content": content}]

    def _score(self, texts: list[str]) -> list[float]:
        return self._ask(self._endpoint, texts) if self._endpoint else self._expect(texts)

    def _ask(self, endpoint: Endpoint, texts: list[str]) -> list[float]:
        waiting = [text for text in texts if text not in self._answered]
        with progress("Judging", len(waiting), "text") as bar:
            for text in waiting:
                answer = endpoint.complete(self.model, self._question(text))
                rating = answer.strip().removeprefix(ANSWER_START).strip('*"').removesuffix(".")
                if rating not in RATINGS:
                    raise ValueError(
                        f"{self.model} answered {endpoint.quote(answer)} for {brief(text)}, not a "
                        "rating from 1 to 5. Use a model that follows instructions better."
                    )
                self._answered[text] = float(rating)
                bar.update()
        return [self._answered[text] for text in texts]

    def _expect(self, texts: list[str]) -> list[float]:
        model, tokenizer = self._local
        rows = self._encode(texts)
        digits = tokenizer.convert_tokens_to_ids(list(RATINGS))
        chances = torch.empty(len(rows), len(RATINGS))
        for batch in batches([len(row) for row in rows], "Judging"):
            inputs = tokenizer.pad({"input_ids": [rows[i] for i in batch]}, return_tensors="pt")
            # `generate` knows how each architecture takes positions under left padding.
            output = model.generate(
                **inputs.to(model.device),
                max_new_tokens=1,
                num_beams=1,
                pad_token_id=tokenizer.pad_token_id,
                do_sample=False,
                output_logits=True,
                return_dict_in_generate=True,
            )
            chances[batch] = output.logits[0].float().softmax(dim=1)[:, digits].cpu()
        mass = chances.sum(dim=1)
        if not mass.min() >= MIN_RATING_MASS:
            raise ValueError(
                f"{self.model} would not answer with a rating for {brief(texts[mass.argmin()])}. "
                "Use a chat model that follows instructions and does not reason aloud first."
            )
        return (chances @ torch.tensor([float(rating) for rating in RATINGS]) / mass).tolist()

    def _encode(self, texts: list[str]) -> list[list[int]]:
        model, tokenizer = self._local
        # The text is tokenized apart from the template, so that it cannot end the user's turn.
        slot = "\ue000"
        frame = tokenizer.apply_chat_template(
            self._question(slot), tokenize=False, add_generation_prompt=True
        )
        before, after = tokenizer((frame + ANSWER_START).split(slot), add_special_tokens=False)[
            "input_ids"
        ]
        middles = tokenizer(
            texts, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        rows = [before + middle + after for middle in middles["input_ids"]]
        context = context_length(model)
        for text, row in zip(texts, rows, strict=True):
            if context and len(row) >= context:
                raise ValueError(
                    f"{brief(text)} takes {len(row)} tokens with the question, but {self.model} "
                    f"reads {context}. Use a model with a longer context, or EntailmentJudge."
                )
        return rows

    @cached_property
    def _local(self) -> tuple[Any, Any]:
        tokenizer = AutoTokenizer.from_pretrained(
            self.model, padding_side="left", trust_remote_code=False
        )
        if not tokenizer.chat_template:
            raise ValueError(f"{self.model} has no chat template. Use an instruction-tuned model.")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return load_model(AutoModelForCausalLM, self.model), tokenizer
