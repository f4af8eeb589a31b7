"""A politeness judge independent of tonesteer's own: a ridge probe on a sentence encoder.

It is fitted to the human ratings of the Stanford Politeness Corpus (Danescu-Niculescu-Mizil et
al., 2013; CC BY 4.0), as `data/all/en_train.csv` of github.com/Genius1237/TyDiP has them.
"""

import csv
import hashlib
import os
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from tonesteer._measures.entailment import batches, load_model
from tonesteer._measures.judges.base import BaseJudge

ENCODER = "sentence-transformers/all-mpnet-base-v2"
PENALTY = 3000.0  # on standardised features; chosen by cross-validation on the train split


def read_ratings(path: str | os.PathLike[str]) -> list[tuple[str, float]]:
    """The sentences of one of the corpus's files, each with its rating."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [(row["sentence"], float(row["score"])) for row in csv.DictReader(file)]


class PolitenessProbe(BaseJudge):
    """Predicts the raters' politeness score, in their units, from the encoder's middle layer."""

    def __init__(self, train_csv_path: str | os.PathLike[str]) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(ENCODER)
        self._encoder = load_model(AutoModel, ENCODER)
        del self._encoder.encoder.layer[self._encoder.config.num_hidden_layers // 2 :]
        rows = read_ratings(train_csv_path)
        self._digest = hashlib.sha256(ascii(rows).encode()).hexdigest()[:12]

        features = self.embed([sentence for sentence, _ in rows])
        ratings = torch.tensor([rating for _, rating in rows], dtype=torch.float64)
        scale, centre = torch.std_mean(features, dim=0)
        standard = (features - centre) / scale
        gram = standard.T @ standard + PENALTY * torch.eye(len(scale))
        self._weights = torch.linalg.solve(gram, standard.T @ ratings) / scale
        self._bias = ratings.mean() - centre @ self._weights

    def __repr__(self) -> str:
        return f"PolitenessProbe({ENCODER!r}, penalty={PENALTY}, ratings={self._digest})"

    def embed(self, texts: list[str]) -> Tensor:
        """The mean of each text's token states: (text, hidden)."""
        rows = self._tokenizer(texts, verbose=False)["input_ids"]
        if max(map(len, rows)) > (limit := self._tokenizer.model_max_length):
            raise ValueError(f"The probe reads at most {limit} tokens of a text. Shorten it.")
        features = torch.empty(len(rows), self._encoder.config.hidden_size, dtype=torch.float64)
        for batch in batches([len(row) for row in rows], "Encoding"):
            inputs = self._tokenizer.pad(
                {"input_ids": [rows[i] for i in batch]}, return_tensors="pt"
            )
            mask = inputs["attention_mask"][..., None]
            with torch.no_grad():
                states = self._encoder(**inputs.to(self._encoder.device)).last_hidden_state
            features[batch] = (states.cpu().double() * mask).sum(dim=1) / mask.sum(dim=1)
        return features

    def _score(self, texts: list[str]) -> list[float]:
        return (self.embed(texts) @ self._weights + self._bias).tolist()
