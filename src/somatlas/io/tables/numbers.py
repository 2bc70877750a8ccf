"""Text to numbers, however people write them: ``1.234,5``, ``$12``, ``(3.75)``, ``15 %``, ``12 kg``, ``<0.5``.

A cell is a number if all of it matches `_NUMBER`, as it stands or after the rewrites in `NUMBER_RULES`.
"""

import math
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.io.tables.batches import group_indices
from somatlas.io.words import MISSING


class NumberRule(NamedTuple):
    """A way to write a number: a `pattern` for the whole cell, and the `plain` spelling that it stands for."""

    pattern: str
    plain: str
    example: str
    value: float


_RAISED = "\N{CARET}"  # what `plain_text` puts before a superscript
_POWER = rf"10[\^{_RAISED}]\(?([-+]?[0-9]+)\)?"
_FOOTNOTE = rf"{_RAISED}\S+|[*†‡§#]+|\[\w{{1,3}}\]|\(\p{{L}}{{1,2}}\)"
_LIMITS_OF_DETECTION = r"l\.?o\.?[dqr]\.?|ll?o[dq]|m?dl|m?rl|pql|detection|detection limit"
NON_DETECTS = (
    *("bdl", "bld", "blq", "bql", "blod", "bloq"),
    *("not detected", "none detected", "undetected", "undetectable", "non-detect", "nondetect", "trace"),
)

# They apply in this order, each to the result of those before.
NUMBER_RULES = (
    NumberRule("[\u2010\u2012\u2014]([0-9.,].*)", "-${1}", "\u20113.5", -3.5),
    NumberRule(rf"(.*[0-9]) ?[x\u00d7*·] ?{_POWER}(.*)", "${1}e${2}${3}", "1.2 \u00d7 10⁻³", 0.0012),
    NumberRule(rf"([<>≤≥]? ?-?){_POWER}( .*)?", "${1}1e${2}${3}", "10⁵", 100_000),
    NumberRule(rf"(.*?[0-9%\p{{L}}])(?: ?(?:{_FOOTNOTE}))+", "${1}", "46¹", 46),
    NumberRule(r"(?-i:(.*[0-9]) ?(?:J[-+]|[UNB]J|JB))", "${1} J", "2.1 J-", 2.1),  # a laboratory's estimates
    NumberRule(r"([0-9.,]+) (?:out )?of (?:5|7|10|100)", "${1}", "4 out of 5", 4),
    NumberRule(r"(.*[0-9]) ?/([mμun]?l|mm3|hpf|min)", "${1} n/${2}", "5 x10^9/L", 5e9),  # a count in a volume or time
    NumberRule(r"(.*[0-9] ?\p{L}+/\p{L}+) (?-i:HH?|LL?)", "${1}", "5.5 mmol/L H", 5.5),
    NumberRule(r"(\p{Sc}) ?\((.+)\)", "(${1}${2})", "$ (3.50)", -3.5),
    NumberRule(r"(\p{Sc}) ?-", "${1}0", "$ -", 0),  # as a spreadsheet's format for accounts shows 0
    NumberRule(r"(.*[0-9])[.,]-( .+)?", "${1}${2}", "65.- CHF", 65),
    NumberRule(
        r"(?-i:(SEK|NOK|DKK|PLN|CZK|HUF|JPY|CNY|INR|AUD|CAD|BRL|Rs|kr))\.? ([0-9].*)", "${2} ${1}", "SEK 70", 70
    ),
    NumberRule(r"(-?\p{Sc} ?[0-9.,]+) ?k", "${1}e3", "$2.5k", 2500),
    NumberRule(r"(-?\p{Sc} ?[0-9.,]+) ?m", "${1}e6", "$2.5M", 2_500_000),
    NumberRule(r"(-?\p{Sc} ?[0-9.,]+) ?bn?", "${1}e9", "$2.5bn", 2_500_000_000),
    NumberRule(r"(-?[0-9]*\.[0-9]+)d([-+][0-9]+)", "${1}e${2}", "1.5D+02", 150),  # from Fortran
    NumberRule(r"(.*[0-9]) ?(?:±|\+/-) ?[0-9.,]+(.*)", "${1}${2}", "11.5 ± 0.3", 11.5),
    NumberRule(r"(?:[~≈]|ca\.|approx\.?) ?(.+)", "${1}", "~5", 5),
    NumberRule(r"([0-9.,]+) ?° ?[ne]", "${1}°", "13.5°N", 13.5),
    NumberRule(r"([0-9.,]+) ?° ?[sw]", "-${1}°", "13.5°S", -13.5),
    NumberRule("(?:<=|up to|at most) ?(.+)", "≤${1}", "up to 5", 5),
    NumberRule("(?:>=|at least) ?(.+)", "≥${1}", ">= 5", 5),
    NumberRule("(.+) or (?:less|fewer)", "≤${1}", "5 or less", 5),
    NumberRule(r"(.*[0-9])(?:\+| or more)( \p{L}+)?", "≥${1}${2}", "10+ years", 10),
    NumberRule("(?:less than|fewer than|below|under) (.+)", "<${1}", "less than 0.5", 0.25),
    NumberRule("(?:more than|greater than|above|over) (.+)", ">${1}", "over 1000", 1001),
    NumberRule("|".join([f"< ?(?:{_LIMITS_OF_DETECTION})", *NON_DETECTS]), "≤0", "<LOD", 0),
)

