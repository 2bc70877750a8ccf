"""`Study`: everything that `somatlas study` does, and the model that then classifies new texts."""

import os
from typing import Self, Unpack

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import Assignment, TableSource, return_assigned
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.options import Missing, resolve_missing
from somatlas.atlas.placement import append_results, tabulate_location
from somatlas.atlas.workflow import Workflow
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators import checks
from somatlas.estimators.checkpoint import PathLike
from somatlas.estimators.checks import MatrixLike, RandomState
from somatlas.io.archive import State
from somatlas.io.output.write import as_text
from somatlas.io.read import list_paths, read_table
from somatlas.io.tables.schema import ReadOptions
from somatlas.io.tables.table import Table, as_table
from somatlas.io.words import counted, quoted
from somatlas.methods.cognitive.estimator import CognitiveMap
from somatlas.methods.cognitive.study import design
from somatlas.methods.cognitive.study.corpus import EMPTY_TEXT, MIN_PER_CLASS, LabelledTexts
from somatlas.methods.cognitive.study.design import Record
from somatlas.methods.cognitive.study.experiment import Experiment, TextFeatures
from somatlas.methods.cognitive.study.results import CAUTION, StudyResults
from somatlas.quality.rows import is_missing
from somatlas.text.inputs import check_texts
from somatlas.text.latent import LatentSpace
from somatlas.text.style.attributes import StyleAttributes

