"""Text to numbers, however people write them: ``1.234,5``, ``$12``, ``(3.75)``, ``15 %``, ``12 kg``."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from somatlas.io.tables.batches import by_kind
from somatlas.io.words import MISSING

CURRENCY_CODES = "EUR|USD|GBP|CHF"
_CURRENCY = rf"[A-Z]{{0,2}}\p{{Sc}}|{CURRENCY_CODES}"
_PARTS = (
    rf"^(?<open>\()?(?<sign>[-+])? ?(?<currency>{_CURRENCY})? ?(?<late_sign>-)?"
    r"(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?<exponent>[eE][-+]?[0-9]+)?"
    r" ?(?<unit>[%\p{Sc}]|[\p{L}°][\p{L}/°]{0,7}[23]?)?(?<last_sign>-)?(?<close>\))?$"
)
_OTHER_MARK = {".": ",", ",": "."}
_NUMPY_TYPES = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8}
_SAMPLE_CELLS = 50_000


def _spelling(decimal: str) -> str:
    """The pattern of digits with this decimal mark, in groups of three or, as in India, of two and then three."""
    group = f"[{_OTHER_MARK[decimal]}' ]"
    grouped = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    return f"^(?:[0-9]*|{grouped})(?:[{decimal}][0-9]*)?$"


@dataclass
class Readings:
    """The values of some cells under each decimal mark: NaN where the cell is no number under that mark."""

    by_mark: dict[str, np.ndarray]
    unit: str = ""

    @property
    def ambiguous(self) -> np.ndarray:
        """Which cells, like ``1,234``, are one number under one mark and another under the other."""
        point, comma = self.by_mark["."], self.by_mark[","]
        return (point != comma) & ~np.isnan(point) & ~np.isnan(comma)

    def decimal(self, counts: np.ndarray | None = None) -> str | None:
        """Return the mark of nearly all the cells that can be read in only one way. Each may stand for `counts`."""
        point, comma = (~np.isnan(self.by_mark[mark]) for mark in ".,")
        _, only_point, only_comma, _ = np.bincount(point + 2 * comma, counts, 4)
        return "." if only_point > 4 * only_comma else "," if only_comma > 4 * only_point else None

    def values(self, decimal: str) -> np.ndarray:
        """Read the ambiguous cells with `decimal`, and each other cell in the one way that it allows."""
        preferred = self.by_mark[decimal]
        return np.where(np.isnan(preferred), self.by_mark[_OTHER_MARK[decimal]], preferred)


def plain_numbers(frame: pl.DataFrame, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The fast path. Return a row of values for each column, and which columns those are right for.

    In those, every cell is a gap, or a number as a program writes it with this `decimal` mark. Without one it is whole.
    """
    parts = []
    for kind, places in by_kind([*map(type, frame.dtypes)]).items():
        own = frame if len(places) == frame.width else frame[:, places]
        if kind is pl.String:
            parts.append((places, *_plain_texts(own, decimal)))
        elif kind in _NUMPY_TYPES:
            parts.append((places, own.to_numpy().T.astype(np.float64, copy=False), np.ones(own.width, bool)))
    if parts and len(parts[0][0]) == frame.width:
        return parts[0][1:]
    values, plain = np.zeros(frame.shape[::-1]), np.zeros(frame.width, bool)
    for places, own_values, own_plain in parts:
        values[places], plain[places] = own_values, own_plain
    return values, plain