CURRENCY_CODES = "EUR|USD|GBP|CHF"
_CURRENCY = rf"[A-Z]{{0,2}}\p{{Sc}}|{CURRENCY_CODES}"
_NUMBER = (
    rf"^(?:(?<limit>[<>≤≥]) ?)?(?<open>\()?(?<sign>[-+])? ?(?<currency>{_CURRENCY})? ?(?<late_sign>-)?"
    r"(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?<exponent>[eE][-+]?[0-9]+)?"
    r"(?<unit> ?(?:[%\p{Sc}]|[\p{L}°][\p{L}/°]{0,7}[23]?))?(?<last_sign>-)?(?<close>\))?$"
)
_MISLEADING = r"\p{Sc}.*\p{L}$|° ?[NSEWnsew]$|[.,J]-$|[UNB]J$|JB$"  # they match `_NUMBER`, and need a rule
# Statistical offices and laboratories flag a number with a letter: p for provisional, b for a break, H for high.
_FLAG = re.compile(" (?:[bepruz]|be|ep|bu)|[epr]")
_FLAG_OR_UNIT = re.compile(" (?:[bcdefnprsuz]{1,2}|b[de][pu]|[EHJLPRU])")  # a flag if the column has no unit
_SMALL_PREFIXES = {"n": -9, "u": -6, "μ": -6, "m": -3, "c": -2, "d": -1, "": 0, "k": 3}
_LARGE_PREFIXES = {"": 0, "k": 3, "M": 6, "G": 9, "T": 12}
# Each metric unit's base and power of ten.
_METRIC = {
    prefix + base: (base, power)
    for bases, prefixes in (
        ("g m l s A M mol", _SMALL_PREFIXES),
        ("W Wh V Hz Pa J N Ω", _SMALL_PREFIXES | _LARGE_PREFIXES),
        ("B b", _LARGE_PREFIXES),
    )
    for base in bases.split()
    for prefix, power in prefixes.items()
}
_OTHER_MARK = {".": ",", ",": "."}
_NUMPY_TYPES = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8}
_SAMPLE_CELLS = 50_000
_PAIRS_OF_CODES = [f"{first},{second}" for first, second in combinations(range(1, 10), 2)]


def _make_digits_pattern(decimal: str) -> str:
    """The pattern of digits with this decimal mark, in groups of three or, as in India, of two and then three."""
    group = f"[{_OTHER_MARK[decimal]}' ]"
    grouped = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    return f"^(?:[0-9]*|{grouped})(?:[{decimal}][0-9]*)?$"


@dataclass
class Readings:
    """The values of some cells under each decimal mark: NaN where the cell is no number under that mark.

    The masks mark the cells with a per cent sign, those that give a limit, and those with a flag or a footnote.
    """

    by_mark: dict[str, np.ndarray]
    unit: str
    is_percent: np.ndarray
    is_limit: np.ndarray
    is_flagged: np.ndarray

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
    """The fast path. Return the (n_columns, n_rows) values, and which columns they are right for.

    In those, every cell is missing, or a number as a program writes it with this `decimal` mark, or whole if None.
    """
    parts = []
    for kind, indices in group_indices([*map(type, frame.dtypes)]).items():
        part = frame if len(indices) == frame.width else frame[:, indices]
        if kind is pl.String:
            parts.append((indices, *_read_plain_text(part, decimal)))
        elif kind in _NUMPY_TYPES:
            parts.append((indices, part.to_numpy().T.astype(np.float64, copy=False), np.ones(part.width, bool)))
        elif part.dtypes[0].is_numeric():  # such as decimals, which NumPy would get as objects
            parts.append((indices, part.cast(pl.Float64).to_numpy().T, np.ones(part.width, bool)))
    if parts and len(parts[0][0]) == frame.width:
        return parts[0][1:]
    values, plain = np.zeros(frame.shape[::-1]), np.zeros(frame.width, bool)
    for indices, part_values, part_plain in parts:
        values[indices], plain[indices] = part_values, part_plain
    return values, plain


