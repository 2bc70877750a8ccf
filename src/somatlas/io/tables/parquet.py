"""Parquet files, folders of them and Delta tables, as one Polars query."""

import io
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import polars as pl

from somatlas.errors import InputError, Message, Parameter
from somatlas.io.tables.decoding import name_file_in_errors
from somatlas.io.tables.schema import ColumnInfo
from somatlas.io.tables.table import with_plain_types
from somatlas.io.words import listed, quoted

_SUFFIXES = (".parquet", ".parq", ".pq")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_DELTA_LOG = "_delta_log"
# Like a Delta table, these keep the files of deleted rows.
_VERSIONED_TABLES = {"an Iceberg table": "metadata/*.metadata.json", "a Hudi table": ".hoodie"}


def scan_features(path: Path, keep: Collection[str] = ()) -> pl.LazyFrame:
    """Return a query for the columns in a file or a folder, without subfolders' keys or an index not in `keep`."""
    with name_file_in_errors(path), report_parquet_damage():
        query, index = scan_parquet(path, with_keys=False)
        return query.drop(pl.selectors.by_name([name for name in index if name not in keep]))


def scan_parquet(source: Path | bytes, with_keys: bool = True) -> tuple[pl.LazyFrame, list[str]]:
    """Return a query for a file, its content or a folder, and the columns in which pandas or Dask stored its index.

    `with_keys` adds a column for each key in the names of subfolders, as in ``year=2024``.
    """
    # Otherwise Polars panics at a time zone such as +05:30, before the column can be converted.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    if isinstance(source, bytes) or not source.is_dir():
        first = source if isinstance(source, bytes) else source.absolute()
        query = with_plain_types(pl.scan_parquet(first, glob=False))
    elif not (parts := list_parts(source.absolute())):
        raise InputError("It is a folder without .parquet files. Name the files in it that you want to read.")
    else:
        first = parts[0]
        query = _scan_delta(source) if (source / _DELTA_LOG).is_dir() else _scan_parts(source, parts, with_keys)
    stored, _ = _read_pandas_metadata(first)
    return query, [name for name in query.collect_schema() if name in stored or _UNNAMED_INDEX.fullmatch(name)]


def list_parts(folder: Path) -> list[Path]:
    """Return the Parquet files in and below a folder, with part.2 before part.10. Writers' own files are left out."""
    parts = [path.relative_to(folder) for path in folder.rglob("*") if path.suffix in _SUFFIXES and path.is_file()]
    parts = [path for path in parts if not any(name.startswith((".", "_")) for name in path.parts)]
    parts.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
    return [folder / path for path in parts]


def is_parquet_folder(folder: Path) -> bool:
    """Whether a folder holds Parquet files, and no text files but a README."""
    texts = (path for path in folder.rglob("*") if path.suffix.lower() in (".txt", ".md", ".markdown"))
    return bool(list_parts(folder)) and all(path.stem.lower() == "readme" for path in texts)


@contextmanager
def report_parquet_damage() -> Iterator[None]:
    """Turn the errors of Polars about a file into an `InputError`."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        differ = isinstance(error, pl.exceptions.SchemaError)
        fault = "Its files differ in their columns" if differ else "It is a damaged Parquet file"
        raise InputError(f"{fault} ({str(error).splitlines()[0]}).") from error


def _scan_parts(folder: Path, parts: list[Path], with_keys: bool) -> pl.LazyFrame:
    """Scan each run of parts that have the same types, and give each column a type that holds all its values."""
    _refuse_versioned(folder.absolute())
    has_keys = with_keys and all("=" in path.parent.name and path.parent != folder.absolute() for path in parts)
    runs = [list(run) for _, run in groupby(parts, lambda path: pl.scan_parquet(path, glob=False).collect_schema())]
    queries = [with_plain_types(pl.scan_parquet(run, glob=False, hive_partitioning=has_keys)) for run in runs]
    names = queries[0].collect_schema().names()
    for run, query in zip(runs, queries, strict=True):
        unshared = {*names} ^ {*query.collect_schema()}
        if differing := sorted(name for name in unshared if not _UNNAMED_INDEX.fullmatch(name)):
            which = listed([*map(quoted, differing)])
            raise InputError(
                f"Its files differ in their columns: only one of {parts[0].name} and {run[0].name} has {which}."
            )
    return queries[0] if len(queries) == 1 else pl.concat(queries, how="diagonal_relaxed")


def _refuse_versioned(folder: Path) -> None:
    for name, pattern in _VERSIONED_TABLES.items():
        if any(folder.glob(pattern)):
            raise InputError(f"It is {name}, whose files also hold deleted rows. Export its rows as Parquet.")
    logs = [*folder.rglob(_DELTA_LOG), *(parent / _DELTA_LOG for parent in folder.parents if "=" in folder.name)]
    if log := next(filter(Path.is_dir, logs), None):
        raise InputError(f"Its files belong to a Delta table, and may hold deleted rows. Name {log.parent} instead.")


def _scan_delta(folder: Path) -> pl.LazyFrame:
    try:
        from deltalake.exceptions import DeltaError
    except ImportError as error:
        raise ImportError(
            f"{folder} is a Delta table, which needs deltalake. "
            "Install the delta extra: pip install '.[delta]' in a clone of somatlas."
        ) from error
    try:
        query = pl.scan_delta(str(folder.absolute()))
        query.collect_schema()
    except DeltaError as error:
        raise InputError(f"It is a damaged Delta table ({str(error).splitlines()[0]}).") from error
    return query


def declare_orders(source: Path | bytes) -> tuple[dict[str, ColumnInfo], list[str]]:
    """Return the levels of the ordered categoricals of pandas, or a note. Polars drops their order."""
    file = list_parts(source)[0] if isinstance(source, Path) and source.is_dir() else source
    if not (names := _read_pandas_metadata(file)[1]):
        return {}, []
    try:
        import pyarrow.parquet as pq
    except ImportError:
        fault = f"The order of the categories in {listed([*map(quoted, names)])} needs pip install pyarrow, or "
        return {}, [Message(fault, Parameter("types"), ".")]
    with pq.ParquetFile(io.BytesIO(file) if isinstance(file, bytes) else file) as reader:
        batch = next(reader.iter_batches(1, columns=names), None)
    columns = {} if batch is None else dict(zip(batch.schema.names, batch.columns, strict=True))
    return {
        name: ColumnInfo(kind="ordered", levels=tuple(map(str, column.dictionary.to_pylist())))
        for name, column in columns.items()
        if hasattr(column, "dictionary")  # categories of numbers are stored as plain numbers
    }, []


def _read_pandas_metadata(file: Path | bytes) -> tuple[list[str], list[str]]:
    """Return the columns of the index, among which a range is a dict, and those of ordered categories."""
    try:
        metadata = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
        columns = metadata.get("columns", [])
        ordered = [column["field_name"] for column in columns if (column.get("metadata") or {}).get("ordered")]
        return list(metadata.get("index_columns", [])), ordered
    except (ValueError, AttributeError, TypeError, KeyError, RecursionError) as error:
        raise InputError("It is a damaged Parquet file (its pandas metadata is not valid).") from error
