"""Infer a table's schema: which kind each column is, or why a map cannot use it.

A column is tried as a set, as codes, as a quantity and as categories, in this order. Its values then come from the
`CellReader`, as those of new rows do.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from somatlas.atlas.encode import answers
from somatlas.atlas.encode.bands import sort_bands
from somatlas.atlas.encode.cells import CellReader, Parsed, typed_kind
from somatlas.atlas.encode.codes import CODE_RULES, has_fraction, is_name_of_codes
from somatlas.atlas.encode.columns import QUANTITIES, Category, ColumnData, Ordered, Quantity, SetOption, YesNo
from somatlas.atlas.encode.levels import answer_key, level_key, level_text, name_words
from somatlas.atlas.encode.missing import FILL_VALUES, ND, NON_ANSWERS, to_numbers
from somatlas.atlas.encode.options import split_levels
from somatlas.atlas.encode.sets import choose_separator, guess_set, list_options
from somatlas.errors import InputError, Parameter
from somatlas.io.output.write import as_text
from somatlas.io.tables.batches import concat_batches
from somatlas.io.tables.dates import dates_from_numbers
from somatlas.io.tables.durations import is_duration
from somatlas.io.tables.numbers import CURRENCY_CODES, NON_DETECTS
from somatlas.io.words import MISSING, Note, listed, quoted

MAX_LEVELS = 1000
_FEW_LEVELS = 20
_MOST_WAVES = 5
_SAMPLE = 500
_STAMP_SIZES = (1e8, 1e10, 1e12)  # of the century in 2024013117, and with minutes and seconds
_ID_WORDS = {"id", "uid", "uuid", "guid"}
_CODE_WORDS = {*_ID_WORDS, "code", "zip", "phone", "isbn"}
_COUNTER_WORDS = {*_CODE_WORDS, "no", "nr", "number", "key"}
_DURATION_WORDS = {"duration", "elapsed", "length", "runtime", "pace", "lap", "spent", "taken", "wait", "worked"}
FREE_TEXT = "free text"  # as the reason why a column is left out
_COUNTER_NAME = re.compile(r"(?i)index|idx|row|#")
_NUMBERED_NAME = re.compile(
    rf"(?!{CURRENCY_CODES}|[Uu]nder |[Oo]ver |[Bb]elow |[Aa]bove |[A-Z]{{2}}K |Rs |kr )[A-Za-z]+[ _-]?\d{{1,3}}"
)  # Q1
_SAVED_INDEX = re.compile(r"unnamed_1|Unnamed: 0|__index_level_0__|rownames|")  # as pandas and R leave it
_NO_VALUES = MISSING | NON_ANSWERS
_TYPES_OF_NUMBERS = {"percent": 0.01, "fraction": 1.0}  # with the factor of a number that has no per cent sign


def infer_columns(
    reader: CellReader, types: Mapping[str, str | None], insisted: set[str]
) -> dict[str, list[ColumnData] | str]:
    """Return what each of the columns in `types` becomes: its features' columns with their values, or why it has none.

    `types` has the user's choice for a column, or None. The `insisted` are used even if they look like identifiers.
    """
    if reader.version == 1:  # it knows only quantities and categories
        read = {name: read_column(reader, name, chosen_type, name in insisted) for name, chosen_type in types.items()}
        return {name: data if isinstance(data, str) else [data] for name, data in read.items()}

    outcomes: dict[str, list[ColumnData] | str] = {}
    worded: dict[str, ColumnData] = {}
    surely_numbers = _find_sure_numbers(reader)
    for name, chosen_type in types.items():
        if chosen_type is None and name in surely_numbers:
            data = _settle_quantity(reader, reader.parse(Quantity(name)), name in insisted)
        elif chosen_type in (None, "set") and (options := _read_set(reader, name, is_chosen=chosen_type == "set")):
            outcomes[name] = options
            continue
        else:
            data = read_column(reader, name, chosen_type, name in insisted)
        if isinstance(data, ColumnData) and chosen_type is None:
            if isinstance(data.column, Quantity):
                data = _recognize_binary(reader, data.column, data.values)
            elif len(data.column.levels) <= answers.MOST_ANSWERS or _get_declared_order(reader, name):
                worded[name] = data
        outcomes[name] = data if isinstance(data, str) else [data]

    outcomes |= _extend_nines(reader, {name: outcomes[name] for name in types if types[name] is None})
    for name, column in _recognize_answers(reader, worded).items():
        outcomes[name] = [ColumnData(column, reader.accept(reader.parse(column)))]
    for name, outcome in outcomes.items():
        if not isinstance(outcome, str) and types[name] is None:
            _note_guess(reader, name, outcome[0])
    return outcomes


def read_column(
    reader: CellReader, name: str, chosen_type: str | None = None, insist: bool = False
) -> ColumnData | str:
    """Read the column `name` as `chosen_type`, or as a quantity or categories. Or say why a map cannot use it.

    With `insist` or a chosen type, even a column that looks like an identifier is used.
    """
    cells = reader.table.cells(name)
    if cells.null_count() == len(cells):
        return "empty"
    if chosen_type in ("category", "code", "set"):
        is_code = chosen_type == "code"
        keeps_zeros = is_code and reader.version > 1 and any(map(has_fraction, _draw_sample(cells)))
        return _read_categories(reader, name, True, is_code, keeps_zeros)
    if chosen_type is not None:
        parsed = reader.parse(_make_chosen(reader, name, chosen_type))
        if len(parsed.strays) and not parsed.n_read:
            raise InputError(reader.stray_report(parsed), ".")
        return _accept(reader, parsed)
    if cells.dtype.is_nested() or cells.dtype.is_object() or isinstance(cells.dtype, pl.Binary):
        return "lists or other objects"
    if _is_declared_category(reader, name) and reader.version > 1:
        return _read_categories(reader, name, insist)
    sample = _draw_sample(cells) if cells.dtype == pl.String or is_name_of_codes(name) else Counter()
    if reader.version > 1 and len(sample) <= answers.MOST_ANSWERS and sort_bands([*sample]):
        return _read_categories(reader, name, insist)
    if _are_codes(name, sample, reader.version):
        return _read_categories(reader, name, insist, keeps_zeros=any(map(has_fraction, sample)))
    guess = _guess_quantity(reader, name, sample)
    return _read_categories(reader, name, insist) if guess is None else _settle_quantity(reader, guess, insist)


def as_quantity(reader: CellReader, name: str) -> Parsed | None:
    """Read a column as the kind of quantity that it seems to hold, if any."""
    cells = reader.table.cells(name)
    sample = _draw_sample(cells) if cells.dtype == pl.String else Counter()
    return None if _are_codes(name, sample) else _guess_quantity(reader, name, sample)


def years_as_waves(data: ColumnData) -> ColumnData:
    """Turn a column of only a few calendar years into categories, and leave any other as it is.

    Such years name the waves of a study. Standardized, the first and last would lie 2 or more deviations apart where
    any other two categories lie 1 apart, and the map would spend one of its two directions on them.
    """
    if data.column.kind != "number" or data.values[0] < 1900:
        return data
    values = _get_whole_numbers(data.values)
    if values is None or values.min() < 1900 or values.max() > 2100:
        return data
    years = np.unique(values)
    if len(years) > min(_MOST_WAVES, len(values) / 2):
        return data
    column = Category(data.column.name, tuple(f"{year:.0f}" for year in years), missing=data.column.missing)
    return ColumnData(column, np.where(np.isnan(data.values), -1, np.searchsorted(years, data.values)))


# Quantities and codes.


def _find_sure_numbers(reader: CellReader) -> set[str]:
    """Return the plain columns in which no rule for codes or sets could match. This changes only the speed."""
    frame = reader.table.frame
    names = [name for name in reader.ahead if not (is_name_of_codes(name) or _is_declared_category(reader, name))]
    types = dict(zip(reader.table.names, frame.dtypes, strict=True))
    texts = [name for name in names if types[name] == pl.String]
    if not texts:
        return set(names)
    sample = frame[texts]
    if frame.height > 10 * _SAMPLE:
        sample = sample.gather_every(frame.height // _SAMPLE)
    suspects: set[str] = set()
    for batch, cells in concat_batches(sample.get_columns()):
        text = cells.str
        has_zero = text.starts_with("0") & ~text.starts_with("0.") & (cells != "0")
        signs = [has_zero, text.ends_with(".10"), text.ends_with(".1") | text.ends_with(".9")]
        if "," in (reader.decimal, reader.table.decimal):
            signs[0] |= text.contains(",", literal=True)
        masks = np.array([sign.fill_null(False).to_numpy() for sign in signs]).reshape(3, -1, sample.height)
        zero_or_comma, has_tenth, has_neighbour = np.count_nonzero(masks, axis=2) > 0
        suspects.update(compress(texts[batch], zero_or_comma | (has_tenth & has_neighbour)))
    return set(names) - suspects


def _is_declared_category(reader: CellReader, name: str) -> bool:
    info = reader.table.declared.get(name)
    return info is not None and info.kind in ("category", "ordered") and bool(info.levels)


def _draw_sample(cells: pl.Series) -> Counter[str]:
    """Count the cells of some evenly spread rows as text, but not those that are missing values."""
    present = cells.drop_nulls() if cells.has_nulls() else cells
    present = present if len(present) < _SAMPLE else present.gather_every(1 + len(present) // _SAMPLE)
    counts = Counter((present if present.dtype == pl.String else as_text(present)).to_list())
    return Counter({cell.strip(): n for cell, n in counts.items() if cell.strip().lower() not in _NO_VALUES})


def _are_codes(name: str, sample: Counter[str], version: int = 2) -> bool:
    rules = CODE_RULES if version > 1 else CODE_RULES[:1]
    return any(cell[-1].isdigit() for cell in sample) and any(rule.test(name, list(sample)) for rule in rules)


def _settle_quantity(reader: CellReader, guess: Parsed, insist: bool) -> ColumnData | str:
    """Accept a quantity, unless its whole numbers are identifiers, codes or dates."""
    name = guess.column.name
    if guess.column.kind == "number" and not insist and (whole := _get_whole_numbers(guess.values)) is not None:
        if _is_identifier(name, whole, _count_steps(reader, guess.values)):
            return "an identifier"
        # store_id = 3 is no more than store_id = 2
        if name_words(name)[-1] in _CODE_WORDS or name.lower().endswith("code"):
            return _read_categories(reader, name, insist)
        if whole.min() >= 19000101 and whole.max() < 21000101 and not np.isnan(dates_from_numbers(whole)).any():
            guess = reader.parse(Quantity(name, "date"))
        elif reader.version > 1 and any(19 * size <= whole.min() <= whole.max() < 21 * size for size in _STAMP_SIZES):
            dated = reader.parse(Quantity(name, "date"))
            guess = guess if len(dated.strays) else dated
    return _accept(reader, guess)


def _extend_nines(reader: CellReader, outcomes: Mapping[str, list[ColumnData] | str]) -> dict[str, list[ColumnData]]:
    """Where 9 is a missing-value code on a scale, it is one in the columns that cannot show that by themselves too.

    Those are the questions on that scale whose highest answer few people chose.
    """
    firsts = (outcome[0] for outcome in outcomes.values() if not isinstance(outcome, str))
    numbers = [(data.column, data.values) for data in firsts if type(data.column) is Quantity]
    scales = [values for column, values in numbers if 9 in column.fill_values]
    if not scales:
        return {}
    answers_given = np.unique(np.concatenate([np.unique(values[values < 9]) for values in scales]))
    extended = {}
    for column, values in numbers:
        if column.kind != "number" or np.fmax.reduce(values) != 9 or reader.get_codes(column.name).real:
            continue
        if np.isin(values[values < 9], answers_given).all():
            reader.notes[:] = [note for note in reader.notes if getattr(note, "column", None) != column.name]
            parsed = reader.parse(Quantity(column.name, missing=("9",)))
            extended[column.name] = [_recognize_binary(reader, parsed.column, reader.accept(parsed))]
    return extended


def _guess_quantity(reader: CellReader, name: str, sample: Counter[str]) -> Parsed | None:
    cells = reader.table.cells(name)
    if cells.dtype != pl.String:
        kind = typed_kind(cells.dtype)
        return None if kind is None else reader.parse(Quantity(name, kind))
    if name in reader.ahead:
        return reader.parse(Quantity(name))
    if not _may_be_quantities(sample):
        return None
    is_current = reader.version > 1
    kinds = ["duration"] if _seem_durations(name, sample) else QUANTITIES
    for kind in kinds if is_current else ("number", "date", "time"):
        parsed = reader.parse(Quantity(name, kind))
        n_read, n_strays = reader.counts(parsed)
        if n_strays >= max(1, n_read):
            continue
        strays = [cell.strip() for cell in cells.gather(parsed.strays[:_FEW_LEVELS])] if n_strays and is_current else []
        if kind != "duration" and any(map(is_duration, strays)):  # 45:30 among times of day, or 2 h among minutes
            parsed = min(parsed, reader.parse(Quantity(name, "duration")), key=lambda each: len(each.strays))
            n_read, n_strays = reader.counts(parsed)
        if len(parsed.limits) == parsed.n_read > 0:
            return None  # "<=50K" and ">50K" are two classes
        # Where a word is a regular answer beside a few numbers, as in 1, 2, 3, "more", all are categories.
        is_regular = n_strays > max(1, 0.05 * n_read) or any(_is_labelled_number(cell) for cell in strays)
        is_scale = is_regular and cells.drop_nulls().n_unique() <= min(_FEW_LEVELS, cells.count() // 2)
        return None if is_scale else parsed
    return None


def _is_labelled_number(cell: str) -> bool:
    number, words = answers.split_number(cell)
    return number is not None and len(words) > 2


def _may_be_quantities(sample: Counter[str]) -> bool:
    """A cheap look, which spares names and prose the parsing."""
    numeric = (cell for cell in sample if len(cell) < 50 and (cell[0] in "<:" or any(map(str.isdigit, cell))))
    n_numeric = sum(sample[cell] for cell in numeric if not _NUMBERED_NAME.fullmatch(cell))
    n_undetected = sum(count for cell, count in sample.items() if cell.lower() in (*NON_DETECTS, *ND))
    return n_numeric > 0 and 2 * (n_numeric + n_undetected) >= sample.total()


def _seem_durations(name: str, sample: Counter[str]) -> bool:
    """Whether cells that would pass for times of day are durations: by the name, or as 3:20 is beside 1:02:10."""
    if not all(":" in cell and is_duration(cell) for cell in sample):
        return False
    long = [cell for cell in sample if cell.count(":") == 2]
    is_mixed = 0 < len(long) < len(sample) and all(re.match("[1-5]:", cell) for cell in long)
    return is_mixed or not _DURATION_WORDS.isdisjoint(name_words(name))


def _accept(reader: CellReader, parsed: Parsed) -> ColumnData | str:
    values = reader.accept(parsed)
    return ColumnData(parsed.column, values) if not np.isnan(values[0]) or parsed.n_read else "empty"


def _make_chosen(reader: CellReader, name: str, chosen_type: str) -> Quantity:
    """Return the schema of a column whose type the user has chosen."""
    if chosen_type in QUANTITIES:
        return Quantity(name, chosen_type)
    if chosen_type in _TYPES_OF_NUMBERS:
        return Quantity(name, unit="%", factor=_TYPES_OF_NUMBERS[chosen_type])
    texts = _list_answers(reader, reader.categories(name)[0])
    if chosen_type.startswith("ordered:"):
        levels = split_levels(chosen_type)
        # A level that was forgotten or mistyped would silently take its rows out of the column.
        if unknown := [quoted(text) for text in texts if level_key(text) not in map(level_key, levels)]:
            raise InputError(
                *(f"The column {quoted(name)} has {listed(unknown)}, which its order in ", Parameter("types")),
                *(" lacks. Add it there, or declare it in ", Parameter("missing"), "."),
            )
        return _make_ordered(name, levels)
    column = _match_answers(reader, name, texts, [])
    if chosen_type == "ordered" and column is None and len(numbers := sorted(to_numbers(texts))) == len(texts):
        column = _make_ordered(name, [level_text(f"{number:.15g}") for number in numbers])
    if chosen_type == "yes/no" and not isinstance(column, YesNo):
        levels = ("no", *texts)[-2:]
        column = YesNo(name, levels=levels, is_tick_box=len(texts) == 1) if 0 < len(texts) <= 2 else None
    if column is None:
        example = Parameter("types", {name: "ordered:A<B<C"})
        start = (
            f"The column {quoted(name)} has {listed([*map(quoted, texts)])}, which cannot be read as {chosen_type}. "
        )
        raise InputError(start, "Name its levels from the lowest up, as in ", example, ".")
    return column


def _get_whole_numbers(values: np.ndarray) -> np.ndarray | None:
    """Return the values that are not missing, if there are any and all are whole."""
    if 0 < float(values[0]) % 1 < 1:
        return None
    known = values[~np.isnan(values)]
    return known if len(known) and np.isfinite(known).all() and (known == np.round(known)).all() else None


def _count_steps(reader: CellReader, values: np.ndarray) -> np.ndarray | int:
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


# Categories.


def _read_categories(
    reader: CellReader, name: str, insist: bool, keeps_case: bool = False, keeps_zeros: bool = False
) -> ColumnData | str:
    cells = reader.table.cells(name).drop_nulls()
    # Far too many spellings for any tidying to matter: decide without reading each of them.
    n_spellings = cells.n_unique()
    partly_seen = reader.table.part is not None and name in reader.table.part.varied
    if not insist and (partly_seen or n_spellings > 10 * MAX_LEVELS or (n_spellings > MAX_LEVELS and _is_prose(cells))):
        return _explain_variety(cells, n_spellings, len(cells), partly_seen)
    n_notes = len(reader.notes)
    column, values = reader.categories(name, keeps_case, keeps_zeros)
    n_levels, n_present = len(column.levels), reader.table.count(values >= 0)
    if not n_levels:
        return "empty"
    all_different = n_levels == n_present > 1 and len(values) > 2
    if not insist and (all_different or n_levels > min(MAX_LEVELS, max(_FEW_LEVELS, n_present / 2))):
        del reader.notes[n_notes:]
        return _explain_variety(cells, n_levels, n_present)
    if not insist and name_words(name)[-1] in _ID_WORDS and n_levels > min(_FEW_LEVELS, n_present / 5):
        return "an identifier"  # of customers or patients, each with several rows
    return ColumnData(column, values)


def _is_prose(cells: pl.Series) -> bool:
    sample = cells.head(_SAMPLE).cast(pl.String).to_list()
    return sum(len(cell) > 40 or len(cell.split()) > 3 for cell in sample) > len(sample) / 2


def _explain_variety(cells: pl.Series, n_levels: int, n_present: int, partly_seen: bool = False) -> str:
    if _is_prose(cells):
        return FREE_TEXT
    count = f"over {MAX_LEVELS:,}" if partly_seen else f"{n_levels:,}"
    return "an identifier" if n_levels > 0.9 * n_present else f"{count} different values, too many for categories"


def _note_guess(reader: CellReader, name: str, data: ColumnData) -> None:
    """Tell the user the order that was found for a column, or that its numbers are read as categories."""
    column = data.column
    if isinstance(column, Ordered) and column.kind == "ordered":
        ranks = f"{column.ranks[0]:g} to {column.ranks[-1]:g}"
        scale = listed([*map(quoted, column.levels)], 11)
        reader.notes.append(Note(f"The column {quoted(name)} is ordered, as {ranks}: {scale}.").about(scale, name))
    elif isinstance(column, Category) and not column.keeps_zeros and to_numbers(column.levels):
        is_number = np.array([bool(to_numbers([level])) for level in column.levels] + [False])
        n_numbers, n_present = reader.table.count(is_number[data.values]), reader.table.count(data.values >= 0)
        if n_numbers < n_present < 2 * n_numbers:
            note = Note(f"The column {quoted(name)} mixes numbers and words, and is read as categories.")
            reader.notes.append(note.about("mixed", name))


# Yes and no, ordered answers and sets.


def _recognize_binary(reader: CellReader, column: Quantity, values: np.ndarray) -> ColumnData:
    """Make yes/no of a column of 0 and 1, and a tick box of one that has an option's number or nothing."""
    if column.kind != "number" or column.unit or values[0] > _FEW_LEVELS or values[0] % 1 > 0:
        return ColumnData(column, values)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if (low, high) == (0, 1) and not ((values > 0) & (values < 1)).any():
        fields: dict[str, Any] = vars(column) | {"kind": "yes/no", "levels": ("0", "1")}
        return ColumnData(YesNo(**fields), values)
    if low == high and high in range(1, _FEW_LEVELS + 1) and np.isnan(values).mean() > (0 if high == 1 else 0.1):
        # Some forms write -99 for a box that was seen and left blank.
        blank = f"{column.fill_values[0]:g}" if column.fill_values else "0"
        box = YesNo(column.name, levels=(blank, f"{high:g}"), missing=column.missing, is_tick_box=True)
        reader.notes[:] = [note for note in reader.notes if getattr(note, "column", None) != column.name]
        return ColumnData(box, reader.accept(reader.parse(box)))
    return ColumnData(column, values)


