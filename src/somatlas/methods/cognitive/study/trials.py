"""Training and scoring a study's maps, side by side."""

import hashlib
import math
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.base import clone

import somatlas
from somatlas._core.simd.threads import serial_blas
from somatlas.estimators.progress import with_progress
from somatlas.methods.cognitive.estimator import CognitiveMap, grid_side
from somatlas.methods.cognitive.study.corpus import HELD_OUT, Corpus
from somatlas.methods.cognitive.study.design import CRISP, FUZZY_STEP, MAIN_FACTOR, WORDS, Job
from somatlas.text.latent import LatentSpace, fit_latent_space
from somatlas.text.style.attributes import StyleAttributes
from somatlas.text.vocabulary import choose_vocabulary

Record = dict[str, Any]
# What is measured of each map in each run. All but the first two are of the training texts.
MEASURES = (
    *("accuracy", "top_two_accuracy", "training_accuracy", "topological_error", "topographic_error"),
    *("quantization_error", "cross_entropy", "inter_cluster_distance", "kl_divergence", "tableau_score"),
    *("density", "epochs", "operations", "seconds"),
)
SCHEMA: dict[str, Any] = (
    {"run": pl.Int64, "map": pl.String, "side_factor": pl.Int64, "side": pl.Int64}
    | dict.fromkeys(MEASURES, pl.Float64)
    | {"right": pl.List(pl.Int64), "movements": pl.List(pl.Float64), "tableau": pl.List(pl.List(pl.String))}
)
_FINAL_RUN = 2**32 - 1  # for the seed of the map that is kept


class Features(NamedTuple):
    """What turns texts into a map's rows, as fitted on its training texts."""

    attributes: StyleAttributes
    space: LatentSpace | None = None

    def of(self, cleaned: pl.Series) -> np.ndarray:
        if self.space is None:
            return self.attributes._finished(self.attributes._attributes(cleaned))
        return self.space.encode(cleaned)


