"""A study's records as tables, as paired comparisons that test the paper's claims, and as findings in words."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from somatlas.methods.cognitive.study import design
from somatlas.methods.cognitive.study.design import CONFIGURATIONS, CRISP, MAIN_FACTOR, Record
from somatlas.methods.cognitive.tableau import are_myers_briggs, score_random_tableau, score_tableau

CAUTION = "These maps describe the style of texts. They are no basis for judging a person."
_CONFIDENCE = 0.95
_N_RANDOM_TABLEAUX = 3000


class PairedDifference(NamedTuple):
    """A mean over the runs, and the half-width of its 95% interval: None after one run."""

    mean: float
    margin: float | None

    def describe(self, above: str = "better", below: str = "worse", in_points: bool = True) -> str:
        mean, margin = self
        if margin is None:
            return "too few runs to tell"
        direction = above if mean > 0 else below
        verdict = "no clear difference" if abs(mean) <= margin + 1e-12 else direction
        size = f"{100 * mean:+.1f} ± {100 * margin:.1f} points" if in_points else f"{mean:+.2f} ± {margin:.2f}"
        return f"{verdict} ({size})"


class StudyResults:
    """The `records` of all runs. Each run trained on `n_train` texts of these `classes`, and held `n_test` out."""

    def __init__(self, records: list[Record], classes: list[str], n_train: int, n_test: int) -> None:
        self.runs = pl.DataFrame(records, design.RECORD_SCHEMA)
        self.classes = classes
        self.n_train = n_train
        self.n_test = n_test
        self.n_runs = self.runs["run"].n_unique()
        self.chance = 1 / len(classes)
        self.has_types = are_myers_briggs(classes)
        self._by_map = self.runs.partition_by("map", "side_factor", as_dict=True)
        # A run whose texts have too few words has no map of words.
        self._alternatives = [name for name in design.ALTERNATIVES if self.get_runs(name).height == self.n_runs]

    def get_runs(self, name: int | str, side_factor: int = MAIN_FACTOR) -> pl.DataFrame:
        return self._by_map.get((str(name), side_factor), self.runs[:0])

    def tabulate_configurations(self) -> pl.DataFrame:
        """Return a row for each of the 36. Operations and seconds are also given as multiples of the least."""
        rows = [
            {"configuration": number, "distance": distance, "rate": rate, "kernel": kernel}
            | self._aggregate(self.get_runs(number), n_guesses=1 if number in CRISP else 2)
            for number, distance, rate, kernel in CONFIGURATIONS.values()
        ]
        costs = pl.col("operations", "seconds")
        return _to_frame(rows).with_columns((costs / costs.min().clip(1e-9)).name.prefix("relative_"))

    def tabulate_alternatives(self) -> pl.DataFrame:
        return _to_frame([{"map": name} | self._aggregate(self.get_runs(name)) for name in self._alternatives])

    def tabulate_sweep(self) -> pl.DataFrame | None:
        factors = sorted(self.runs["side_factor"].unique())
        rows = [
            {"configuration": number, "distance": CONFIGURATIONS[number].distance, "side_factor": factor}
            | self._aggregate(self.get_runs(number, factor))
            for number in design.SWEPT
            for factor in factors
        ]
        return _to_frame(rows) if len(factors) > 1 else None

    def tabulate_runs(self) -> pl.DataFrame:
        tableau = pl.col("tableau").list.eval(pl.element().list.join(" | ")).list.join(" / ")
        return self.runs.drop("right", "movements").with_columns(pl.col("run") + 1, tableau)

    def find_best(self) -> int:
        """Return the crisp configuration with the highest held-out accuracy."""
        return CRISP[int(self._count_correct().sum((1, 2)).argmax())]

    def cross_fit_accuracy(self) -> np.ndarray:
        """Return each run's accuracy of the best configuration, chosen on one half of the texts, scored on the other.

        The best one's own accuracy is the highest of 27 noisy figures, and so too high.
        """
        correct = self._count_correct()
        first, second = correct.sum(1).argmax(0)
        return (correct[first, :, 1] + correct[second, :, 0]) / self.n_test

    def average_by_run(self, distance: str | None, measure: str) -> np.ndarray:
        """Return each run's mean over the nine configurations of a distance, or over all crisp ones."""
        numbers = [n for n, each in CONFIGURATIONS.items() if each.distance == distance] or CRISP
        return np.mean([self.get_runs(number)[measure].to_numpy() for number in numbers], axis=0)

    def compare(self) -> dict[str, PairedDifference]:
        """Return the comparisons that decide the paper's claims. Both sides of each had the same texts."""
        average = self.average_by_run
        differences = {"best_over_chance": self.cross_fit_accuracy() - self.chance}
        for name, other, measure in [
            ("tensor_over_l2_accuracy", "L2", "accuracy"),
            ("tensor_over_l1_accuracy", "L1", "accuracy"),
            ("fuzzy_over_l2_top_two", "L2", "top_two_accuracy"),
            ("tensor_over_l2_topographic_error", "L2", "topographic_error"),
            ("tensor_over_l2_topological_error", "L2", "topological_error"),
        ]:
            differences[name] = average("tensor", measure) - average(other, measure)
        for name in self._alternatives:
            accuracy = self.get_runs(name)["accuracy"].to_numpy()
            differences[f"{name}_over_l2_accuracy"] = accuracy - average("L2", "accuracy")
        if self.has_types:
            differences["tableau_over_random"] = average(None, "tableau_score") - score_random_tableau(self.classes)
        return {name: self._estimate_difference(values) for name, values in differences.items()}

    def find_extreme_tableaux(self) -> tuple[Record, Record]:
        """Return the maps with the best and the worst tableau: by score for Myers-Briggs types, else by accuracy."""
        maps = self.runs.filter(pl.col("map").is_in(list(map(str, CRISP))), side_factor=MAIN_FACTOR)
        maps = maps.sort(pl.col("tableau_score") if self.has_types else -pl.col("accuracy"), maintain_order=True)
        return maps.row(0, named=True), maps.row(-1, named=True)

    def simulate_best_tableau(self) -> float:
        """Return the median of the best score among as many random tableaux as the study made."""
        cells = np.array(self.find_extreme_tableaux()[0]["tableau"], object)
        rng = np.random.default_rng(0)
        scores = [score_tableau(rng.permuted(cells)) for _ in range(_N_RANDOM_TABLEAUX)]
        return float(np.quantile(scores, 1 - 0.5 ** (1 / (len(CRISP) * self.n_runs))))

    def summarize(self) -> Record:
        best = self.find_best()
        return {
            "classes": self.classes,
            "runs": self.n_runs,
            "configurations": len(CONFIGURATIONS),
            "training_texts": self.n_train,
            "held_out_texts": self.n_test,
            "shape": [self.get_runs(best)["side"][0]] * 2,
            "chance": self.chance,
            "chance_top_two": 2 * self.chance,
            "best": CONFIGURATIONS[best]._asdict() | {"accuracy": self.get_runs(best)["accuracy"].mean()},
            "accuracy": float(self.cross_fit_accuracy().mean()),
            "accuracy_by_distance": {d: float(self.average_by_run(d, "accuracy").mean()) for d in design.DISTANCES},
            "alternatives": {name: self.get_runs(name)["accuracy"].mean() for name in self._alternatives},
            "differences": {name: difference._asdict() for name, difference in self.compare().items()},
        }

    def describe_findings(self) -> list[str]:
        differences = self.compare()

        def share(distance: str, measure: str = "accuracy") -> str:
            return f"{self.average_by_run(distance, measure).mean():.1%}"

        def compare_errors(measure: str) -> str:
            return differences[f"tensor_over_l2_{measure}"].describe("worse", "better")

        lines = [
            f"The best configuration is {design.describe_configuration(self.find_best())}. Chosen on one half of the "
            "held-out texts and scored on the other, the best has an accuracy of "
            f"{self.cross_fit_accuracy().mean():.1%}, and chance has {self.chance:.1%}: "
            f"{differences['best_over_chance'].describe('better than chance', 'worse than chance')}.",
            f"The tensor distance has an accuracy of {share('tensor')}, L1 of {share('L1')} and L2 of {share('L2')}. "
            f"Against L2: {differences['tensor_over_l2_accuracy'].describe()}.",
            f"Tensor maps have a topographic error of {share('tensor', 'topographic_error')}, and L2 maps of "
            f"{share('L2', 'topographic_error')}: {compare_errors('topographic_error')}. "
            f"By the paper's own topological error they have {share('tensor', 'topological_error')} and "
            f"{share('L2', 'topological_error')}: {compare_errors('topological_error')}.",
        ]
        if len(self.classes) == 2:
            lines.append("With two classes, a fuzzy map's two guesses are always right, so its score says nothing.")
        else:
            lines.append(
                f"The fuzzy map is right with one of two guesses for {share('fuzzy tensor')}, chance for "
                f"{2 * self.chance:.1%}, and L2 with two guesses for {share('L2', 'top_two_accuracy')}. "
                f"Against L2: {differences['fuzzy_over_l2_top_two'].describe()}."
            )
        if self.has_types:
            lines.append(
                f"Types that touch in a tableau differ in {self.average_by_run(None, 'tableau_score').mean():.2f} "
                f"letters, where 1 is perfect, and in a random one in {score_random_tableau(self.classes):.2f}: "
                f"{differences['tableau_over_random'].describe('worse than random', 'better than random', False)}."
            )
        for name, what in [("learned", "A learned distance"), ("words", "A learned distance between the texts' words")]:
            if name in self._alternatives:
                accuracy = self.get_runs(name)["accuracy"].to_numpy().mean()
                lines.append(
                    f"{what}, with a centre for each class, has an accuracy of {accuracy:.1%}. "
                    f"Against L2: {differences[f'{name}_over_l2_accuracy'].describe()}."
                )
        return lines

    def _count_correct(self) -> np.ndarray:
        """Return the held-out texts that were classified rightly, of shape (27, n_runs, 2 halves)."""
        return np.array([self.get_runs(number)["right"].to_list() for number in CRISP])

    def _estimate_difference(self, values: np.ndarray) -> PairedDifference:
        """The corrected resampled t interval: runs share texts, so more of them cannot take the variance down to 0."""
        if len(values) < 2:
            return PairedDifference(float(values.mean()), None)
        variance = values.var(ddof=1) * (1 / len(values) + self.n_test / self.n_train)
        quantile = stats.t.isf((1 - _CONFIDENCE) / 2, len(values) - 1)
        return PairedDifference(float(values.mean()), float(quantile * math.sqrt(variance)))

    def _aggregate(self, runs: pl.DataFrame, n_guesses: int = 1) -> Record:
        """Return each measure's mean and standard deviation; for the epochs, their variance over the converged runs."""
        row = {"side": runs["side"][0], "runs": runs.height, "chance": n_guesses * self.chance}
        for name in design.MEASURES:
            values = runs[name]
            if name == "epochs":
                row |= {"converged_runs": values.count(), "epochs": values.mean(), "epochs_variance": values.var()}
            elif name != "tableau_score" or self.has_types:
                row |= {name: values.mean(), f"{name}_sd": values.std()}
        return row


def _to_frame(rows: list[Record]) -> pl.DataFrame:
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return frame.with_columns(pl.selectors.by_dtype(pl.Null).cast(pl.Float64)).fill_nan(None)