def _plain_texts(frame: pl.DataFrame, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    text, plain = pl.concat(frame.get_columns()).alias("cells"), np.ones(frame.width, bool)
    pointed = text if decimal == "." else text.str.replace(".", "?", literal=True)  # there a point may mark thousands
    numbers = (pointed.str.replace(",", ".", literal=True) if decimal == "," else pointed).cast(
        pl.Float64, strict=False
    )
    if numbers.null_count() > text.null_count():
        failed = (numbers.is_null() & text.is_not_null()).arg_true()
        strays = failed.filter(~text.gather(failed).str.to_lowercase().is_in(list(MISSING)))
        plain[strays.to_numpy() // frame.height] = False
    return numbers.to_numpy().reshape(frame.shape[::-1]), plain


def plain_text(cells: pl.Series) -> pl.Series:
    """Give digits, signs and spaces their ASCII forms, and make every spelling of a missing value null."""
    return cells.to_frame().select(_plain_text()).to_series()


@cache
def _plain_text() -> pl.Expr:
    text = pl.first().str.normalize("NFKC").str.replace_many(["\u2212", "\u2013", "\u2019", "\0"], ["-", "-", "'", ""])
    text = text.str.strip_chars().str.strip_prefix("'").str.replace_all(r"\s+", " ")
    return pl.when(~text.str.to_lowercase().is_in(list(MISSING))).then(text)


def read_numbers(text: pl.Series, unit: str = "", may_name_unit: bool = True) -> Readings:
    """Read cells that `plain_text` has cleaned.

    A column has one unit: `unit`, or else the one that most cells carry. A cell with another is not a number, since
    ``5 g`` among kilograms is not 5. Per cent and currency signs are also taken from a minority of the cells,
    and are the only units that cells bring unless they `may_name_unit`.
    """
    parts = text.str.extract_groups(_PARTS).struct.unnest()
    infinite = text.str.contains(r"(?i)^[-+]?(inf|infinity|∞)$").fill_null(False).to_numpy()
    if not parts["digits"].count():
        return Readings(dict.fromkeys(_OTHER_MARK, np.where(infinite, np.inf, np.nan)), unit)
    units = parts.select(pl.coalesce("currency", "unit")).to_series()
    if not unit and units.count():
        common = units.drop_nulls().mode().sort()[0]
        is_usual = 2 * (units.str.to_lowercase() == common.lower()).sum() > parts["digits"].count()
        if (is_usual and may_name_unit) or not common[-1].isalpha():
            unit = common
    known = parts.select(
        (pl.col("open").is_null() == pl.col("close").is_null())
        & (pl.col("currency").is_null() | pl.col("unit").is_null())
        & (units.str.to_lowercase() == unit.lower()).fill_null(True)
    ).to_series()
    negative = parts.select(
        (pl.col("sign") == "-").fill_null(False) | pl.coalesce("open", "late_sign", "last_sign").is_not_null()
    ).to_series()
    divisor = np.where(negative, -1.0, 1.0) * np.where((units == "%").fill_null(False), 100, 1)

    by_mark = {}
    for mark, other in _OTHER_MARK.items():
        digits = pl.col("digits").str.replace_all(f"[{other}' ]", "").str.replace(",", ".", literal=True)
        number = (digits + pl.col("exponent").fill_null("")).cast(pl.Float64, strict=False)
        values = parts.select(pl.when(pl.col("digits").str.contains(_spelling(mark)) & known).then(number))
        by_mark[mark] = np.where(infinite, np.inf, values.to_series().to_numpy() / divisor)
    return Readings(by_mark, unit)


def decimal_mark(frame: pl.DataFrame) -> str | None:
    """Return the decimal mark that the top of a table uses, if its cells show one and only one."""
    top = frame.head(max(10, _SAMPLE_CELLS // frame.width))
    if not (columns := [cells for cells in top if cells.dtype == pl.String]):
        return None
    cells = pl.concat(columns).alias("cells").unique()
    # Which digit stands in a place does not matter, and so few spellings are left to read.
    shapes = cells.str.replace_many([*"23456789"], ["1"] * 8).value_counts()
    shapes = shapes.filter(pl.col("cells").str.contains(r"^\P{L}*[0-9][.,][0-9]\P{L}*$"))
    return read_numbers(plain_text(shapes["cells"])).decimal(shapes["count"].to_numpy()) if shapes.height else None