def _read_plain_text(frame: pl.DataFrame, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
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


def plain_text(cells: pl.Series, version: int = 2) -> pl.Series:
    """Give digits, signs and spaces their ASCII forms, and make every spelling of a missing value null.

    A superscript after a number stays apart from its digits, but not in `version` 1 of the rules.
    """
    return cells.to_frame().select(_make_cleaner(version)).to_series()


@cache
def _make_cleaner(version: int) -> pl.Expr:
    text = pl.first()
    if version > 1:
        text = text.str.replace(r"([0-9%]) ?([¹²³⁰⁴-ⁿ①-⑳ᴬ-ᵡᶜᶠʰʲʳˡˢ])", "${1}" + _RAISED + "${2}")
    text = text.str.normalize("NFKC").str.replace_many(["\u2212", "\u2013", "\u2019", "\0"], ["-", "-", "'", ""])
    text = text.str.strip_chars().str.strip_prefix("'").str.replace_all(r"\s+", " ")
    is_missing = text.str.to_lowercase().is_in(list(MISSING)) | text.str.contains("^: ?[a-z]{1,3}$")  # with a flag
    return pl.when(~is_missing).then(text)


def read_numbers(text: pl.Series, unit: str = "", may_name_unit: bool = True, version: int = 2) -> Readings:
    """Read cells that `plain_text` has cleaned.

    A column has one unit: `unit`, or else the one that most cells carry. Another prefix of a metric unit is converted
    to it, and a cell with any other unit is not a number. Per cent and currency signs are also taken from a minority of
    the cells, and are the only units that cells bring unless they `may_name_unit`.

    `version` 1 of the rules knows no limits, flags, prefixes or `NUMBER_RULES`.
    """
    parts = text.str.extract_groups(_NUMBER).struct.unnest()
    is_flagged = np.zeros(len(text), bool)
    is_infinite = is_flagged
    if parts["digits"].null_count() > text.null_count() or text.str.contains(_MISLEADING).any():
        is_infinite = _to_mask(text.str.contains(r"(?i)^[-+]?(inf|infinity|∞)$"))
        if version > 1:
            text, is_flagged = _rewrite(text)
            parts = text.str.extract_groups(_NUMBER).struct.unnest()
    is_limit = parts["limit"].is_not_null().to_numpy()
    if not parts["digits"].count():
        return Readings(dict.fromkeys(_OTHER_MARK, np.where(is_infinite, np.inf, np.nan)), unit, *[is_limit] * 3)

    numbers = parts.select(**_make_numbers())
    index, suffixes = numbers["index"].to_numpy(), numbers["suffix"].unique().sort().to_list()
    counts = dict(zip(suffixes, np.bincount(index).tolist(), strict=True))
    unit = unit or _choose_unit(counts, parts["digits"].count(), may_name_unit, version)
    flags = [version > 1 and _is_flag(suffix, unit) for suffix in suffixes]
    powers = [_convert_unit(suffix.strip(), unit, version) if suffix else 0 for suffix in suffixes]
    is_percent = np.array([suffix.endswith("%") for suffix in suffixes])[index]
    power = np.where(flags, 0.0, powers)[index] - 2 * is_percent

    by_mark = {}
    for mark in _OTHER_MARK:
        values = numbers[mark].to_numpy()
        if is_limit.any():
            values = _pass_limits(values, parts, mark) if version > 1 else np.where(is_limit, np.nan, values)
        # Dividing by 100 is exact where multiplying by 0.01 is not.
        values = values * 10 ** np.maximum(power, 0) / 10 ** np.maximum(-power, 0)
        by_mark[mark] = np.where(is_infinite, np.inf, values)
    return Readings(by_mark, unit, is_percent, is_limit, is_flagged | np.array(flags)[index])


@cache
def _make_numbers() -> dict[str, pl.Expr]:
    """From the parts of `_NUMBER`: the number under each decimal mark, the suffix, and its index among the sorted."""
    suffix = pl.coalesce("currency", "unit", pl.lit(""))
    has_one_unit = pl.col("currency").is_null() | pl.col("unit").is_null()
    is_well_formed = has_one_unit & (pl.col("open").is_null() == pl.col("close").is_null())
    is_negative = (pl.col("sign") == "-") | pl.coalesce("open", "late_sign", "last_sign").is_not_null()
    columns = {"suffix": suffix, "index": suffix.rank("dense").cast(pl.Int64) - 1}
    for mark, other in _OTHER_MARK.items():
        digits = pl.col("digits").str.replace_all(f"[{other}' ]", "").str.replace(",", ".", literal=True)
        number = (digits + pl.col("exponent").fill_null("")).cast(pl.Float64, strict=False)
        is_number = pl.col("digits").str.contains(_make_digits_pattern(mark)) & is_well_formed
        columns[mark] = pl.when(is_number).then(number * pl.when(is_negative).then(-1).otherwise(1))
    return columns


def _rewrite(text: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Apply `NUMBER_RULES`, and mark the cells that had a footnote."""
    if text.str.contains(f"(?:^|[^0-9.,])(?:[0-9]|1[1-9]|[2-9][0-9]){_RAISED}").any():
        text = text.str.replace(f"^10{_RAISED}.+", "10*")  # beside 46¹, 10² has a footnote too
    rewritten = text.to_frame("text").select(**_make_rewrites())
    return rewritten["text"], _to_mask(rewritten["had_footnote"])


@cache
def _make_rewrites() -> dict[str, pl.Expr]:
    text = had_footnote = pl.col("text")
    for rule in NUMBER_RULES:
        pattern = f"(?i)^(?:{rule.pattern})$"
        if _FOOTNOTE in pattern:
            had_footnote = text.str.contains(pattern)
        text = text.str.replace(pattern, rule.plain)
    return {"text": text, "had_footnote": had_footnote}


def _pass_limits(values: np.ndarray, parts: pl.DataFrame, mark: str) -> np.ndarray:
    """Move ``>3`` to 4 and ``<1990`` to 1989, one step of the last digit beyond the limit.

    ``<0.5``, like any limit between 0 and 1000, is taken for a limit of detection and becomes half of it.
    """
    decimals = parts["digits"].str.extract(f"[{mark}]([0-9]*)$").str.len_chars().fill_null(0).to_numpy()
    step = 10.0 ** (parts["exponent"].str.slice(1).cast(pl.Float64).fill_null(0).clip(-300, 0).to_numpy() - decimals)
    below = np.where((values > 0) & (values < 1000), values / 2, values - step)
    return np.select([_to_mask(parts["limit"] == "<"), _to_mask(parts["limit"] == ">")], [below, values + step], values)


def _choose_unit(counts: dict[str, int], n_numbers: int, may_name_unit: bool, version: int) -> str:
    """Return the commonest suffix that is no flag, if most numbers carry it or it is a sign such as %."""
    units = {
        suffix: count for suffix, count in counts.items() if suffix and (version == 1 or not _FLAG.fullmatch(suffix))
    }
    if not units:
        return ""
    common = min(units, key=lambda suffix: (-units[suffix], suffix.strip())).strip()
    n_alike = sum(n for suffix, n in units.items() if not math.isnan(_convert_unit(suffix.strip(), common, version)))
    return common if (2 * n_alike > n_numbers and may_name_unit) or not common[-1].isalpha() else ""


def _is_flag(suffix: str, unit: str) -> bool:
    return suffix.strip() != unit and bool(_FLAG.fullmatch(suffix) or (not unit and _FLAG_OR_UNIT.fullmatch(suffix)))


def _convert_unit(unit: str, target: str, version: int) -> float:
    """Return the power of ten that converts from `unit` to `target`, or NaN. Letter case counts in mW and MW."""
    if version == 1:
        return 0.0 if unit.lower() == target.lower() else math.nan
    given, wanted = _find_metric(unit), _find_metric(target)
    if given and wanted:
        return float(given[1] - wanted[1]) if given[0] == wanted[0] else math.nan
    return 0.0 if target and unit.lower().removesuffix("s") == target.lower().removesuffix("s") else math.nan


@lru_cache
def _find_metric(unit: str) -> tuple[str, int] | None:
    """Return the base and the power of ten of a unit such as ``mg/L``, or ``KG`` where only one is spelled so."""
    above, _, below = unit.partition("/")
    matches = [above] if above in _METRIC else [known for known in _METRIC if known.lower() == above.lower()]
    if len(matches) != 1:
        return None
    base, power = _METRIC[matches[0]]
    return f"{base}/{below.lower()}", power


def _to_mask(condition: pl.Series) -> np.ndarray:
    return condition.fill_null(False).to_numpy()


def decimal_mark(frame: pl.DataFrame) -> str | None:
    """Return the decimal mark that the top of a table uses, if its cells show one and only one."""
    top = frame.head(max(10, _SAMPLE_CELLS // frame.width))
    if not (columns := [cells for cells in top if cells.dtype == pl.String]):
        return None
    cells = pl.concat(columns).alias("cells").unique()
    cells = cells.filter(~cells.is_in(_PAIRS_OF_CODES))  # 1,3 may be the ticked options 1 and 3
    # Which digit stands in a place does not matter, and so few spellings are left to read.
    shapes = cells.str.replace_many([*"23456789"], ["1"] * 8).value_counts()
    shapes = shapes.filter(pl.col("cells").str.contains(r"^\P{L}*[0-9][.,][0-9]\P{L}*$"))
    return read_numbers(plain_text(shapes["cells"])).decimal(shapes["count"].to_numpy()) if shapes.height else None