class Trials:
    """The maps of one `corpus`. Within a run, all have the same texts, in the same order, and the same start."""

    def __init__(self, corpus: Corpus, per_class: int, n_epochs: int, tol: float | None, seed: int) -> None:
        self.corpus, self.per_class, self.n_held_out = corpus, per_class, max(1, round(per_class * HELD_OUT))
        self._settings: dict[str, Any] = {"n_epochs": n_epochs, "tol": tol}
        self._seed = seed
        self._halves, self._stopped = corpus.halves(np.random.default_rng(seed)), threading.Event()
        self._labels = np.array(corpus.classes, object)[corpus.codes]

    def digest(self) -> str:
        """It changes with anything that the maps depend on."""
        basis = somatlas.__version__, self.corpus.digest(), self.per_class, self._settings, self._seed, list(SCHEMA)
        return hashlib.sha256(repr(basis).encode()).hexdigest()[:16]

    def split(self, run: int) -> tuple[np.ndarray, np.ndarray]:
        return self.corpus.draw(self.per_class, self.n_held_out, np.random.default_rng([self._seed, run, 1]))

    def results(
        self, jobs: Sequence[Job], n_threads: int, verbose: bool | str
    ) -> Generator[tuple[Job, list[Record]], None, None]:
        """Each job's records, as they come. Close the iterator to stop the work within an epoch."""
        if not jobs:
            return
        _ = self.corpus.words  # counted once, not by every thread
        with serial_blas(), ThreadPoolExecutor(n_threads, "somatlas-study") as pool:
            try:
                self._warm_up(jobs)
                futures = {pool.submit(self._records, job): job for job in jobs}
                with closing(with_progress(as_completed(futures), [1] * len(jobs), verbose)) as done:
                    for future in done:
                        yield futures[future], future.result()
            finally:
                self._stopped.set()
                pool.shutdown(cancel_futures=True)

    def final(self, name: str) -> tuple[Features, CognitiveMap]:
        """The map of this name, trained on a balanced draw with nothing held out."""
        picks, _ = self.corpus.draw(self.per_class, 0, np.random.default_rng([self._seed, _FINAL_RUN, 1]))
        if (found := self._features(name, picks, picks[:1])) is None:
            raise ValueError("The texts have no words but the commonest, so there is no map of words to keep.")
        return found[0], self._map(Job(_FINAL_RUN, name)).fit(found[1], self._labels[picks])

    def _map(self, job: Job) -> CognitiveMap:
        seed = int(np.random.default_rng([self._seed, job.run, 2]).integers(2**31))
        return CognitiveMap(**job.params(), **self._settings, random_state=seed, verbose=False)

    def _warm_up(self, jobs: Sequence[Job]) -> None:
        """Load the kernels that each kind of map takes, so that no map's time includes that."""
        n_rows = len(self.split(0)[0])
        rows = np.random.default_rng(0).random((min(n_rows, 128), 2, 6))
        kinds = {(job.params()["metric"], job.params().get("neighborhood"), job.factor): job for job in jobs}
        for job in kinds.values():
            brief = {"shape": (grid_side(n_rows, job.factor),) * 2, "n_epochs": 1, "centers": "classes"}
            self._map(job).set_params(**brief).fit(rows, np.arange(len(rows)) % 2)

    def _features(
        self, name: str, train: np.ndarray, test: np.ndarray
    ) -> tuple[Features, np.ndarray, np.ndarray] | None:
        """The features as the training texts alone settle them, and the rows of both sets. None without any."""
        values = self.corpus.values
        attributes = clone(self.corpus.attributes)._fit_range(values[train])
        if name != WORDS:
            return Features(attributes), attributes._finished(values[train]), attributes._finished(values[test])
        words = self.corpus.words
        known = words.matrices[0][train]
        if not known.nnz or not len((vocabulary := choose_vocabulary(words.words, known)).stems):
            return None
        counts = vocabulary.count(words._replace(matrices=[known, words.matrices[0][test]]))
        space = fit_latent_space(vocabulary, counts[0], self._seed)
        return Features(attributes, space), space.project(counts[0]), space.project(counts[1])

    def _records(self, job: Job) -> list[Record]:
        """One record; two for a map that a fuzzy configuration shares."""
        train, test = self.split(job.run)
        if (found := self._features(job.name, train, test)) is None:
            return []
        _, rows, held_out = found
        som = self._map(job).set_params(n_threads=1, stop=self._refuse_if_stopped).fit(rows, self._labels[train])
        right = som.predict_class(held_out) == self._labels[test]
        either = (
            som.set_params(fuzzy=True).class_membership(held_out)[np.arange(len(test)), self.corpus.codes[test]] > 0
        )
        shared = {
            "run": job.run,
            "side_factor": job.factor,
            "side": som.grid_.shape[0],
            "top_two_accuracy": either.mean(),
            # Euclidean under every metric, so that they can be compared.
            "quantization_error": np.linalg.norm(
                rows.reshape(len(rows), -1) - som.codebook_[som.labels_], axis=1
            ).mean(),
            "movements": [epoch["movement"] for epoch in som.history_],
            "tableau": list(map(list, som.tableau())),
        }
        versions = {job.name: right}
        if som.metric == "tensor" and job.factor == MAIN_FACTOR:
            versions[str(int(job.name) + FUZZY_STEP)] = either
        records = []
        for name, hits in versions.items():
            fuzzy = name.isdecimal() and int(name) not in CRISP
            measures = som.set_params(fuzzy=fuzzy).measures(rows, self._labels[train])
            own = {"map": name, "training_accuracy": measures["accuracy"], "accuracy": hits.mean()}
            record = measures | shared | own | {"right": np.bincount(self._halves[test[hits]], minlength=2).tolist()}
            records.append({key: _plain(record[key]) if key in MEASURES else record[key] for key in SCHEMA})
        return records

    def _refuse_if_stopped(self, som: CognitiveMap, epoch: int) -> bool:
        if self._stopped.is_set():
            raise CancelledError
        return False


def _plain(number: float) -> float | None:
    return None if math.isnan(number) else float(number)