_MAX_RUNS = 1000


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
        How many times the texts are drawn and all maps are trained.
    per_class : int, optional
        The texts that a run takes of each class. By default all of the smallest class, up to 256.
    min_class : int, optional
        Leave out the classes that have fewer texts than this.
    attributes : StyleAttributes, optional
        For other word lists, rates per word, or more masked words. They are always scaled by the training texts.
    mask_labels : bool, default=True
        Remove the classes' names from the texts.
    missing : code or list of codes, optional
        Labels that stand for a missing one, as for `Atlas`.
    n_epochs : int, default=40
        The most epochs that a map gets.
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
    random_state, verbose
        As for `SOM`, but the seed is 0 by default.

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
        What ``somatlas study --json`` prints.
    som_ : CognitiveMap
        The kept map. It and `summary_` are what a saved study holds.

    Examples
    --------
    >>> texts = [f"{'so good! ' * n}" for n in range(4, 12)] + [f"{'why not? ' * n}" for n in range(4, 12)]
    >>> study = Study(runs=2, sweep=False).fit(texts, ["cheer"] * 8 + ["doubt"] * 8)
    >>> study.results_.height, study.predict(["why? why not? why so? why me? how? who? when?"])[0]
    (36, 'doubt')
    """

    summary_: Record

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
        missing: Missing | None = None,
        n_epochs: int = 40,
        tol: float | None = 0.05,
        sweep: bool = True,
        keep: int | str = "best",
        ratio: float = 1.5,
        checkpoint: PathLike | None = None,
        n_threads: int | None = None,
        random_state: RandomState = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.text = text
        self.label = label
        self.runs = runs
        self.per_class = per_class
        self.min_class = min_class
        self.attributes = attributes
        self.mask_labels = mask_labels
        self.missing = missing
        self.n_epochs = n_epochs
        self.tol = tol
        self.sweep = sweep
        self.keep = keep
        self.ratio = ratio
        self.checkpoint = checkpoint
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: ArrayLike | None = None) -> Self:
        """Run the study.

        Parameters
        ----------
        X : data frame, path or list of str
            A table with the columns `text` and `label`, or the texts.
        y : array of shape (n,), optional
            The texts' labels, if `X` is not a table.
        """
        return self._train(self._prepare(X, y))

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the class of each text, or None for an empty one.

        Parameters
        ----------
        X : data frame, path or list of str
        """
        return self._classify(self._load_texts(X))[0]["som_class"].to_numpy()

    def assign(self, X: MatrixLike) -> MatrixLike:
        """Return the texts or the table's rows with their positions on the map, ``som_class`` and ``som_second_class``.

        Parameters
        ----------
        X : data frame, path or list of str
        """
        rows, notes = self._append_classes(self._load_texts(X))
        return return_assigned(X.to_frame() if hasattr(X, "to_frame") else X, rows, notes)

    def _prepare(self, X: MatrixLike, y: ArrayLike | None = None) -> Experiment:
        """Check everything and count the texts' attributes, which is quick beside `_train`."""
        if checks.check_count(self.runs, 1, "runs") > _MAX_RUNS:
            raise InputError(Parameter("runs", self.runs), f" is above the limit of {_MAX_RUNS:,}.")
        checks.check_choice(str(self.keep), ["best", *design.ALTERNATIVES, *map(str, design.CONFIGURATIONS)], "keep")
        n_epochs = checks.check_count(self.n_epochs, 1, "n_epochs")
        tol = None if self.tol is None else checks.check_positive(self.tol, "tol")
        per_class = None if self.per_class is None else checks.check_count(self.per_class, MIN_PER_CLASS, "per_class")
        min_class = 0 if self.min_class is None else checks.check_count(self.min_class, 1, "min_class")
        if not isinstance(self.attributes, StyleAttributes | None):
            raise InputError(Parameter("attributes"), f" must be a StyleAttributes; got {self.attributes!r}.")
        CognitiveMap(ratio=self.ratio)._check_params()
        checks.check_n_threads(self.n_threads)

        table, text, label = self._load_labelled(X, y)
        reader = CellReader(table, missing=resolve_missing(self.missing, table))
        corpus = LabelledTexts(reader, text, label, self.attributes or StyleAttributes(), self.mask_labels, min_class)
        jobs = design.list_jobs(self.runs, self.sweep)
        template = CognitiveMap(n_epochs=n_epochs, tol=tol, verbose=False)
        seed = checks.draw_seed(self.random_state)
        return Experiment(corpus, jobs, corpus.choose_per_class(per_class), template, seed, self.checkpoint)

    def _train(self, experiment: Experiment) -> Self:
        corpus = experiment.corpus
        records = experiment.run(checks.check_n_threads(self.n_threads), self.verbose)
        n_test = len(corpus.classes) * experiment.test_per_class
        results = StudyResults(records, corpus.classes, len(corpus.classes) * experiment.per_class - n_test, n_test)
        kept = str(results.find_best() if self.keep == "best" else self.keep)
        trained = next((crisp for crisp, fuzzy in design.FUZZY_TWINS.items() if fuzzy == kept), kept)
        self._features, som = experiment.fit_final(trained)
        self.som_ = som.set_params(fuzzy=True, ratio=self.ratio if trained == kept else None)
        self._text = corpus.text_column
        self._layout = corpus.layout
        self._results = results
        self.notes_ = corpus.notes
        self.findings_ = results.describe_findings()
        self.results_ = results.tabulate_configurations()
        self.alternatives_ = results.tabulate_alternatives()
        self.sweep_ = results.tabulate_sweep()
        self.runs_ = results.tabulate_runs()
        # The best of many has too high an accuracy of its own. A fuzzy map's first guess is that of its crisp twin.
        accuracy = results.cross_fit_accuracy() if self.keep == "best" else results.get_runs(trained)["accuracy"]
        self.summary_ = {
            "texts": len(corpus.codes),
            "per_class": experiment.per_class,
            "kept": kept,
            "kept_accuracy": float(np.mean(list(accuracy))) if len(accuracy) else None,
            **results.summarize(),
        }
        return self

    def _load_labelled(self, X: MatrixLike, y: ArrayLike | None) -> tuple[Table, str, str]:
        """Return a table, and the names of its columns of texts and of labels."""
        if y is not None:
            texts = check_texts(X)
            labels = np.asarray(y, object)
            if labels.shape not in ((len(texts),), (len(texts), 1)):
                raise InputError(f"X has {len(texts):,} texts, but y has the shape {labels.shape}.")
            text = self.text or "text"
            names = ["" if is_missing(label) else str(label) for label in labels.flat]
            return Table(pl.DataFrame({text: texts, f"{text} label": names})), text, f"{text} label"
        if self.text is None or self.label is None:
            raise InputError("Name the columns, as in Study('posts', label='type'), or call fit(texts, labels).")
        table = _load_table(X, self.text)
        text, label = table.require(self.text, "the texts"), table.require(self.label, "the labels")
        if text == label:
            raise InputError(f"Column {quoted(text)} cannot be both the texts and their labels.")
        return table, text, label

    def _load_texts(self, X: MatrixLike) -> Table:
        check_is_fitted(self)
        if isinstance(X, str) and not os.path.exists(X):
            raise InputError(f"There is no file {quoted(X)}. To place one text, pass [text].")
        is_column = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
        return Table(check_texts(X).alias(self._text).to_frame()) if is_column else self._read_rows(X)

    def _read_rows(self, source: TableSource, **reading: Unpack[ReadOptions]) -> Table:
        return _load_table(source, self._text, **self._with_layout(reading))

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> Assignment:
        """For the command, which also says how far the classes can be trusted."""
        rows, notes = self._append_classes(table)
        accuracy, chance = self.summary_["kept_accuracy"], self.summary_["chance"]
        trust = "This map could not be tested on held-out texts."
        if accuracy is not None:
            trust = f"On held-out texts, such a map's first class was right for {accuracy:.1%}"
            trust += f", and chance is {chance:.1%}."
        return rows, [*notes, trust, CAUTION]

    def _append_classes(self, table: Table) -> Assignment:
        columns, notes = self._classify(table)
        rows, renamed = append_results(table, columns, lacking=None)
        return rows, [*table.notes, *renamed, *notes]

    def _classify(self, table: Table) -> Assignment:
        """Return each row's position, cluster and classes, and a note on the empty texts."""
        som = self.som_
        texts = self._features.attributes.clean(as_text(table.cells(table.require(self._text, "the texts"))))
        rows = self._features.transform(texts)
        empty = np.flatnonzero((texts == "").to_numpy())
        rows[empty] = 0  # some metrics take no missing values, so these are placed and then struck out
        location = som.locate(rows)
        pairs = som._find_cluster_pairs(som._read_rows(rows))
        location.units[empty] = pairs[empty] = -1
        location.distances[empty] = location.positions[empty] = np.nan
        names = pl.Series([*som.cluster_classes_, None], dtype=pl.String)
        columns = tabulate_location(som.grid_, np.zeros(som.grid_.n_units), location).with_columns(
            som_cluster=pairs[:, 0].astype(np.int64),
            som_class=names.gather(pairs[:, 0]),
            som_second_class=names.gather(np.where(pairs[:, 1] == pairs[:, 0], -1, pairs[:, 1])),
        )
        if not len(empty):
            return columns, []
        return columns, [f"Unit -1 and no class mark {counted(len(empty), 'row')} {EMPTY_TEXT}: {table.places(empty)}."]

    def _describe_outcome(self) -> list[str]:
        """Return the paragraphs that the command prints."""
        summary = self.summary_
        saved = f"Saved {design.describe_map(summary['kept'])}, for somatlas assign."
        other, accuracy = max(summary["alternatives"].items(), key=lambda pair: pair[1])
        if self.keep == "best" and accuracy > summary["best"]["accuracy"]:
            advice = f" The map {other!r} did better. To save it instead, run again with "
            saved = Message(saved, advice, Parameter("keep", other), ".")
        return [*self.findings_, CAUTION, saved]

    def _describe_page(self) -> str:
        return "The page holds the classes' names, and no text or other cell of any row."

    def _page(self, title: str | None, command: str = "") -> str:
        from somatlas.methods.cognitive.study.page import render_study  # which brings in matplotlib

        if not hasattr(self, "_results"):
            raise InputError("A saved study holds its map but not its runs, so it has no page. Fit it again.")
        return render_study(self._results, self.som_, self.summary_["kept"], self.notes_, title or "Study", command)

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
        study._features = TextFeatures(StyleAttributes._from_state(state["attributes"]), space)
        study._text = str(state["column"])
        study.som_ = CognitiveMap._from_state(state["som"])
        study.summary_ = dict(state["summary"])
        study._assign(study._load_texts(["a check that its parts fit together"]), None, None)
        return study


def _load_table(source: TableSource, text: str, **reading: Unpack[ReadOptions]) -> Table:
    """In a file, a lone column of texts is not split at its commas, and a blank line is an empty text."""
    paths = list_paths(source)
    return read_table(paths, text=[str(text)], **reading) if paths else as_table(source)
