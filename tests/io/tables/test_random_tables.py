"""Random cells, written by Python's own csv module in a random dialect, are read back as they were."""

import csv
import gzip
import io

import numpy as np
import pytest

PIECES = [*"ab7.-=é語 ,;|\t\"'#\\", "\n", "\r\n", '""', "NA", "1,5"]


@pytest.mark.parametrize("seed", range(100))
def test_a_random_table_is_read_back_cell_for_cell(read, seed):
    rng = np.random.default_rng(seed)
    names = [f"column {letter}" for letter in "uvwxyz"[: rng.integers(2, 7)]]
    rows = [
        [str(row), *(f"p{''.join(rng.choice(PIECES, rng.integers(5)))}q" * (rng.random() > 0.1) for _ in names[1:])]
        for row in range(rng.integers(1, 40))
    ]
    text, quoting = io.StringIO(), (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)[rng.integers(2)]
    separator, ending = ",;\t|"[rng.integers(4)], ("\n", "\r\n")[rng.integers(2)]
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows([names, *rows])
    content = text.getvalue().encode(("utf-8", "utf-8-sig", "utf-16")[rng.integers(3)])
    frame = (read(gzip.compress(content), "table.csv.gz") if rng.random() < 0.2 else read(content)).frame
    assert frame.columns == names
    assert [[cell or "" for cell in row] for row in frame.rows()] == rows
