"""Delimited text to grids of text cells. Polars splits well-formed text, and Python's own reader any other."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import polars as pl

from somatlas.errors import InputError, Parameter
from somatlas.io.tables.cell_grid import kind_of
from somatlas.io.tables.decoding import with_line_feeds
from somatlas.io.tables.limits import MAX_CELL_LENGTH, check_cells
from somatlas.io.tables.schema import Layout, ReadOptions
from somatlas.io.words import name_key, name_keys, quoted

SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_USUAL_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 60
_SAMPLE_LENGTH = 30_000
_ONE_COLUMN_OF_COMMAS = re.compile(r"[^#,;\t|\n]+(\n(-?\d+(,\d+)?)?)+")  # one name above 1,5 and 2,25
_TAB_AS_PADDING = re.compile(r"[,;|]\t|\t[,;|]")
_PROSE = re.compile(r"(?:\b[^\W\d_]+ ){4}")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|apos|nbsp|#\d+);")  # in text from the web: its semicolon separates nothing
_JOINT = "\uffff"  # joins a record's cells once their quotes are gone. It is not a character, so no text holds it.

SplitCells = tuple[pl.DataFrame, np.ndarray]  # the cells, and how many of them each record had


def choose_separator(text: str, options: ReadOptions, text_columns: Sequence[str]) -> tuple[str, bool]:
    """Return the separator of a file that starts with `text`, and whether it is only a guess."""
    if (given := options.get("separator")) is not None:
        separator = SEPARATOR_NAMES.get(given.lower(), given)
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(Parameter("separator"), f" takes one character, 'tab' or 'space', not {quoted(given)}.")
        return separator, False
    lines = _sample_lines(text, _count_skipped(options))
    if known := find_separator_beside(text_columns, lines) or _stored_separator(options.get("layout"), text):
        return known, False
    sample = "\n".join(lines)
    if _ONE_COLUMN_OF_COMMAS.fullmatch(sample):
        return ";", True
    counts = {separator: {line.count(separator) for line in lines if line} for separator in _USUAL_SEPARATORS}
    regular = [separator for separator, per_line in counts.items() if len(per_line) == 1 and 0 not in per_line]
    if "\t" in regular and not _TAB_AS_PADDING.search(sample):
        return "\t", True  # cells seldom hold one, but may have equally many commas, as those of Eurostat do
    # Prose below a first line without a space, which is then no title either, is not a row of words.
    may_be_spaced = " " in sample.lstrip().partition("\n")[0].strip() or not _PROSE.search(sample)
    candidates = [*_USUAL_SEPARATORS, " "] if may_be_spaced and not regular else [*_USUAL_SEPARATORS]
    if all(separator == "," or separator not in sample for separator in candidates):
        return ",", True

    import clevercsv  # which takes longer than a small table does

    dialect = clevercsv.Detector().detect(_ENTITY.sub("_", sample), delimiters=candidates)
    if dialect is None or dialect.delimiter is None:
        raise InputError("Cannot tell what separates its columns. Name it, as in ", Parameter("separator", ";"), ".")
    return dialect.delimiter or ",", True


def _sample_lines(text: str, n_skipped: int) -> list[str]:
    """Return the first whole lines below `n_skipped` others, without comments if enough is left."""
    lines = with_line_feeds(text[: _SAMPLE_LENGTH + 1000 * n_skipped]).replace("\0", "").split("\n")
    lines = lines[:-1] if len(lines) > 2 else lines
    lines = lines[n_skipped:] or lines
    uncommented = [line for line in lines if not line.startswith("#")]
    return (uncommented if len(uncommented) > 5 else lines)[:_SAMPLE_LINES]


def _count_names(keys: set[str], line: str, separator: str) -> int:
    cells = next(csv.reader([line[:_SAMPLE_LENGTH]], delimiter=separator, skipinitialspace=True))
    return len(keys & {*map(name_key, cells)})


def find_separator_beside(names: Sequence[str], lines: Sequence[str]) -> str | None:
    """Return the separator of the first line in which one of the `names` is a cell, if there is such a line."""
    keys = name_keys(names)
    for line in lines if keys else ():
        # A name that stands alone heads the only column, in which a comma is just a comma.
        for separator in ("\x1f", *sorted(_USUAL_SEPARATORS, key=line.count, reverse=True)):
            if _count_names(keys, line, separator):
                return separator
    return None


def _stored_separator(stored: Layout | None, text: str) -> str | None:
    """Return a model's separator if it stands between the model's names, or is unusual and in every line."""
    if stored is None or stored.separator is None or len(stored.separator) != 1 or stored.separator in '"\r\n':
        return None
    separator, keys = stored.separator, {*map(name_key, stored.names)}
    lines = _sample_lines(text, stored.skip_rows)
    if separator not in _USUAL_SEPARATORS + " " and all(separator in line for line in lines if line):
        return separator
    lines = [*lines[:1], *_sample_lines(text, 0)[:5]]
    return separator if any(_count_names(keys, line, separator) > 1 for line in lines) else None


def quote_skipped_lines(text: str, separator: str, options: ReadOptions) -> str:
    """Put quotes around a line above the table if it opens a quotation that is not closed, so that it is one row."""
    n_skipped = _count_skipped(options) or (options.get("layout") or Layout()).skip_rows
    if not n_skipped or '"' not in text:
        return text
    lines, start = io.StringIO(text, newline="").readlines(), 0
    for _ in range(n_skipped):
        reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            next(reader, None)
            start += reader.line_num
        except csv.Error:
            lines[start] = '"' + lines[start].rstrip("\r\n").replace('"', '""') + '"\n'
            start += 1
    return "".join(lines)


def _count_skipped(options: ReadOptions) -> int:
    """Count the rows above the header that the user has named."""
    header_row = options.get("header_row")
    return header_row - 1 if header_row else options.get("skip_rows") or 0


def split_blocks(blocks: Iterable[str], separator: str, notes: list[str]) -> Iterator[SplitCells]:
    """For each block of whole lines, yield the records that end in it. A quoted cell may run on into the next."""
    parser = _LenientParser(separator)
    for block in blocks:
        if not parser.rest and (split := _split_well_formed(block, separator)):
            parser.n_lines += split[1]
            yield split[0]
        elif records := parser.parse(block):
            yield _split_records(records)
    if records := parser.finish():
        yield _split_records(records)
    if parser.first_ditto:
        notes.append(f"A quotation mark that stands alone in a cell, as in line {parser.first_ditto}, is read as text.")


def _split_well_formed(text: str, separator: str) -> tuple[SplitCells, int] | None:
    """The fast path. Return the cells and the number of lines, or None if Polars might misread the text."""
    if separator == " " or not separator.isascii():
        return None
    has_quotes = '"' in text
    needs_quotes = has_quotes and not _is_well_quoted(text, separator, needlessly=True)
    if not has_quotes:
        text = with_line_feeds(text)
    elif needs_quotes and not _is_well_quoted(text, separator):
        return None
    content = (text if text.endswith("\n") else text + "\n").encode()
    codes = np.frombuffer(content, np.uint8)
    is_separator = codes == ord(separator)
    record_ends = line_ends = np.flatnonzero(codes == ord("\n"))
    if needs_quotes:
        is_quoted = np.bitwise_xor.accumulate(codes == ord('"'))
        is_separator &= ~is_quoted
        record_ends = line_ends[~is_quoted[line_ends]]
    record_starts = np.append(0, record_ends[:-1] + 1)
    lengths = _count_between(is_separator, record_starts) + 1
    if len(record_ends) < len(line_ends):
        n_lines = np.diff(np.searchsorted(line_ends, record_ends), prepend=-1)
        for i in np.flatnonzero((n_lines > 1) & (lengths > 1)):
            record = content[record_starts[i] : record_ends[i]]
            may_be_rows = record.count(separator.encode()) >= n_lines[i] * (lengths[i] - 1)
            if may_be_rows and _find_swallowed_rows(record.decode().split("\n"), separator):
                return None
    width = int(lengths.max())
    check_cells(len(lengths), width)
    header = separator.join(f"field_{j}" for j in range(width)) + "\n"
    cells = pl.read_csv(header.encode() + content, separator=separator, infer_schema=False).rechunk()
    return (_with_nulls(cells) if has_quotes and '""' in text else cells, lengths), len(line_ends)


def _count_between(mask: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Count the true items from each start to the next, a few thousand records at a time to stay in the cache."""
    groups = np.split(starts, range(4096, len(starts), 4096))
    ends = [*starts[4096::4096], len(mask)]
    return np.concatenate(
        [
            np.add.reduceat(mask[group[0] : end], group - group[0], dtype=np.int32)
            for group, end in zip(groups, ends, strict=True)
        ]
    )