def _recognize_answers(reader: CellReader, worded: Mapping[str, ColumnData]) -> dict[str, Ordered]:
    """Return the schema of those columns of categories that hold yes and no, or answers on a scale."""
    texts = {name: _list_common_answers(reader, data) for name, data in worded.items()}
    scales = [scale for scale in map(answers.match_scale, {*map(tuple, texts.values())} - {()}) if scale]
    columns: dict[str, Ordered] = {}
    for name, data in worded.items():
        assert isinstance(data.column, Category)
        column = _match_answers(reader, name, texts[name], scales)
        if column is None and _is_tick_box(data.column, data.values):
            column = YesNo(name, levels=("no", *data.column.levels), is_tick_box=True)
        if column is not None:
            codes = [level for level in data.column.levels if level not in texts[name] and _is_code(level)]
            columns[name] = replace(column, missing=(*data.column.missing, *codes))
    # These columns are read again, and get their notes then.
    reader.notes[:] = [note for note in reader.notes if getattr(note, "column", None) not in columns]
    return columns


def _list_answers(reader: CellReader, column: Category) -> list[str]:
    """Return the levels other than "Don't know" and the like."""
    real = {*map(level_key, reader.get_codes(column.name).real)}
    levels = [level for level in column.levels if level_key(level) in real or not answers.is_non_answer(level)]
    has_words = len(to_numbers(levels)) < len(levels)
    return [level for level in levels if level_key(level) in real or not (has_words and _is_code(level))]


