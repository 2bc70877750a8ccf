"""The study as an estimator, and as the model that places new texts."""

import os
from contextlib import closing
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted, column_or_1d

from somatlas.atlas.base import assigned
from somatlas.atlas.placement import append_places, place_columns
from somatlas.atlas.workflow import Workflow
from somatlas.estimators import checks
from somatlas.io.archive import State
from somatlas.io.output.write import as_text
from somatlas.io.tables.read import paths_in, read_table
from somatlas.io.tables.table import Table, as_table
from somatlas.io.words import counted, quoted
from somatlas.methods.cognitive.estimator import CognitiveMap
from somatlas.methods.cognitive.study.corpus import LEAST_PER_CLASS, Corpus
from somatlas.methods.cognitive.study.design import ALTERNATIVES, CONFIGURATIONS, CRISP, FUZZY_STEP, jobs_of
from somatlas.methods.cognitive.study.findings import CAUTION, findings, worth
from somatlas.methods.cognitive.study.journal import Journal
from somatlas.methods.cognitive.study.results import Results
from somatlas.methods.cognitive.study.trials import Features, Trials
from somatlas.quality.rows import is_missing
from somatlas.text.inputs import checked_texts
from somatlas.text.latent import LatentSpace
from somatlas.text.style.attributes import StyleAttributes

MOST_RUNS = 1000