def _is_well_quoted(text: str, separator: str, needlessly: bool = False) -> bool:
    """Whether quotes only stand around whole cells, and doubled within those, and lines end in a line feed.

    R and many databases quote `needlessly`: no cell holds a separator or a line break.
    """
    stop = rf"\x{{{ord(separator):x}}}"
    in_quotes = rf'[^"\n{stop}]' if needlessly else '[^"]'
    cell = rf'(?:(?:"{in_quotes}*")+|[^ "\r\n{stop}][^"\r\n{stop}]*)?'
    return pl.Series([text]).str.contains(rf"\A(?:{cell}(?:{stop}|\r?\n))*{cell}\z").item()


def _split_records(records: list[str]) -> SplitCells:
    joined = pl.Series(records, dtype=pl.String)
    lengths = joined.str.count_matches(_JOINT, literal=True).to_numpy() + 1
    width = int(lengths.max())
    check_cells(len(records), width)
    return _with_nulls(joined.str.split_exact(_JOINT, width - 1).struct.unnest()), lengths


def _with_nulls(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.with_columns(pl.all().replace("", None))


def _split_line(line: str, separator: str) -> list[str]:
    """Split one line, in which a quotation mark that does not enclose a cell is text."""
    stop = re.escape(separator)
    cells = re.findall(rf'(?:"((?:[^"]|"")+)"|""|([^{stop}]*)){stop}', line.rstrip("\r\n") + separator)
    return [in_quotes.replace('""', '"') or plain for in_quotes, plain in cells]


def _find_swallowed_rows(lines: list[str], separator: str) -> list[list[str]] | None:
    """Return the rows that these `lines` of one record are, if a quotation mark in the first was not meant to quote.

    Each line must have equally many cells. That is enough if the mark is a ditto mark, alone in its cell. Otherwise it
    may be chance, as in an address, and it takes more lines, columns of numbers, or a separator that is rare in prose.
    """
    rows: list[list[str]] = []
    for line in filter(str.strip, lines):
        rows.append(_split_line(line, separator))
        if not 1 < len(rows[-1]) == len(rows[0]):
            return None
    if _has_ditto_mark(rows[0]) and (_has_ditto_mark(rows[-1]) or not any('"' in cell for cell in rows[-1])):
        return rows
    n_numeric = sum(all(kind_of(cell.strip()) == "number" for cell in cells) for cells in zip(*rows, strict=True))
    evidence_per_line = (len(rows[0]) - 1) * (1 if separator in ", " else 5) + 5 * n_numeric
    return rows if (len(rows) - 1) * evidence_per_line >= 10 and (n_numeric or len(rows) > 2) else None


def _has_ditto_mark(row: list[str]) -> bool:
    return any(cell.strip() == '"' for cell in row)


class _LenientParser:
    """Unlike Polars, it takes ``5" disk``, a space before an opening quote, runs of spaces, and ditto marks.

    `rest` has the lines of a record whose quote is still open, and `n_lines` counts those above it.
    """

    def __init__(self, separator: str) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
        self.separator, self.rest, self.n_lines = separator, "", 0
        self.first_ditto: int | None = None

    def parse(self, block: str) -> list[str]:
        """Return the records that end in the `block`, with `_JOINT` between their cells."""
        if self.separator == " ":  # neither the end of a line nor the space in "# x y" starts another cell
            block = re.sub(r"(?m)(?<! ) +$|(?<=^#) +", "", with_line_feeds(block))
        text, self.rest = self.rest + block, ""
        lines = io.StringIO(text if text.endswith(("\n", "\r")) else text + "\n", newline="").readlines()
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        records, start = [], 0
        try:
            for cells in reader:
                record = _JOINT.join(cells)
                if "\n" in record or "\r" in record:
                    records += self._check_record(record, lines[start : reader.line_num], self.n_lines + start + 1)
                else:
                    records.append(record)
                start = reader.line_num
        except csv.Error as error:
            raise InputError(
                f"Line {self.n_lines + start + 1} has a cell of over {MAX_CELL_LENGTH:,} characters, which is the "
                "limit. A quotation mark there may not be closed."
            ) from error
        self.n_lines += len(lines) - len(io.StringIO(self.rest, newline="").readlines())
        return records

    def finish(self) -> list[str]:
        """Return the last record, if it has a ditto mark that seemed to open a cell."""
        if not self.rest:
            return []
        cells = _split_line(self.rest, self.separator)
        if len(self.rest.strip().splitlines()) > 1 or not _has_ditto_mark(cells):
            raise _not_closed(self.n_lines + 1)
        self.first_ditto = self.first_ditto or self.n_lines + 1
        return [_JOINT.join(cells)]

    def _check_record(self, record: str, lines: list[str], line_number: int) -> list[str]:
        """Return a `record` that has a line break, or the rows that a ditto mark made into one."""
        rows = _find_swallowed_rows(lines, self.separator) or []
        if len(rows) > 1 and _has_ditto_mark(rows[0]):
            self.first_ditto = self.first_ditto or line_number
            return [_JOINT.join(_split_line(line, self.separator)) for line in lines]
        try:
            list(csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            if "end of data" not in str(error):
                raise _not_closed(line_number) from error
            self.rest = "".join(lines)
            return []
        if rows:
            raise InputError(
                f"A quotation mark in line {line_number} opens a cell that spans {len(lines)} lines, and each of them "
                "looks like a row. Remove the mark, or double it and put quotes around its cell."
            )
        return [record]


def _not_closed(line: int) -> InputError:
    return InputError(f"Line {line} opens a quotation mark that is not closed where its cell ends.")
