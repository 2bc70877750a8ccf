"""Trains and scores a study's maps in threads, and logs each result so that a study can resume."""

import hashlib
import json
import math
import os
import threading
import zlib
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.base import clone

import somatlas
from somatlas._core.simd.threads import serial_blas
from somatlas.errors import InputError
from somatlas.estimators.progress import track_progress
from somatlas.io.output.folder import name_folder_in_errors
from somatlas.io.words import counted
from somatlas.methods.cognitive.estimator import CognitiveMap, compute_grid_side
from somatlas.methods.cognitive.study.corpus import LabelledTexts
from somatlas.methods.cognitive.study.design import FUZZY_TWINS, MAIN_FACTOR, MEASURES, RECORD_SCHEMA, MapJob, Record
from somatlas.text.latent import LatentSpace, fit_latent_space
from somatlas.text.style.attributes import StyleAttributes
from somatlas.text.vocabulary import choose_vocabulary

_TEST_SHARE = 0.25
_FINAL_RUN = 2**32 - 1  # for the seed of the map that is kept


class TextFeatures(NamedTuple):
    """Turns texts into a map's rows: their style attributes, or their words' coordinates in a latent `space`."""

    attributes: StyleAttributes
    space: LatentSpace | None = None

    def transform(self, cleaned: pl.Series) -> np.ndarray:
        if self.space is None:
            return self.attributes._scale_and_shape(self.attributes._attributes(cleaned))
        return self.space.encode(cleaned)