def _is_code(level: str) -> bool:
    return not {*FILL_VALUES, -9.0}.isdisjoint(to_numbers([level]))


def _list_common_answers(reader: CellReader, data: ColumnData) -> list[str]:
    """Like `_list_answers`, without the typing errors that keep the others from being a scale or yes and no."""
    assert isinstance(data.column, Category)
    texts = _list_answers(reader, data.column)
    counts = np.bincount(data.values + 1, reader.table.copies, len(data.column.levels) + 1)[1:]
    rare = {level for level, count in zip(data.column.levels, counts, strict=True) if count <= 1}
    if not 0 < len(rare) <= 0.02 * counts.sum():
        return texts
    common = [text for text in texts if text not in rare]
    match = answers.match_yes_no if answers.match_yes_no(common) else answers.match_scale
    if len(common) < 2 or not match(common):
        return texts
    return [text for text in texts if text not in rare or match([*common, text])]


def _match_answers(reader: CellReader, name: str, texts: list[str], scales: list[answers.Scale]) -> Ordered | None:
    if not texts:
        return None
    if words := answers.match_yes_no(texts):
        return YesNo(name, levels=words)
    if declared := _get_declared_order(reader, name):
        info = reader.table.declared.get(name)
        codes = {level_text(label): code for code, label in info.value_labels.items()} if info else {}
        ranks = to_numbers(codes.get(level, level) for level in declared)
        is_coded = len(ranks) == len(declared) and ranks == sorted(set(ranks))
        return _make_ordered(name, declared, ranks if is_coded else None)
    if bands := sort_bands(texts):
        return _make_ordered(name, bands)
    if numbered := answers.match_numbered(texts):
        return _make_ordered(name, [numbered[number] for number in sorted(numbered)], sorted(numbered))
    if (scale := answers.match_scale(texts)) and len(levels := answers.complete_scale(scale, scales)) > 2:
        return _make_ordered(name, levels)
    return None


