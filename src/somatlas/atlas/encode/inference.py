"""What a column holds: quantities, categories, or nothing that a map can use."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from somatlas.atlas.encode.cells import CellReader, Parsed, typed_kind
from somatlas.atlas.encode.columns import QUANTITIES, Category, ColumnData, Quantity
from somatlas.io.tables.dates import dates_from_numbers
from somatlas.io.tables.numbers import CURRENCY_CODES
from somatlas.io.words import MISSING, quoted

MAX_LEVELS = 1000
_FEW_LEVELS = 20
_MOST_WAVES = 5
_SAMPLE = 500
_ID_WORDS = {"id", "uid", "uuid", "guid"}
_CODE_WORDS = {*_ID_WORDS, "code", "zip", "phone", "isbn"}
_COUNTER_WORDS = {*_CODE_WORDS, "no", "nr", "number", "key"}
_COUNTER_NAME = re.compile(r"(?i)index|idx|row|#")
_NUMBERED_NAME = re.compile(rf"(?!{CURRENCY_CODES})[A-Za-z]+[ _-]?\d{{1,3}}")  # such as Q1 or Grade 10
_SAVED_INDEX = re.compile(r"unnamed_1|Unnamed: 0|__index_level_0__|rownames|")  # as pandas and R leave it


def read_column(
    reader: CellReader, name: str, chosen_type: str | None = None, insist: bool = False
) -> ColumnData | str:
    """Read the column `name` as `chosen_type`, or as what it seems to hold. Or say why a map cannot use it.

    With `insist` or a chosen type, even a column that looks like an identifier is used.
    """
    cells = reader.table.cells(name)
    if cells.null_count() == len(cells):
        return "empty"
    if chosen_type in QUANTITIES:
        parsed = reader.parse(Quantity(name, chosen_type))
        if len(parsed.strays) and not parsed.n_read:
            raise ValueError(reader.stray_report(parsed) + ".")
        return _quantity(reader, parsed)
    if chosen_type is not None:
        return _category(reader, name, insist=True, keeps_case=chosen_type == "code")
    if (guess := as_quantity(reader, name)) is None:
        if cells.dtype.is_nested() or cells.dtype.is_object() or isinstance(cells.dtype, pl.Binary):
            return "lists or other objects"
        return _category(reader, name, insist)
    if guess.column.kind == "number" and not insist and (known := _whole_numbers(guess.values)) is not None:
        if _is_identifier(name, known, _steps(reader, guess.values)):
            return "an identifier"
        # store_id = 3 is no more than store_id = 2
        if name_words(name)[-1] in _CODE_WORDS or name.lower().endswith("code"):
            return _category(reader, name, insist)
        if known.min() >= 19000101 and known.max() < 21000101 and not np.isnan(dates_from_numbers(known)).any():
            guess = reader.parse(Quantity(name, "date"))
    return _quantity(reader, guess)


def years_as_waves(found: ColumnData) -> ColumnData:
    """Turn a column of only a few calendar years into categories, and leave any other as it is.

    Such years name the waves of a study. Standardized, the first and last would lie 2 or more deviations apart where
    any other two categories lie 1 apart, and the map would spend one of its two directions on them.
    """
    values = _whole_numbers(found.values) if found.column.kind == "number" else None
    if values is None or values.min() < 1900 or values.max() > 2100:
        return found
    years = np.unique(values)
    if len(years) > min(_MOST_WAVES, len(values) / 2):
        return found
    column = Category(found.column.name, tuple(f"{year:.0f}" for year in years))
    return ColumnData(column, np.where(np.isnan(found.values), -1, np.searchsorted(years, found.values)))


def as_quantity(reader: CellReader, name: str) -> Parsed | None:
    """Read a column as the kind of quantity that it seems to hold, if any."""
    cells = reader.table.cells(name)
    if (dtype := cells.dtype) != pl.String:
        return None if (kind := typed_kind(dtype)) is None else reader.parse(Quantity(name, kind))
    present = cells.drop_nulls() if cells.has_nulls() else cells
    sample = (present if len(present) < _SAMPLE else present.gather_every(1 + len(present) // _SAMPLE)).to_list()
    if _are_codes(sample) or not (name in reader.ahead or _may_be_quantities(sample)):
        return None
    for kind in QUANTITIES:
        parsed = reader.parse(Quantity(name, kind))
        n_read, n_strays = reader.counts(parsed)
        if n_strays < max(1, n_read):
            # Where a word is a regular answer beside a few numbers, as in 1, 2, 3, "more", all are categories.
            is_scale = n_strays > max(1, 0.05 * n_read) and present.n_unique() <= min(_FEW_LEVELS, len(present) // 2)
            return None if is_scale else parsed
    return None


def _filled(cells: list[str]) -> Iterator[str]:
    return (cell for cell in map(str.strip, cells) if cell.lower() not in MISSING)


def _are_codes(cells: list[str]) -> bool:
    """Digits with zeros in front are codes, such as 02134."""
    return all(map(str.isdigit, _filled(cells))) and any(cell[0] == "0" and len(cell) > 2 for cell in _filled(cells))


def _may_be_quantities(cells: list[str]) -> bool:
    """A cheap look, which spares names and prose the parsing."""
    counts = Counter(_filled(cells))
    with_digits = (cell for cell in counts if len(cell) < 50 and any(map(str.isdigit, cell)))
    return 2 * sum(counts[cell] for cell in with_digits if not _NUMBERED_NAME.fullmatch(cell)) >= counts.total()


def _quantity(reader: CellReader, parsed: Parsed) -> ColumnData | str:
    values = reader.accept(parsed)
    if not parsed.n_read:
        return "empty"
    return ColumnData(parsed.column, values)


def _category(reader: CellReader, name: str, insist: bool, keeps_case: bool = False) -> ColumnData | str:
    cells = reader.table.cells(name).drop_nulls()
    # Far too many spellings for any tidying to matter: decide without reading each of them.
    n_spellings = cells.n_unique()
    partly_seen = reader.table.part is not None and name in reader.table.part.varied
    if not insist and (partly_seen or n_spellings > 10 * MAX_LEVELS or (n_spellings > MAX_LEVELS and _is_prose(cells))):
        return _why_too_varied(cells, n_spellings, len(cells), partly_seen)
    n_notes = len(reader.notes)
    column, values = reader.categories(name, keeps_case)
    n_levels, n_present = len(column.levels), reader.table.count(values >= 0)
    if not n_levels:
        return "empty"
    all_different = n_levels == n_present > 1 and len(values) > 2
    if not insist and (all_different or n_levels > min(MAX_LEVELS, max(_FEW_LEVELS, n_present / 2))):
        del reader.notes[n_notes:]
        return _why_too_varied(cells, n_levels, n_present)
    if not insist and name_words(name)[-1] in _ID_WORDS and n_levels > min(_FEW_LEVELS, n_present / 5):
        return "an identifier"  # of customers or patients, each with several rows
    n_numbers = reader.table.count(_are_numbers(column, values)) if cells.dtype == pl.String else 0
    if 0 < n_numbers < n_present < 2 * n_numbers:
        reader.notes.append(f"The column {quoted(name)} mixes numbers and words, and is read as categories.")
    return ColumnData(column, values)


def _are_numbers(column: Category, values: np.ndarray) -> np.ndarray:
    numeric = pl.Series(column.levels).cast(pl.Float64, strict=False).is_not_null().to_numpy()
    return np.append(numeric, False)[values]


def _is_prose(cells: pl.Series) -> bool:
    sample = cells.head(_SAMPLE).cast(pl.String).to_list()
    return sum(len(cell) > 40 or len(cell.split()) > 3 for cell in sample) > len(sample) / 2


def _why_too_varied(cells: pl.Series, n_levels: int, n_present: int, partly_seen: bool = False) -> str:
    if _is_prose(cells):
        return "free text"
    count = f"over {MAX_LEVELS:,}" if partly_seen else f"{n_levels:,}"
    return "an identifier" if n_levels > 0.9 * n_present else f"{count} different values, too many for categories"


def name_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def _whole_numbers(values: np.ndarray) -> np.ndarray | None:
    """Return the values that are not gaps, if there are any and all are whole."""
    if 0 < float(values[0]) % 1 < 1:
        return None
    known = values[~np.isnan(values)]
    return known if len(known) and np.isfinite(known).all() and (known == np.round(known)).all() else None


def _steps(reader: CellReader, values: np.ndarray) -> np.ndarray | int:
    """How many rows lie from each known value to the next: more than one in a sample."""
    part = reader.table.part
    return 1 if part is None or reader.table.copies is None else np.diff(part.indices[~np.isnan(values)])


def _is_identifier(name: str, values: np.ndarray, steps: np.ndarray | int) -> bool:
    """Whether whole numbers only tell the rows apart, by their name or because they count them."""
    if len(values) < 3:
        return False
    if values[0] in (0, 1) and len(values) >= 10 and (np.diff(values) == steps).all():
        return True
    if _SAVED_INDEX.fullmatch(name):
        return True
    words = name_words(name)
    named = _COUNTER_NAME.fullmatch(name) or words[0] == "id" or words[-1] in _COUNTER_WORDS
    # A name like geonameid says less, since "paid" ends the same way, so it takes many rows without one repeat.
    suspect = named or (words[-1].endswith("id") and len(values) >= 1000)
    return bool(suspect) and len(np.unique(values)) == len(values)
