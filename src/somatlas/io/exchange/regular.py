"""The fast path for a file whose rows are all numbers with one blank between them, as programs write them.

It never complains. Any other file is left to `lines.py`, which keeps the lines so that it can name a wrong one.
"""

import re

import numpy as np
import polars as pl

from somatlas.io.tables.decoding import with_line_feeds

_START = re.compile(r"(?P<head>(?:[#%][^\r\n]*+\r?\n)*+)(?P<row>[-+.0-9][-+.0-9eENa \t]*+)\r?\n")


def read_regular_rows(text: str) -> tuple[str, np.ndarray] | None:
    """Return the text up to the end of the first row, and all the rows. A value may be NaN, but is never infinite."""
    if not (start := _START.match(text)):
        return None
    separator = "\t" if "\t" in start["row"] else " "
    fields = start["row"].split(separator)
    try:
        frame = pl.read_csv(
            with_line_feeds(text[start.end("head") :]).encode(),
            has_header=False,
            separator=separator,
            quote_char=None,
            schema=dict.fromkeys(map(str, range(len(fields))), pl.Float64),
        )
    except pl.exceptions.PolarsError:
        return None
    if not fields[-1] and frame.to_series(-1).is_null().all():  # each line ends with a blank
        frame = frame[:, :-1]
    if any(frame.null_count().row(0)):
        return None
    values = frame.to_numpy(order="c", writable=True)
    return None if np.isinf(values).any() else (start[0], values)