def _make_ordered(name: str, levels: Sequence[str], ranks: Sequence[float] | None = None) -> Ordered:
    return Ordered(name, levels=tuple(levels), ranks=tuple(map(float, ranks or range(1, len(levels) + 1))))


def _get_declared_order(reader: CellReader, name: str) -> list[str]:
    """Return the levels of a column whose source says that they are ordered, without those that are missing values."""
    info, dtype = reader.table.declared.get(name), reader.table.cells(name).dtype
    levels: Sequence[str] = info.levels if info and info.kind == "ordered" else ()
    if info is None and isinstance(dtype, pl.Enum):
        levels = dtype.categories.to_list()
        if len(levels) > _MOST_WAVES and levels == sorted(levels):
            return []  # an Enum has an order even if its maker only sorted the names
    codes = {*map(level_key, reader.get_codes(name).missing)}
    kept = tuple(level for level in map(level_text, levels) if level and level_key(level) not in codes)
    return _list_answers(reader, Category(name, kept)) if len(kept) > 1 else []


def _is_tick_box(column: Category, values: np.ndarray) -> bool:
    """Whether a column has one word or nothing. A word that comes once is a comment, unless it is a tick."""
    if len(column.levels) != 1 or (values >= 0).all():
        return False
    (word,) = column.levels
    side = answers.YES_NO.get(answer_key(word))
    return side == 1 or (side is None and int(np.count_nonzero(values >= 0)) > 1 and not answers.is_non_answer(word))


