"""How well each judge agrees with human politeness ratings. Writes results/judges.json.

    python -m benchmarks.judges FOLDER [--only NAME ...]
    python -m benchmarks.judges FOLDER --try-template "The speaker sounds very {}."

FOLDER holds en_train.csv and en_test.csv of the Stanford Politeness Corpus (see `probe`).
`--try-template` is for choosing: it reads a sample of the train split, and writes nothing.
"""

import argparse
import json
import random
from pathlib import Path

from scipy import stats

from benchmarks.probe import PolitenessProbe, read_ratings
from benchmarks.recording import RESULTS, SEED, SMOL, record
from tonesteer._measures.judges import EntailmentJudge, LanguageModelJudge, WordListJudge

RESAMPLES = 2000
TRAIN_SAMPLE = 200
POLES = ("diplomatic", "blunt")
JUDGES = {
    "entailment": lambda train: EntailmentJudge(POLES),
    "entailment-polite": lambda train: EntailmentJudge(("polite", "impolite")),
    "word-list": lambda train: WordListJudge.builtin("tone"),
    "language-model": lambda train: LanguageModelJudge(POLES, SMOL["360M"]),
    "probe": PolitenessProbe,
}


def agreement(judge, rows: list[tuple[str, float]]) -> dict:
    """Spearman's rho with the ratings, and its 95% bootstrap interval over sentences."""
    sentences, ratings = zip(*rows, strict=True)
    scores = judge(sentences)

    def rho(x, y):
        return stats.spearmanr(x, y).statistic

    interval = stats.bootstrap(
        (scores, ratings),
        rho,
        paired=True,
        n_resamples=RESAMPLES,
        method="percentile",
        random_state=SEED,
    ).confidence_interval
    return {
        "judge": repr(judge),
        "n": len(rows),
        "spearman": round(rho(scores, ratings), 3),
        "interval": [round(float(end), 3) for end in interval],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=JUDGES, help="keep the others' results")
    parser.add_argument("--try-template")
    options = parser.parse_args()
    train_path = options.folder / "en_train.csv"
    train = read_ratings(train_path)
    if options.try_template:
        judge = EntailmentJudge(POLES, template=options.try_template)
        print(agreement(judge, random.Random(SEED).sample(train, TRAIN_SAMPLE)))
        return

    seen = {sentence for sentence, _ in train}
    test = [row for row in read_ratings(options.folder / "en_test.csv") if row[0] not in seen]
    path = RESULTS / "judges.json"
    judges = json.loads(path.read_text())["judges"] if options.only and path.exists() else {}
    for name in options.only or JUDGES:
        judges[name] = agreement(JUDGES[name](train_path), test)
        print(name, judges[name])
    result = {
        "description": "Spearman's rho between each judge and the human ratings of the Stanford "
        "Politeness Corpus's test split, less the sentences that are also in its train split, "
        "with a 95% bootstrap interval. 'entailment' is the default judge.",
        "resamples": RESAMPLES,
        "judges": judges,
    }
    record("judges", result)


if __name__ == "__main__":
    main()
