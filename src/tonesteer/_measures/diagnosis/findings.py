"""The report of `diagnose`."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from tonesteer._measures.diagnosis.norms import Sink
from tonesteer._measures.report import Cell, Report, Table, show

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIGNIFICANT = 0.05
_ACCURATE = 0.8
_STABLE = 0.5
_ALIGNED = 0.5


@dataclass(frozen=True)
class PoolingResult:
    """One pooling's held-out accuracy, and its direction's cosine with the unrelated one."""

    accuracy: float
    unrelated_cosine: float
    norm: float


@dataclass(frozen=True, repr=False)
class Diagnosis(Report):
    """Whether a direction is real. The headline is `accuracy`.

    Attributes:
        counts: How many examples of each class were read, out of those `given`.
        p_value: How often shuffled labels reach the same accuracy.
        stability: The median cosine between the directions of two halves of the examples.
        norm_profile: The median token norm at each of the first positions.
        length_ratio: The positive class's mean length in tokens, over the negative's.
        length_accuracy: The held-out accuracy of length alone.
        predicted_artefact: The norm that the first token should add to a mean-pooled direction.
        measured_artefact: The distance between the `mean` and `mean_no_sink` directions.
    """

    layer: int
    pooling: str
    counts: tuple[int, int]
    given: tuple[int, int]
    seed: int
    p_value: float
    poolings: dict[str, PoolingResult]
    accuracy_by_layer: dict[int, float]
    stability: float
    stability_interval: tuple[float, float]
    norm_profile: list[float]
    median_norm: float
    sinks: list[Sink]
    length_ratio: float
    length_accuracy: float
    predicted_artefact: float
    measured_artefact: float

    @property
    def accuracy(self) -> float:
        """The share of held-out examples on their own side of the direction. Chance is 0.5."""
        return self.poolings[self.pooling].accuracy

    @property
    def first_token_ratio(self) -> float:
        """The first token's norm over the median token's."""
        return self.norm_profile[0] / self.median_norm

    @property
    def title(self) -> str:
        read = f"{self.counts[0]} + {self.counts[1]} examples"
        if self.counts != self.given:
            read += f", sampled from {self.given[0]} + {self.given[1]}"
        return f"Layer {self.layer}, {self.pooling} pooling, {read}"

    @property
    def verdict(self) -> list[str]:
        evidence = (
            f"it sorts {self.accuracy:.0%} of held-out examples (chance is 50%, p = "
            f"{self.p_value:.3f}), and two halves of them agree at cosine {show(self.stability)}"
        )
        doubts = self._doubts()
        if self.p_value > _SIGNIFICANT:
            headline = f"No direction is shown: {evidence}. Use more or clearer examples."
        elif self.accuracy < _ACCURATE or not self.stability >= _STABLE:
            headline = f"The direction is weak: {evidence}. Use more or clearer examples."
        elif doubts:
            headline = f"There is a direction, but it may not be the one you mean: {evidence}."
        else:
            headline = f"The direction is real: {evidence}."
        best = max(self.accuracy_by_layer, key=self.accuracy_by_layer.__getitem__)
        if self.p_value <= _SIGNIFICANT and self.accuracy_by_layer[best] >= self.accuracy + 0.1:
            doubts.append(f"Layer {best} sorts more: {self.accuracy_by_layer[best]:.0%}.")
        return [headline, *doubts]

    def _doubts(self) -> list[str]:
        doubts = []
        if self.pooling == "mean" and self.measured_artefact > self.poolings["mean"].norm / 2:
            doubts.append('Attention sinks make up much of it. Use pooling="mean_no_sink".')
        if abs(cosine := self.poolings[self.pooling].unrelated_cosine) >= _ALIGNED:
            doubts.append(f"It lines up with the unrelated contrast, at cosine {cosine:+.2f}.")
        if self.length_accuracy >= _ACCURATE:
            doubts.append(
                f"Length alone sorts {self.length_accuracy:.0%} of the examples. "
                "Match their lengths, unless length is what you want to steer."
            )
        return doubts

    def tables(self) -> list[Table]:
        poolings = [
            (name, show(r.accuracy, ".0%"), show(r.unrelated_cosine, "+.2f"), r.norm)
            for name, r in self.poolings.items()
        ]
        figures: list[tuple[str, Cell]] = [
            ("First token's norm / median token's", self.first_token_ratio),
            ("Length, positive / negative", self.length_ratio),
            ("Accuracy of length alone", show(self.length_accuracy, ".0%")),
            ("Length artefact in mean pooling, predicted", self.predicted_artefact),
            ("Length artefact in mean pooling, measured", self.measured_artefact),
            ("Cosine between halves", f"{show(self.stability)} {show(self.stability_interval)}"),
        ]
        layers = [f"{at}: {accuracy:.0%}" for at, accuracy in self.accuracy_by_layer.items()]
        norms = [f"{at}: {norm:.4g}" for at, norm in enumerate(self.norm_profile)]
        profiles = [
            ("Accuracy by layer", ", ".join(layers)),
            ("Norm by position", ", ".join(norms)),
        ]
        sinks = [(s.position, s.count, s.ratio, repr(s.example)) for s in self.sinks]
        return [
            Table(
                "Poolings", ["Pooling", "Held-out accuracy", "Unrelated cosine", "Norm"], poolings
            ),
            Table("Length and stability", ["Measure", "Value"], figures),
            *(
                [Table("Sinks", ["Position", "Texts", "Norm / median", "Largest"], sinks)]
                if sinks
                else []
            ),
            Table("Profiles", ["Measure", "Values"], profiles),
        ]

    def _data(self) -> dict[str, Any]:
        derived = {"accuracy": self.accuracy, "first_token_ratio": self.first_token_ratio}
        return derived | asdict(self)

    def _draw(self, figure: "Figure") -> None:
        norms, poolings, layers = (figure.add_subplot(1, 3, index) for index in (1, 2, 3))
        norms.bar(range(len(self.norm_profile)), self.norm_profile, log=True)
        norms.set(xlabel="Token position", ylabel="Median norm")
        results = self.poolings.values()
        names = list(self.poolings)
        poolings.bar(names, [r.accuracy for r in results], -0.4, align="edge", label="Accuracy")
        cosines = [abs(r.unrelated_cosine) for r in results]
        poolings.bar(names, cosines, 0.4, align="edge", label="|Unrelated cosine|")
        poolings.set(ylim=(0, 1.2), xlabel="Pooling")
        poolings.legend(loc="upper center", ncols=2, fontsize="small")
        layers.plot(list(self.accuracy_by_layer), list(self.accuracy_by_layer.values()), marker=".")
        layers.axhline(0.5, color="grey", linestyle=":")
        layers.set(xlabel="Layer", ylabel="Held-out accuracy", ylim=(0, 1.05))