def _read_set(reader: CellReader, name: str, is_chosen: bool) -> list[ColumnData]:
    """Return a yes/no column for each option, or none if the column is no set."""
    cells = reader.table.cells(name)
    is_list = isinstance(cells.dtype, pl.List) and cells.dtype.inner in (pl.String, pl.Categorical)
    may_be_set = is_list or cells.dtype in (pl.String, pl.Categorical)
    if not is_chosen and not (may_be_set and guess_set(_draw_sample(cells))):
        return []
    spellings, codes = reader.find_spellings(name), {*map(level_key, reader.get_codes(name).missing)}
    sizes = np.bincount(spellings.indices + 1, reader.table.copies, len(spellings.cells) + 1)[1:].round().astype(int)
    pairs = zip(spellings.cells.to_list(), sizes.tolist(), strict=True)
    counts = {cell: size for cell, size in pairs if level_key(level_text(cell)) not in codes}
    guess = guess_set(counts)
    if not is_chosen and (guess is None or (guess.may_be_numbers and reader.decimal == ",")):
        return []
    if not is_chosen and guess and guess.is_in_doubt and reader.decimal is None:
        if reader.table.decimal == ",":
            return []
        if reader.table.decimal is None:
            row = spellings.find_rows(spellings.cells.str.contains(",").to_numpy())[0]
            raise InputError(
                f"In the column {quoted(name)}, {reader.cell(name, row)} can be read in two ways. Pass ",
                *(Parameter("types", {name: "set"}), " if it lists two options, or "),
                *(Parameter("decimal", ","), " if it is a number."),
            )
    separator = guess.separator if guess else choose_separator(counts)
    options = list_options(counts, separator)
    columns = [
        SetOption(f"{name}={option}", source=name, option=option, options=options, separator=separator)
        for option in options
    ]
    return [ColumnData(parsed.column, reader.accept(parsed)) for parsed in map(reader.parse, columns)]
