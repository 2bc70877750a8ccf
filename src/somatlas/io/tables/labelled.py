"""Files that declare their columns' types, labels and missing codes: those of Weka (ARFF), SPSS, Stata and SAS."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from somatlas.errors import InputError, Parameter
from somatlas.io.tables.limits import check_cells
from somatlas.io.tables.schema import ColumnInfo
from somatlas.io.tables.table import Table, make_frame
from somatlas.io.words import distinct_names, tidy

PROGRAMS = {"sav": "SPSS", "por": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xport": "SAS"}
# liac-arff refuses dates, and cuts the fraction from an "integer", which Weka takes for any number.
_ARFF_TYPE = re.compile(r"""(?im)^([^\S\n]*@attribute)\s+('.*?'|".*?"|[^\s{]+)\s*(?:(date\b.*)|(integer\b.*)|(.*))""")
_ARFF_RELATION = re.compile(r"(?im)^[^\S\n]*@relation\b.*")
_ARFF_SPARSE_ROW = re.compile(r"(?m)^[^\S\n]*\{")

Code = Any  # floats in a column of numbers, and strings in one of text


def read_arff(text: str) -> Table:
    """Read Weka's format, dense or sparse."""
    import arff

    def respell(match: re.Match[str]) -> str:
        return f"{match[1]} {match[2]} {'string' if match[3] else 'numeric' if match[4] else match[5]}"

    text, n_attributes = _ARFF_TYPE.subn(respell, _ARFF_RELATION.sub("@relation r", text, count=1))
    check_cells(len(_ARFF_SPARSE_ROW.findall(text)), n_attributes)  # a short sparse row becomes a full one
    try:
        content = arff.loads(text)
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"It is not valid ARFF: {error}") from error
    attributes, rows = content["attributes"], content["data"]
    check_cells(len(rows), len(attributes))
    columns, declared = [], {}
    for j, (name, kind) in enumerate(attributes):
        is_number = kind in ("NUMERIC", "REAL")
        columns.append(_narrow(pl.Series(name, [row[j] for row in rows], pl.Float64 if is_number else pl.String)))
        if isinstance(kind, list):
            declared[name] = ColumnInfo(kind="category", levels=tuple(filter(None, kind)))
        elif is_number:
            declared[name] = ColumnInfo(kind="number")
    return Table(make_frame(columns), declared=declared)


def read_labelled(content: bytes, path: Path, file_format: str, encoding: str | None) -> Table:
    """Read a file of SPSS, Stata or SAS. `file_format` is a key of `PROGRAMS`."""
    program = PROGRAMS[file_format]
    try:
        import pyreadstat
    except ImportError as error:
        raise ImportError(
            f"{path} is a file of {program}, which needs pyreadstat. "
            "Install the stats extra: pip install '.[stats]' in a clone of somatlas."
        ) from error

    # Stata and SAS have missing values of their own, such as .a, which arrive as nulls. SPSS uses ordinary numbers.
    options: dict[str, object] = {"user_missing": True} if file_format == "sav" else {}
    options |= {"encoding": encoding} if encoding and file_format != "por" else {}
    try:
        frame, meta = getattr(pyreadstat, f"read_{file_format}")(io.BytesIO(content), output_format="polars", **options)
        label_sets = meta.value_labels
        catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")) if program == "SAS" else ()
        if catalog := next(filter(Path.is_file, catalogs), None):
            label_sets = pyreadstat.read_sas7bcat(str(catalog), output_format="dict")[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        fault = f"It is a damaged {program} file, or its text needs "
        raise InputError(fault, Parameter("encoding"), f" ({error}).") from error

    columns, declared = [], {}
    for cells in frame:
        cells, declared[cells.name] = _apply_labels(
            _narrow(cells),
            meta.column_names_to_labels.get(cells.name),
            meta.variable_measure.get(cells.name),
            label_sets.get(meta.variable_to_label.get(cells.name), {}),
            meta.missing_ranges.get(cells.name, []),
        )
        columns.append(cells)
    return Table(make_frame(columns), declared=declared)


def _narrow(cells: pl.Series) -> pl.Series:
    """These formats keep every number as a float, and have no missing value for text but the empty string."""
    if cells.dtype == pl.String:
        return cells.replace("", None)
    if not cells.dtype.is_float():
        return cells
    cells = cells.fill_nan(None)
    return cells.cast(pl.Int64) if ((cells == cells.round()) & (cells.abs() < 2**53)).all() else cells


def _spell(code: Code) -> str:
    return code if isinstance(code, str) else repr(code).removesuffix(".0")


def _apply_labels(
    cells: pl.Series,
    title: str | None,
    measure: str | None,
    labels: Mapping[Code, str],
    missing_ranges: list[dict[str, Code]],
) -> tuple[pl.Series, ColumnInfo]:
    """Describe a column, and put the labels in place of its codes if they are categories and not a number's anchors."""
    title, is_text = tidy(title or "") or None, cells.dtype == pl.String
    if not (labels or missing_ranges) or not (is_text or cells.dtype.is_numeric()):
        return cells, ColumnInfo(title)
    codes = sorted(code for code in labels if isinstance(code, str) == is_text)
    label_of = dict(zip(codes, distinct_names(tidy(labels[code]) or _spell(code) for code in codes), strict=True))
    present = cells.drop_nulls().unique().sort().to_list()
    single_codes = [span["lo"] for span in missing_ranges if span["lo"] == span["hi"]]
    missing = [
        code
        for code in dict.fromkeys([*present, *codes, *single_codes])
        if any(span["lo"] <= code <= span["hi"] for span in missing_ranges)
    ]
    valid = [code for code in codes if code not in missing]
    value_labels = {_spell(code): label for code, label in label_of.items()}
    are_anchors = len(valid) == 2 and not is_text and measure != "nominal" and valid[1] - valid[0] > 1
    if len(valid) < 2 or are_anchors or not {*present} <= {*codes, *missing}:
        return cells, ColumnInfo(title, value_labels=value_labels, missing=tuple(map(_spell, missing)))
    spelled = {code: label_of.get(code) or _spell(code) for code in [*present, *missing]}
    return cells.replace_strict(present, [spelled[code] for code in present], return_dtype=pl.String), ColumnInfo(
        title,
        "ordered" if measure in ("ordinal", "scale") else "category" if measure == "nominal" else None,
        tuple(label_of[code] for code in valid),
        value_labels,
        tuple(spelled[code] for code in missing),
    )
