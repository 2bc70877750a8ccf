"""The maps that a study trains."""

from itertools import product
from typing import Any, NamedTuple

DISTANCES = {"L1": "manhattan", "L2": "euclidean", "tensor": "tensor", "fuzzy tensor": "tensor"}
RATES = ("cosine", "inverse_linear", "exponential")
KERNELS = ("circular", "rectangular", "gaussian")
MAIN_FACTOR, FACTORS = 5, range(2, 9)
SWEPT = (12, 21)  # L2 and the tensor distance, with the cosine rate and the Gaussian kernel
WORDS = "words"


class Configuration(NamedTuple):
    number: int
    distance: str
    rate: str
    kernel: str

    @property
    def fuzzy(self) -> bool:
        return self.distance == "fuzzy tensor"

    def __str__(self) -> str:
        return f"{self.distance}, {self.rate.replace('_', ' ')} rate, {self.kernel.replace('gau', 'Gau')} kernel"


CONFIGURATIONS = {
    number: Configuration(number, *choices) for number, choices in enumerate(product(DISTANCES, RATES, KERNELS), 1)
}
# A fuzzy configuration shares the map of the one this many numbers before it.
FUZZY_STEP = len(RATES) * len(KERNELS)
CRISP = [number for number, configuration in CONFIGURATIONS.items() if not configuration.fuzzy]


class Alternative(NamedTuple):
    """A map that the paper does not have. It keeps the cosine rate and the Gaussian kernel."""

    description: str
    params: dict[str, Any]


ALTERNATIVES = {
    "correlation": Alternative("the correlation form", {"metric": "correlation"}),
    "kronecker": Alternative("the Kronecker form", {"metric": "kronecker"}),
    "learned": Alternative(
        "a learned distance, with a centre for each class", {"metric": "learned", "centers": "classes"}
    ),
    WORDS: Alternative("the same, on words instead of attributes", {"metric": "learned", "centers": "classes"}),
}


class Job(NamedTuple):
    """One map to train: a configuration's number as text, or an alternative's name."""

    run: int
    name: str
    factor: int = MAIN_FACTOR

    def params(self) -> dict[str, Any]:
        if self.name in ALTERNATIVES:
            return ALTERNATIVES[self.name].params | {"side_factor": self.factor}
        _, distance, rate, kernel = CONFIGURATIONS[int(self.name)]
        return {
            "metric": DISTANCES[distance],
            "learning_rate": rate,
            "neighborhood": kernel,
            "side_factor": self.factor,
        }


def jobs_of(runs: int, sweep: bool) -> list[Job]:
    swept = [(str(number), factor) for number in SWEPT for factor in FACTORS if sweep and factor != MAIN_FACTOR]
    maps = [(str(name), MAIN_FACTOR) for name in (*CRISP, *ALTERNATIVES)] + swept
    return [Job(run, *each) for run in range(runs) for each in maps]


def describe(name: str) -> str:
    if name in ALTERNATIVES:
        return f"the map {name!r}"
    return f"configuration {name} ({CONFIGURATIONS[int(name)]})"
