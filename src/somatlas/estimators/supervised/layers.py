"""The layers of a `LayeredSOM`: which columns of the input each is, and which features they become."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Self, TypeAlias

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_array

from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.checks import MatrixLike
from somatlas.estimators.labels import classes_from_state, classes_to_state, encode_labels
from somatlas.io.archive import State
from somatlas.io.words import counted, listed, quoted
from somatlas.quality.rows import factorize_labels

LayerColumns: TypeAlias = str | int | slice | Sequence[str | int]
Sources: TypeAlias = list[str | int]  # a frame's names, or an array's positions
Block: TypeAlias = nw.DataFrame | nw.Series | np.ndarray


@dataclass(frozen=True)
class Layer:
    """A block of `width` features: numbers, or the indicators of `classes`.

    `sources` are its columns, if it came from a table or a frame. A layer that `is_flat` was one-dimensional.
    """

    name: str
    width: int
    sources: Sources | None
    classes: np.ndarray | None
    is_flat: bool

    @classmethod
    def of(cls, name: str, block: Block, sources: Sources | None) -> Self:
        """Find what kind of layer a block is."""
        if sources is None and isinstance(block, nw.DataFrame):
            sources = list(block.columns)
        if (labels := _as_column(block)) is not None and _holds_classes(labels):
            classes = encode_labels(np.array(_list_labels(labels), object))[0]
            return cls(name, len(classes), sources, classes, True)
        return cls(name, _read_numbers(name, block).shape[1], sources, None, len(block.shape) == 1)

    def select(self, table: MatrixLike) -> Block | None:
        """Return the layer's columns of a `table`, or None if it has none of them."""
        block, sources = _as_block(table), self.sources or []
        present = _list_columns(block)
        if len(absent := [source for source in sources if source not in present]) == len(sources):
            return None
        if absent:
            raise InputError(f"X lacks {listed([*map(quoted, absent)])} of the layer {quoted(self.name)}.")
        return _take(block, sources)

    def encode(self, block: Block) -> np.ndarray:
        """Return the features, shape (n_rows, width). A class that the layer has not seen is a missing value."""
        if self.classes is not None:
            if (labels := _as_column(block)) is None:
                raise InputError(f"The layer {quoted(self.name)} must be one column of classes.")
            codes, present = factorize_labels(np.array(_list_labels(labels), object), len(labels))
            known = {label: i for i, label in enumerate(self.classes.tolist())}
            codes = np.array([*(known.get(label, -1) for label in present), -1])[codes]
            return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(self.width))
        if isinstance(block, nw.DataFrame) and self.sources and isinstance(self.sources[0], str):
            if {*block.columns} != {*self.sources}:
                raise InputError(
                    f"The layer {quoted(self.name)} needs the columns {listed([*map(quoted, self.sources)])}."
                )
            block = _take(block, self.sources)
        if (numbers := _read_numbers(self.name, block)).shape[1] != self.width:
            fault = f"has {counted(numbers.shape[1], 'column')}, and had {self.width:,} in training"
            raise InputError(f"The layer {quoted(self.name)} {fault}.")
        return numbers

    def to_state(self) -> State:
        return vars(self) | {"classes": None if self.classes is None else classes_to_state(self.classes)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        classes = None if state["classes"] is None else classes_from_state(state["classes"])
        match state:
            case {"name": str(name), "width": int(width), "sources": list() | None as sources, "is_flat": bool(flat)}:
                is_named = all(isinstance(source, str | int) for source in sources or ())
                if is_named and width > 0 and (classes is None or len(classes) == width):
                    return cls(name, width, sources, classes, flat)
        raise InputError("one of its layers is not valid")


def split_layers(X: object, layers: Mapping[str, LayerColumns] | None) -> dict[str, tuple[Block, Sources | None]]:
    """Return each layer's block, with its columns if `layers` picks them from a table."""
    named = X if layers is None else layers
    if not isinstance(named, Mapping) or not named or not all(isinstance(name, str) for name in named):
        start = "X must be a dict with a block of columns under each layer's name, or else "
        raise InputError(start, Parameter("layers"), " must be a dict that gives each name its columns of X.")
    if layers is None:
        return {name: (_as_block(block), None) for name, block in named.items()}
    table = _as_block(X)
    chosen = {name: _find_sources(name, columns, _list_columns(table)) for name, columns in layers.items()}
    owners: dict[str | int, str] = {}
    for name, sources in chosen.items():
        for source in sources:
            if owners.setdefault(source, name) != name:  # it would be predicted from itself
                raise InputError(f"The column {quoted(source)} is in two layers: {listed([owners[source], name])}.")
    return {name: (_take(table, sources), sources) for name, sources in chosen.items()}


def _find_sources(name: str, columns: LayerColumns, present: Sources) -> Sources:
    found: Sources = []
    for wanted in [columns] if isinstance(columns, str | Integral | slice) else list(columns):  # type: ignore[arg-type]
        if isinstance(wanted, slice):
            matches = present[wanted]
        elif isinstance(wanted, Integral):
            matches = [present[int(wanted)]] if -len(present) <= int(wanted) < len(present) else []
        else:
            pattern = str(wanted).replace("[", "[[]").replace("?", "[?]")
            matches = [wanted] if wanted in present else [each for each in present if fnmatchcase(str(each), pattern)]
        if not matches:
            raise InputError(f"X has no column {quoted(wanted)} for the layer {quoted(name)}.")
        found += matches
    if not found:
        raise InputError(f"The layer {quoted(name)} has no columns.")
    return [*dict.fromkeys(found)]


def _as_block(values: object) -> Block:
    block = nw.from_native(values, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(block, nw.DataFrame | nw.Series):
        return block
    with checks.as_input_error():
        array = np.asarray(values)
    if array.ndim not in (1, 2):
        raise InputError(
            f"A layer or a table must be a data frame or an array of 1 or 2 dimensions; got {quoted(values)}."
        )
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), None, array)  # type: ignore[call-overload]
    # NumPy would spell out a NaN among texts.
    return np.array(values, object) if array.dtype.kind == "U" and isinstance(values, list | tuple) else array