class Experiment:
    """Repeated random train-test splits. Within a run, all maps have the same texts, order and random start.

    With a `checkpoint` folder, each finished job adds a line to a log there: a CRC-32, and the job and its records as
    JSON. The log's name is a digest of all that the maps depend on. It holds class names, but no text.
    """

    def __init__(
        self,
        corpus: LabelledTexts,
        jobs: list[MapJob],
        per_class: int,
        template: CognitiveMap,
        seed: int,
        checkpoint: str | os.PathLike[str] | None,
    ) -> None:
        self.corpus = corpus
        self.jobs = jobs
        self.per_class = per_class
        self.test_per_class = max(1, round(per_class * _TEST_SHARE))
        self._template = template
        self._seed = seed
        self._halves = corpus.split_in_halves(np.random.default_rng(seed))
        settings = per_class, template.n_epochs, template.tol, seed
        basis = somatlas.__version__, corpus.compute_digest(), *settings, RECORD_SCHEMA
        digest = hashlib.sha256(repr(basis).encode()).hexdigest()[:16]
        self._log = None if checkpoint is None else Path(checkpoint, f".somatlas-study-{digest}.log")
        self.done = _read_log(self._log) if self._log and self._log.exists() else {}

    @property
    def notes(self) -> list[str]:
        """What was left out of the table, and what there is to do."""
        n_done = sum(job in self.done for job in self.jobs)
        runs = counted(self.jobs[-1].run + 1, "run")
        n_classes = len(self.corpus.classes)
        work = f"{runs} on {self.per_class} texts of each of {n_classes} classes: {len(self.jobs):,} maps"
        return [*self.corpus.notes, work + (f", of which {n_done:,} are done already." if n_done else ".")]

    def split(self, run: int) -> tuple[np.ndarray, np.ndarray]:
        return self.corpus.draw(self.per_class, self.test_per_class, np.random.default_rng([self._seed, run, 1]))

    def run(self, n_threads: int, verbose: bool | str) -> list[Record]:
        """Train what is not done, and return the records of all jobs. After an error, threads stop within an epoch."""
        pending = [job for job in self.jobs if job not in self.done]
        cancelled = threading.Event()
        with serial_blas(), ThreadPoolExecutor(n_threads, "somatlas-study") as pool:
            try:
                self._warm_up(pending)
                futures = {pool.submit(self._evaluate, job, cancelled): job for job in pending}
                with closing(track_progress(as_completed(futures), [1] * len(pending), verbose)) as finished:
                    for future in finished:
                        self._record(futures[future], future.result())
            finally:
                cancelled.set()
                pool.shutdown(cancel_futures=True)
        return [record for job in self.jobs for record in self.done[job]]

    def fit_final(self, name: str) -> tuple[TextFeatures, CognitiveMap]:
        """Train the map of this name on a balanced draw with nothing held out."""
        train, _ = self.corpus.draw(self.per_class, 0, np.random.default_rng([self._seed, _FINAL_RUN, 1]))
        fitted = self._fit_features(name, train, train[:1])
        if fitted is None:
            raise InputError("The texts have no words but the commonest, so there is no map of words to keep.")
        features, rows, _ = fitted
        return features, self._make_map(MapJob(_FINAL_RUN, name)).fit(rows, self.corpus.labels[train])

    def _record(self, job: MapJob, records: list[Record]) -> None:
        self.done[job] = records
        if self._log is not None:
            entry = json.dumps([job, records]).encode()
            with name_folder_in_errors(self._log.parent):
                self._log.parent.mkdir(parents=True, exist_ok=True)
                with self._log.open("ab") as file:
                    file.write(b"\n%08x %s" % (zlib.crc32(entry), entry))

    def _make_map(self, job: MapJob) -> CognitiveMap:
        seed = int(np.random.default_rng([self._seed, job.run, 2]).integers(2**31))
        return clone(self._template).set_params(**job.params, side_factor=job.side_factor, random_state=seed)

    def _warm_up(self, jobs: list[MapJob]) -> None:
        """Count the words, and load the kernels of each kind of map, so that no map's time includes that."""
        if any(job.name == "words" for job in jobs):
            _ = self.corpus.word_counts
        n_rows = len(self.split(0)[0])
        rows = np.random.default_rng(0).random((min(n_rows, 128), 2, 6))
        kinds = {(job.params["metric"], job.params.get("neighborhood"), job.side_factor): job for job in jobs}
        for job in kinds.values():
            side = compute_grid_side(n_rows, job.side_factor)
            som = self._make_map(job).set_params(shape=(side, side), n_epochs=1, centers="classes")
            som.fit(rows, np.arange(len(rows)) % 2)

    def _fit_features(
        self, name: str, train: np.ndarray, test: np.ndarray
    ) -> tuple[TextFeatures, np.ndarray, np.ndarray] | None:
        """Return the features fitted on the training texts alone, and both sets' rows. None if no word is left."""
        counts = self.corpus.style_counts
        attributes = clone(self.corpus.attributes)._fit_range(counts[train])
        if name != "words":
            return (
                TextFeatures(attributes),
                attributes._scale_and_shape(counts[train]),
                attributes._scale_and_shape(counts[test]),
            )
        words = self.corpus.word_counts
        matrices = [words.matrices[0][train], words.matrices[0][test]]
        if not matrices[0].nnz or not len((vocabulary := choose_vocabulary(words.words, matrices[0])).stems):
            return None
        train_counts, test_counts = vocabulary.count(words._replace(matrices=matrices))
        space = fit_latent_space(vocabulary, train_counts, self._seed)
        return TextFeatures(attributes, space), space.project(train_counts), space.project(test_counts)

    def _evaluate(self, job: MapJob, cancelled: threading.Event) -> list[Record]:
        """Train one map and return its record, and that of a fuzzy configuration which shares it."""
        train, test = self.split(job.run)
        fitted = self._fit_features(job.name, train, test)
        if fitted is None:
            return []
        _, rows, test_rows = fitted
        labels = self.corpus.labels
        som = self._make_map(job).set_params(n_threads=1, stop=partial(_raise_if_set, cancelled))
        som.fit(rows, labels[train])
        top_one = som.predict_class(test_rows) == labels[test]
        shares = som.set_params(fuzzy=True).class_membership(test_rows)
        top_two = shares[np.arange(len(test)), self.corpus.codes[test]] > 0
        residuals = rows.reshape(len(rows), -1) - som.codebook_[som.labels_]
        shared = {
            "run": job.run,
            "side_factor": job.side_factor,
            "side": som.grid_.shape[0],
            "top_two_accuracy": top_two.mean(),
            "quantization_error": np.linalg.norm(residuals, axis=1).mean(),  # Euclidean, so that all metrics compare
            "movements": [epoch["movement"] for epoch in som.history_],
            "tableau": list(map(list, som.tableau())),
        }
        variants = [(job.name, False, top_one)]
        if job.name in FUZZY_TWINS and job.side_factor == MAIN_FACTOR:
            variants.append((FUZZY_TWINS[job.name], True, top_two))
        records = []
        for name, fuzzy, correct in variants:
            record: Record = som.set_params(fuzzy=fuzzy).measures(rows, labels[train]) | shared
            record |= {"map": name, "training_accuracy": record["accuracy"], "accuracy": correct.mean()}
            record["right"] = np.bincount(self._halves[test[correct]], minlength=2).tolist()
            records.append(record | {key: None if math.isnan(record[key]) else float(record[key]) for key in MEASURES})
        return records


def _read_log(path: Path) -> dict[MapJob, list[Record]]:
    """Return the records of the finished jobs. A line that was cut short fails its checksum, and is skipped."""
    done = {}
    for line in path.read_bytes().splitlines():
        checksum, _, entry = line.partition(b" ")
        if entry and checksum == b"%08x" % zlib.crc32(entry):
            job, records = json.loads(entry)
            done[MapJob(*job)] = records
    return done


def _raise_if_set(cancelled: threading.Event, som: CognitiveMap, epoch: int) -> bool:
    if cancelled.is_set():
        raise CancelledError
    return False
