"""The design of a study: the maps that it trains, and what it records of each."""

from itertools import product
from typing import Any, NamedTuple

import polars as pl

DISTANCES = {"L1": "manhattan", "L2": "euclidean", "tensor": "tensor", "fuzzy tensor": "tensor"}
RATES = ("cosine", "inverse_linear", "exponential")
KERNELS = ("circular", "rectangular", "gaussian")
MAIN_FACTOR = 5  # the grid's side is this many times ceil(ln(n_texts))
SWEPT_FACTORS = range(2, 9)
SWEPT = (12, 21)  # L2 and the tensor distance, with the cosine rate and the Gaussian kernel
# The maps that the paper does not have, each with its description. They keep the cosine rate and the Gaussian kernel.
ALTERNATIVES = {
    "correlation": "the correlation form",
    "kronecker": "the Kronecker form",
    "learned": "a learned distance, with a centre for each class",
    "words": "the same, on words instead of attributes",
}
# All but the first two are measured on the training texts.
MEASURES = (
    *("accuracy", "top_two_accuracy", "training_accuracy", "topological_error", "topographic_error"),
    *("quantization_error", "cross_entropy", "inter_cluster_distance", "kl_divergence", "tableau_score"),
    *("density", "epochs", "operations", "seconds"),
)
Record = dict[str, Any]  # one map in one run, as JSON. "right" counts the correct test texts in each half of the corpus
RECORD_SCHEMA = pl.Schema(
    {"run": pl.Int64(), "map": pl.String(), "side_factor": pl.Int64(), "side": pl.Int64()}
    | dict.fromkeys(MEASURES, pl.Float64())
    | {"right": pl.List(pl.Int64), "movements": pl.List(pl.Float64), "tableau": pl.List(pl.List(pl.String))}
)


class Configuration(NamedTuple):
    number: int
    distance: str
    rate: str
    kernel: str


CONFIGURATIONS = {
    number: Configuration(number, *choices) for number, choices in enumerate(product(DISTANCES, RATES, KERNELS), 1)
}
CRISP = range(1, 28)
# Fuzziness changes no training, so each fuzzy configuration shares the map of a crisp tensor one.
FUZZY_TWINS = {str(number): str(number + 9) for number in range(19, 28)}


class MapJob(NamedTuple):
    """One map to train. Its `name` is a crisp configuration's number, or one of the `ALTERNATIVES`."""

    run: int
    name: str
    side_factor: int = MAIN_FACTOR

    @property
    def params(self) -> dict[str, str]:
        """Those of `CognitiveMap` that `name` stands for."""
        if self.name in ("learned", "words"):
            return {"metric": "learned", "centers": "classes"}
        if self.name in ALTERNATIVES:
            return {"metric": self.name}
        _, distance, rate, kernel = CONFIGURATIONS[int(self.name)]
        return {"metric": DISTANCES[distance], "learning_rate": rate, "neighborhood": kernel}


def list_jobs(n_runs: int, sweep: bool) -> list[MapJob]:
    maps = [(str(name), MAIN_FACTOR) for name in (*CRISP, *ALTERNATIVES)]
    if sweep:
        maps += [(str(number), factor) for number in SWEPT for factor in SWEPT_FACTORS if factor != MAIN_FACTOR]
    return [MapJob(run, name, factor) for run in range(n_runs) for name, factor in maps]


def format_choice(name: str) -> str:
    return name.replace("_", " ").replace("gaussian", "Gaussian")


def describe_configuration(number: int) -> str:
    _, distance, rate, kernel = CONFIGURATIONS[number]
    return f"{number} ({distance}, {format_choice(rate)} rate, {format_choice(kernel)} kernel)"


def describe_map(name: str) -> str:
    return f"the map {name!r}" if name in ALTERNATIVES else f"configuration {describe_configuration(int(name))}"
