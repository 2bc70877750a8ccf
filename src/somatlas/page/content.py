"""What the atlas page shows. Unless it says otherwise, an array has an entry for each unit. Every string is text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import polars as pl

FileWriter: TypeAlias = Callable[[Path], object]


class Recipe(NamedTuple):
    """How to repeat a run, plainly and with the edits that its page saves. `spell` words a message for its user."""

    plain: str
    with_edits: str
    spell: Callable[[str], str] = str


class Contents(NamedTuple):
    """What a page gives away: in a few words, as a sentence that names the rows and columns, and in detail."""

    brief: str = ""
    summary: str = ""
    details: str = ""


class RenderedPage(NamedTuple):
    """A page's HTML, what it holds, and a writer for each file that it needs in a folder beside it."""

    html: str
    contents: Contents
    files: Mapping[str, FileWriter]


@dataclass
class ScaleLayer:
    """A colouring of the map on a scale.

    `shades` run from 0 to 1, with NaN for a blank unit, and `ticks` label the shades 0, 0.5 and 1. `values` are what
    the pointer shows: of the `kind` "number", "date" (days since 1970), "time" (hours) or "duration" (seconds).
    """

    title: str
    shades: np.ndarray
    values: np.ndarray
    ticks: Sequence[str]
    note: str = ""
    kind: str = "number"
    unit: str = ""
    palette: str = "values"


@dataclass
class ClassLayer:
    """A colouring by categories. `classes` index `names`, with -1 for a blank unit, and `shares` say how surely."""

    title: str
    classes: np.ndarray
    names: Sequence[str]
    shares: np.ndarray
    note: str = ""


Layer = ScaleLayer | ClassLayer


@dataclass
class HistogramAxis:
    """The scale of a histogram, on which bin i reaches from i to i + 1.

    `means` are the units' true means, and `mean` is the whole table's, if it may be shown. Where the page needs to
    read the scale, `values` are what it reads at even steps from `first` to `last`.
    """

    ends: Sequence[str]
    means: np.ndarray
    mean: float | None
    kind: str
    unit: str
    first: float = 0.0
    last: float = 0.0
    values: np.ndarray | None = None
    answer: str = ""  # in a column of yes and no, the one whose share the mean is


@dataclass
class Distribution:
    """A column's weight by unit and bin, as compressed sparse rows. Bin `size` holds the missing values.

    The bins are the categories `names`, or stretches of an `axis`.
    """

    title: str
    size: int
    starts: np.ndarray
    bins: np.ndarray
    weights: np.ndarray
    names: Sequence[str] | None = None
    axis: HistogramAxis | None = None


@dataclass
class Cut:
    """One stop of the slider. `key` marks the edits that are made to it, and the lists have an entry per cluster."""

    labels: np.ndarray
    key: str
    traits: Sequence[Sequence[str]]
    descriptions: Sequence[str]
    captions: Sequence[str]
    evidence: Sequence[str]


@dataclass
class GroupShares:
    """The groups to compare, with the rows in each, and a hit map for each of the largest."""

    distribution: Distribution
    sizes: np.ndarray
    layers: Sequence[Layer]


@dataclass
class ParsedCells:
    """A column as it was read, where its cells are not plain numbers but such as dates or ``1.234,5``.

    `levels` are the words of ordered answers, each with its rank.
    """

    kind: str
    numbers: np.ndarray
    unit: str = ""
    levels: Sequence[tuple[str, float]] | None = None


@dataclass
class CodedColumn:
    """A dictionary-encoded column: `codes` index its distinct `cells`. Without them, there is a cell for each row."""

    cells: pl.Series
    codes: np.ndarray | None
    values: ParsedCells | None
    blanks: Sequence[str]


class WholeTable(Protocol):
    """All the rows of a table of which the page holds a sample."""

    width: int
    numbers: np.ndarray
    units: np.ndarray
    distances: np.ndarray

    def encode_column(self, j: int) -> CodedColumn:
        """Return column j."""

    def make_key(self) -> str:
        """Hash the cells and their units."""


@dataclass
class PageRows:
    """The rows that the page holds, out of `total`. `names`, `cells` and `values` have an entry for each column.

    So has `blanks`: the cells other than empty ones that were read as missing.
    """

    names: Sequence[str]
    cells: Sequence[pl.Series]
    values: Sequence[ParsedCells | None]
    numbers: np.ndarray
    units: np.ndarray
    distances: np.ndarray
    total: int
    blanks: Sequence[Sequence[str]]
    whole: WholeTable | None = field(default=None, metadata={"stays_out": True})


@dataclass
class MapData:
    """What the scripts get. `positions` are the units' (x, y), and `edits` the clusters that the page opens with."""

    shape: tuple[int, int]
    topology: str
    positions: np.ndarray
    hits: np.ndarray
    weights: np.ndarray
    overview: Sequence[Layer]
    cluster_noun: str = "cluster"
    cuts: Sequence[Cut] = ()
    edits: dict[str, Any] = field(default_factory=dict)
    columns: Sequence[Layer] = ()
    distributions: Sequence[Distribution] = ()
    label: Distribution | None = None
    groups: GroupShares | None = None
    rows: PageRows | None = None


@dataclass
class UnusualRow:
    """A row that lies far from its unit. `row` indexes `PageRows`. A reason is a column, its cell and the unit's."""

    row: int
    distance: str
    reasons: Sequence[tuple[str, str, str]]


@dataclass
class QualityCard:
    """A verdict, findings as (verdict, text, advice), remarks, and a table whose first row holds the headings."""

    verdict: str
    findings: Sequence[tuple[str, str, str]]
    remarks: Sequence[str]
    table: Sequence[Sequence[str]]
    meanings: dict[str, str]  # for the first cell of a row


@dataclass
class Extension:
    """Sections that a field adds below the map, from the files `name`.html, .js and .css in its `package`'s assets/.

    The template sees this object as ``extension``. The script calls ``registerExtension`` of extensions.js, and gets
    `data`, which may hold whatever `pack` takes. `links` give the header a title for the id of each section. `helpers`
    are further scripts, which run before it.
    """

    name: str
    package: str
    links: Mapping[str, str]
    data: Any = None
    helpers: Sequence[str] = ()

    def name_asset(self, suffix: str) -> str:
        return f"{self.package}:{self.name}.{suffix}"

    def list_scripts(self) -> list[str]:
        return [*(f"{self.package}:{name}" for name in self.helpers), self.name_asset("js")]


@dataclass
class Page:
    """The data, and the text around it."""

    title: str
    data: MapData
    subtitle: str
    command: str
    edits_command: str = ""  # empty if the clusters cannot be edited
    verdict: Sequence[str] = ()  # what kind of answer the clusters are, and how steady
    contents: Contents = field(default_factory=Contents)
    figures_note: str = ""
    columns_note: str = ""
    groups_note: str = ""
    sample_note: str = ""
    findings: object = None  # what findings.html shows of a label or a target
    unusual: Sequence[UnusualRow] = ()
    usual_distance: str = ""
    quality: QualityCard | None = None
    treatments: Sequence[tuple[str, str]] = ()
    notes: Sequence[str] = ()
    extensions: list[Extension] = field(default_factory=list)

    @property
    def clusters(self) -> list[str]:
        """The names or descriptions of the clusters that the page opens with, for a reader without scripts."""
        opening = next(cut for cut in self.data.cuts if cut.key == self.data.edits["map"])
        return [
            cluster["name"] or "; or ".join(opening.descriptions[k] for k in cluster["from"])
            for cluster in self.data.edits["clusters"]
        ]
