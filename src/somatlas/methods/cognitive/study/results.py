"""A study's runs, summed up: its tables, and what they say about the paper's claims."""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from somatlas.methods.cognitive.measures import convergence
from somatlas.methods.cognitive.study.design import ALTERNATIVES, CONFIGURATIONS, CRISP, MAIN_FACTOR, SWEPT
from somatlas.methods.cognitive.study.trials import MEASURES, SCHEMA, Record
from somatlas.methods.cognitive.tableau import are_types, random_score, tableau_score

_LEVEL = 0.95
_RANDOM_TABLEAUX = 3000


class Difference(NamedTuple):
    """A mean over the runs, and the half-width of its 95% interval: None after one run."""

    mean: float
    margin: float | None

    @property
    def sign(self) -> int:
        """1 or -1 if it is clearly above or below 0, and otherwise 0."""
        return 0 if self.margin is None or abs(self.mean) <= self.margin + 1e-12 else int(math.copysign(1, self.mean))


class Results:
    """The `records` of all the runs, in each of which so many texts of these `classes` trained or were held out."""

    def __init__(self, records: list[Record], classes: list[str], n_training: int, n_held_out: int) -> None:
        self.runs, self.classes = pl.DataFrame(records, SCHEMA), classes
        self.n_runs, self.n_training, self.n_held_out = self.runs["run"].n_unique(), n_training, n_held_out
        self.chance = 1 / len(classes)
        self._main = self.runs.filter(side_factor=MAIN_FACTOR)
        self._by_map = self.runs.partition_by("map", "side_factor", as_dict=True)

    def of(self, name: object, factor: int = MAIN_FACTOR) -> pl.DataFrame:
        """One map's runs, in order."""
        return self._by_map.get((str(name), factor), self.runs[:0])

    def configurations(self) -> pl.DataFrame:
        """A row for each of the 36. Operations and seconds are also given as multiples of the least."""
        rows = [
            {"configuration": number, "distance": each.distance, "rate": each.rate, "kernel": each.kernel}
            | self._summary(self.of(number), each.fuzzy)
            for number, each in CONFIGURATIONS.items()
        ]
        costs = pl.col("operations", "seconds")
        return _frame(rows).with_columns((costs / costs.min().clip(1e-9)).name.prefix("relative_"))

    def alternatives(self) -> pl.DataFrame:
        names = [name for name in ALTERNATIVES if self.of(name).height == self.n_runs]
        return _frame([{"map": name} | self._summary(self.of(name)) for name in names])

    def sweep(self) -> pl.DataFrame | None:
        factors = sorted(self.runs["side_factor"].unique())
        rows = [
            {"configuration": number, "distance": CONFIGURATIONS[number].distance, "side_factor": factor}
            | self._summary(self.of(number, factor))
            for number in SWEPT
            for factor in factors
        ]
        return _frame(rows) if len(factors) > 1 else None

    def each_run(self) -> pl.DataFrame:
        tableau = pl.col("tableau").list.eval(pl.element().list.join(" | ")).list.join(" / ")
        return self.runs.drop("right", "movements").with_columns(pl.col("run") + 1, tableau)

    def best(self) -> int:
        """The configuration with the highest held-out accuracy, of those that make one guess."""
        return CRISP[int(self._right().sum((1, 2)).argmax())]

    def fair_accuracy(self) -> np.ndarray:
        """What choosing the best is worth, in each run: chosen on one half of the texts, and scored on the other.

        The best configuration's own accuracy is the highest of 27 noisy figures, and so too high.
        """
        right = self._right()
        first, second = right.sum(1).argmax(0)
        return (right[first, :, 1] + right[second, :, 0]) / self.n_held_out

    def differences(self) -> dict[str, Difference]:
        """The comparisons that decide the paper's claims. Each is paired: both sides had the same texts."""
        found = {"best_over_chance": self.fair_accuracy() - self.chance}
        for name, other, measure in [
            ("tensor_over_l2_accuracy", "L2", "accuracy"),
            ("tensor_over_l1_accuracy", "L1", "accuracy"),
            ("fuzzy_over_l2_top_two", "L2", "top_two_accuracy"),
            ("tensor_over_l2_topographic_error", "L2", "topographic_error"),
            ("tensor_over_l2_topological_error", "L2", "topological_error"),
        ]:
            found[name] = self.by_run("tensor", measure) - self.by_run(other, measure)
        for name in self.alternatives()["map"]:
            found[f"{name}_over_l2_accuracy"] = self.of(name)["accuracy"].to_numpy() - self.by_run("L2", "accuracy")
        if are_types(self.classes):
            found["tableau_over_random"] = self.by_run(None, "tableau_score") - random_score(self.classes)
        return {name: self._difference(values) for name, values in found.items()}

    def by_run(self, distance: str | None, measure: str) -> np.ndarray:
        """Each run's mean over the nine configurations of a distance, or over all that are not fuzzy."""
        numbers = [n for n, each in CONFIGURATIONS.items() if (each.distance == distance if distance else n in CRISP)]
        return np.mean([self.of(number)[measure].to_numpy() for number in numbers], axis=0)

    def extreme_tableaux(self) -> tuple[Record, Record]:
        """The maps with the best and the worst tableau: by its score for Myers-Briggs types, or else by accuracy."""
        maps = self._main.filter(pl.col("map").is_in([*map(str, CRISP)]))
        key = pl.col("tableau_score") if are_types(self.classes) else -pl.col("accuracy")
        maps = maps.sort(key, maintain_order=True)
        return maps.row(0, named=True), maps.row(-1, named=True)

    def best_random_tableau(self) -> float:
        """The median of the best score among as many random tableaux as the study made."""
        cells, rng = np.array(self.extreme_tableaux()[0]["tableau"], object), np.random.default_rng(0)
        scores = [tableau_score(rng.permuted(cells)) for _ in range(_RANDOM_TABLEAUX)]
        return float(np.quantile(scores, 1 - 0.5 ** (1 / (len(CRISP) * self.n_runs))))

    def summary(self) -> dict[str, Any]:
        best = self.best()
        return {
            "classes": self.classes,
            "runs": self.n_runs,
            "configurations": len(CONFIGURATIONS),
            "training_texts": self.n_training,
            "held_out_texts": self.n_held_out,
            "shape": [self._main["side"][0]] * 2,
            "chance": self.chance,
            "chance_top_two": 2 * self.chance,
            "best": CONFIGURATIONS[best]._asdict() | {"accuracy": self.of(best)["accuracy"].mean()},
            "accuracy": float(self.fair_accuracy().mean()),
            "accuracy_by_distance": {
                distance: float(self.by_run(distance, "accuracy").mean())
                for distance in dict.fromkeys(each.distance for each in CONFIGURATIONS.values())
            },
            "alternatives": dict(self.alternatives().select("map", "accuracy").rows()),
            "differences": {name: difference._asdict() for name, difference in self.differences().items()},
        }

    def _right(self) -> np.ndarray:
        """The held-out texts that were classed rightly, shape (configurations, runs, halves)."""
        return np.array([self.of(number)["right"].to_list() for number in CRISP])

    def _difference(self, values: np.ndarray) -> Difference:
        if len(values) < 2:
            return Difference(float(values.mean()), None)
        # The runs share texts, so more of them cannot bring the variance of their mean down to 0.
        variance = values.var(ddof=1) * (1 / len(values) + self.n_held_out / self.n_training)
        return Difference(float(values.mean()), float(stats.t.isf((1 - _LEVEL) / 2, len(values) - 1) * variance**0.5))

    def _summary(self, runs: pl.DataFrame, fuzzy: bool = False) -> dict[str, Any]:
        """Each measure's mean and standard deviation. The epochs have their variance, as in the paper."""
        row: dict[str, Any] = {"side": runs["side"][0], "runs": runs.height, "chance": (1 + fuzzy) * self.chance}
        for name in MEASURES:
            if name == "epochs":
                mean, variance, converged, _ = convergence(runs[name].to_list())
                row |= {"converged_runs": converged, "epochs": mean, "epochs_variance": variance}
            elif name != "tableau_score" or are_types(self.classes):
                row |= {name: runs[name].mean(), f"{name}_sd": runs[name].std()}
        return row


def _frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return frame.with_columns(pl.selectors.by_dtype(pl.Null).cast(pl.Float64)).fill_nan(None)