class Study(Workflow):
    """Tries the 36 configurations of the `CognitiveMap` on labelled texts, and keeps the best map.

    Each run draws equally many different texts from every class, holds a quarter of them out, and trains every
    configuration on the others' `StyleAttributes`. It also sweeps the size of the grid, and trains four maps that the
    paper does not have. Such maps describe the style of texts, and are no basis for judging a person.

    Parameters
    ----------
    text, label : str, optional
        The columns of the table that `fit` is given.
    runs : int, default=10
    per_class : int, optional
        The texts that a run takes of each class. By default all of the smallest class, up to 256.
    min_class : int, optional
        Leave out the classes that have fewer texts than this.
    attributes : StyleAttributes, optional
        For other word lists, rates per word, or more masked words. They are always scaled by the training texts.
    mask_labels : bool, default=True
        Remove the classes' names from the texts.
    n_epochs : int, default=40
    tol : float or None, default=0.05
        A map has converged, and stops, when its units move less than this in an epoch; see `OnlineSOM`.
    sweep : bool, default=True
        Also try grids of 2 to 8 times ``ceil(ln(n))`` units a side, where the others have 5 times.
    keep : int or str, default="best"
        The map to keep: the best configuration, a configuration's number, or "correlation", "kronecker", "learned" or
        "words". It is trained once more, with no text held out.
    ratio : float, default=1.5
        The kept map gives a second class if its centre is within this many times the distance of the first. A fuzzy
        configuration always does.
    checkpoint : str or path, optional
        A folder for the measures of each finished map. A study with the same texts and settings goes on from them.
    n_threads : int, optional
        How many maps train at once; by default one for each core. Only the times depend on it.
    random_state : int, Generator or RandomState, default=0
    verbose : bool or "auto", default="auto"

    Attributes
    ----------
    results_ : polars.DataFrame
        A row for each configuration, with each measure's mean and standard deviation over the runs.
    alternatives_, sweep_ : polars.DataFrame
        The same for the other four maps, and for each size of grid.
    runs_ : polars.DataFrame
        A row for each map in each run.
    findings_, notes_ : list of str
        What the study found, and what it left out of the table.
    summary_ : dict
    som_ : CognitiveMap
        The kept map. It and `summary_` are what a saved study holds.

    Examples
    --------
    >>> texts = [f"{'so good! ' * n}" for n in range(4, 12)] + [f"{'why not? ' * n}" for n in range(4, 12)]
    >>> study = Study(runs=2, sweep=False).fit(texts, ["cheer"] * 8 + ["doubt"] * 8)
    >>> study.results_.height, study.predict(["why? why not? why so? why me? how? who? when?"])[0]
    (36, 'doubt')
    """

    summary_: dict[str, Any]

    _REPORT = "_results"

    def __init__(
        self,
        text: str | None = None,
        *,
        label: str | None = None,
        runs: int = 10,
        per_class: int | None = None,
        min_class: int | None = None,
        attributes: StyleAttributes | None = None,
        mask_labels: bool = True,
        n_epochs: int = 40,
        tol: float | None = 0.05,
        sweep: bool = True,
        keep: int | str = "best",
        ratio: float = 1.5,
        checkpoint: Any = None,
        n_threads: int | None = None,
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.text = text
        self.label = label
        self.runs = runs
        self.per_class = per_class
        self.min_class = min_class
        self.attributes = attributes
        self.mask_labels = mask_labels
        self.n_epochs = n_epochs
        self.tol = tol
        self.sweep = sweep
        self.keep = keep
        self.ratio = ratio
        self.checkpoint = checkpoint
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Run the study on a data frame or a file with the columns `text` and `label`, or on texts and their labels."""
        return self._run(*self._plan(X, y))

    def predict(self, X: Any) -> np.ndarray:
        """The class of each text, or of each row of a table. None for an empty text."""
        return self._places(self._table_of(X))[0]["som_class"].to_numpy()

    def assign(self, X: Any) -> Any:
        """The texts or the table's rows with their places on the map, ``som_class`` and ``som_second_class``."""
        rows, notes = self._placed_rows(self._table_of(X))
        return assigned(X.to_frame() if hasattr(X, "to_frame") else X, rows, notes)

    def _page(self, title: str | None, command: str = "") -> str:
        from somatlas.methods.cognitive.study.page import render_study

        if not hasattr(self, "_results"):
            raise ValueError("A saved study holds its map but not its runs, so it has no page. Fit it again.")
        return render_study(self, self._results, title or "Study", command)

    def _plan(self, X: Any, y: Any) -> tuple[Trials, Journal, str]:
        """Check everything, and count the attributes. Returns the text's column too."""
        if checks.check_count(self.runs, 1, "runs") > MOST_RUNS:
            raise ValueError(f"runs={self.runs:,} is above the limit of {MOST_RUNS:,}.")
        checks.check_choice(str(self.keep), ["best", *ALTERNATIVES, *map(str, CONFIGURATIONS)], "keep")
        n_epochs = checks.check_count(self.n_epochs, 1, "n_epochs")
        tol = None if self.tol is None else checks.check_positive(self.tol, "tol")
        wanted = None if self.per_class is None else checks.check_count(self.per_class, LEAST_PER_CLASS, "per_class")
        least = None if self.min_class is None else checks.check_count(self.min_class, 1, "min_class")
        if not isinstance(self.attributes, StyleAttributes | None):
            raise ValueError(f"attributes must be a StyleAttributes; got {self.attributes!r}.")
        like_kept = CognitiveMap(ratio=self.ratio, n_threads=self.n_threads)
        like_kept._checked_ratio(), like_kept._threads()

        table, text, label = self._labelled_table(X, y)
        corpus = Corpus(table, text, label, self.attributes or StyleAttributes(), self.mask_labels, least)
        seed = int(checks.check_generator(self.random_state).integers(2**63))
        trials = Trials(corpus, corpus.per_class(wanted), n_epochs, tol, seed)
        return trials, Journal(self.checkpoint, trials.digest()), text

    def _labelled_table(self, X: Any, y: Any) -> tuple[Table, str, str]:
        if y is not None:
            texts, labels = checked_texts(X), column_or_1d(np.asarray(y, object))
            if len(labels) != len(texts):
                raise ValueError(f"X has {len(texts):,} texts, but y has {len(labels):,} labels.")
            text, names = self.text or "text", ["" if is_missing(label) else str(label) for label in labels]
            return Table(pl.DataFrame({text: texts, f"{text} label": names})), text, f"{text} label"
        if self.text is None or self.label is None:
            raise ValueError(
                "Name the table's columns, as in Study('posts', label='type'), or call fit(texts, labels)."
            )
        table = _table_with(self.text, X)
        text, label = table.require(self.text, "the texts"), table.require(self.label, "the labels")
        if text == label:
            raise ValueError(f"Column {quoted(text)} cannot be both the texts and their labels.")
        return table, text, label

    def _run(self, trials: Trials, journal: Journal, text: str) -> Self:
        jobs, corpus = jobs_of(self.runs, self.sweep), trials.corpus
        left = [job for job in jobs if job not in journal.done]
        n_threads = CognitiveMap(n_threads=self.n_threads)._threads()
        with closing(trials.results(left, n_threads, self.verbose)) as finished:
            for job, records in finished:
                journal.add(job, records)
        sizes = [len(corpus.classes) * count for count in (trials.per_class - trials.n_held_out, trials.n_held_out)]
        results = Results([record for job in jobs for record in journal.done[job]], corpus.classes, *sizes)

        kept = str(results.best() if self.keep == "best" else self.keep)
        always_two = kept.isdecimal() and int(kept) not in CRISP
        features, som = trials.final(name := str(int(kept) - FUZZY_STEP) if always_two else kept)
        self._features, self._text = features, text
        self.som_ = som.set_params(fuzzy=True, ratio=None if always_two else self.ratio)
        self._results, self.notes_, self.findings_ = results, corpus.notes, findings(results)
        self.results_, self.alternatives_ = results.configurations(), results.alternatives()
        self.sweep_, self.runs_ = results.sweep(), results.each_run()
        # The best of many has too high an accuracy of its own. A fuzzy map's first guess is that of the map it shares.
        accuracy = results.fair_accuracy() if self.keep == "best" else results.of(name)["accuracy"].to_numpy()
        own = {"kept": kept, "kept_accuracy": float(accuracy.mean()) if len(accuracy) else None}
        self.summary_ = {"texts": len(corpus.codes), "per_class": trials.per_class} | own | results.summary()
        return self

    def _table_of(self, X: Any) -> Table:
        check_is_fitted(self)
        if isinstance(X, str) and not os.path.exists(X):
            raise ValueError(f"There is no file {quoted(X)}. To place one text, pass [text].")
        is_column = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
        return Table(checked_texts(X).alias(self._text).to_frame()) if is_column else self._read_rows(X)

    def _read_rows(self, source: Any, **reading: Any) -> Table:
        return _table_with(self._text, source, **reading)

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> tuple[pl.DataFrame, list[str]]:
        """For the command, which also says how far the classes can be trusted."""
        rows, notes = self._placed_rows(table)
        return rows, [*notes, worth(self.summary_), CAUTION]

    def _placed_rows(self, table: Table) -> tuple[pl.DataFrame, list[str]]:
        places, notes = self._places(table)
        rows, renamed = append_places(table, places, lacking=None)
        return rows, [*table.notes, *renamed, *notes]

    def _places(self, table: Table) -> tuple[pl.DataFrame, list[str]]:
        som = self.som_
        texts = self._features.attributes.clean(as_text(table.cells(table.require(self._text, "the texts"))))
        rows, empty = self._features.of(texts), (texts == "").to_numpy()
        rows[empty] = 0  # some metrics take no gaps, so these are placed and then struck out
        where, pairs = som.locate(rows), som._cluster_pairs(rows)
        where.units[empty], where.distances[empty], where.positions[empty], pairs[empty] = -1, np.nan, np.nan, -1
        names = pl.Series([*som.cluster_classes_, None], dtype=pl.String)
        places = place_columns(som.grid_, np.zeros(som.grid_.n_units), where).with_columns(
            som_cluster=pairs[:, 0].astype(np.int64),
            som_class=names.gather(pairs[:, 0]),
            som_second_class=names.gather(np.where(pairs[:, 1] == pairs[:, 0], -1, pairs[:, 1])),
        )
        if not len(lost := np.flatnonzero(empty)):
            return places, []
        what = "whose text is empty, or only URLs and masked words"
        return places, [f"Unit -1 and no class mark {counted(len(lost), 'row')} {what}: {table.places(lost)}."]

    def _to_state(self) -> State:
        check_is_fitted(self)
        attributes, space = self._features
        return super()._to_state() | {
            "column": self._text,
            "attributes": attributes._to_state(),
            "space": None if space is None else space.to_state(),
            "som": self.som_._to_state(),
            "summary": self.summary_,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        study = super()._from_state(state)
        space = None if state["space"] is None else LatentSpace.from_state(state["space"])
        study._features = Features(StyleAttributes._from_state(state["attributes"]), space)
        study._text = str(state["column"])
        study.som_, study.summary_ = CognitiveMap._from_state(state["som"]), dict(state["summary"])
        study._assign(study._table_of(["a check that its parts fit together"]), None, None)
        return study


def _table_with(text: str, source: Any, **reading: Any) -> Table:
    """In a file, the commas of a lone column of texts part no cells, and a blank line is an empty text."""
    return read_table(paths, text=[str(text)], **reading) if (paths := paths_in(source)) else as_table(source)