def _list_columns(table: Block) -> Sources:
    if len(table.shape) != 2:
        raise InputError("X must be a table of rows and columns.")
    return list(table.columns) if isinstance(table, nw.DataFrame) else [*range(table.shape[-1])]


def _take(table: Block, sources: Sources) -> Block:
    """Return these columns. A single one comes as a series."""
    indices = {source: i for i, source in enumerate(_list_columns(table))}
    positions = [indices[source] for source in sources]
    return table[:, positions[0] if len(positions) == 1 else positions]  # type: ignore[index]


def _as_column(block: Block) -> nw.Series | np.ndarray | None:
    if len(block.shape) == 1:
        return block
    return block[:, 0] if block.shape[-1] == 1 else None  # type: ignore[index]


def _list_labels(column: nw.Series | np.ndarray) -> list[object]:
    return column.tolist() if isinstance(column, np.ndarray) else column.to_list()


def _holds_classes(column: nw.Series | np.ndarray) -> bool:
    if isinstance(column, nw.Series) and column.dtype != nw.Object:
        return column.dtype in (nw.String, nw.Categorical, nw.Enum, nw.Boolean)
    is_plain = isinstance(column, np.ndarray) and column.dtype.kind in "iuf"
    return not is_plain and any(isinstance(label, str | bool) for label in _list_labels(column))


def _read_numbers(name: str, block: Block) -> np.ndarray:
    values = block if isinstance(block, np.ndarray) else block.to_native()
    try:
        numbers = check_array(values, dtype=np.float64, ensure_2d=False, ensure_all_finite="allow-nan")
    except (ValueError, TypeError) as error:
        raise InputError(f"The layer {quoted(name)} must be numbers, or one column of classes: {error}") from error
    return numbers.reshape(len(numbers), -1)
