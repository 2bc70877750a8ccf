"""Columns that are worked on many at a time, against each on its own in plain NumPy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from somatlas import Atlas
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Quantity
from somatlas.atlas.encode.scaling import Scaling, fit_scalings
from somatlas.io.output.write import make_csv_cells, rank_number_types
from somatlas.io.tables import batches
from somatlas.io.tables.numbers import plain_numbers, plain_text, read_numbers
from somatlas.io.tables.table import Table, as_table


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_CELLS", 700)


def block(rng, n=200):
    """Plain, long-tailed, whole, mostly zero and wild columns, once whole and once with gaps."""
    kinds = [rng.normal(size=n), rng.lognormal(0, 3, n), rng.standard_cauchy(n), rng.poisson(9, n)]
    kinds += [(rng.random(n) < 0.1) * rng.random(n), np.append(rng.normal(size=n - 1), 1e9)]
    return np.vstack([kinds, np.where(rng.random((6, n)) < 0.3, np.nan, kinds)])


@pytest.mark.parametrize("weighted", [False, True])
def test_scalings_standardize_within_the_fences_of_their_quartiles(rng, weighted):
    values, counts = block(rng), rng.integers(4, size=200) if weighted else np.ones(200, int)
    scalings = fit_scalings(values, counts.astype(float) if weighted else None)
    assert [own.transform for own in scalings[:3]] == ["none", "arcsinh", "arcsinh"]
    for row, own in zip(values, scalings, strict=True):
        known = np.repeat(row, counts)[~np.isnan(np.repeat(row, counts))]
        assert vars(own) == pytest.approx(vars(fit_scalings(known[None], None)[0]))
        t = Scaling(own.transform, own.origin, own.cofactor).forward(known)
        lower, upper = np.quantile(t, [0.25, 0.75], method="inverted_cdf")
        reach = upper - lower or np.quantile(abs(t - lower)[t != lower], 0.5, method="inverted_cdf")
        assert (own.low, own.high, own.reach) == pytest.approx((lower - 3 * reach, upper + 3 * reach, reach))
        assert (own.forward(known).mean(), own.forward(known).std()) == pytest.approx((0, 1), abs=1e-9)
    together = Scaling.of_block(scalings)
    np.testing.assert_array_equal(together.forward(values), [*map(Scaling.forward, scalings, values)])
    np.testing.assert_allclose(together.backward(together.forward(values)), values, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("mark", [".", ",", None])
def test_plain_numbers_are_those_of_the_full_reader(rng, mark):
    cells = ["1", "-20", "1.5", "1,5", "1.234", "1,234", "1,234.5", "2e3", "2,5e3", "NA", ".", None, "x", "3 kg"]
    frame = pl.DataFrame({f"c{j}": [cells[i] for i in rng.integers(14, size=2)] for j in range(150)}).cast(pl.String)
    values, plain = plain_numbers(frame, mark)
    assert 10 < plain.sum() < 140
    for column, own in zip(frame[:, plain], values[plain], strict=True):
        for each in mark or ".,":
            np.testing.assert_array_equal(own, read_numbers(plain_text(column)).values(each))


def test_new_rows_are_read_together_as_each_column_is_alone(rng):
    frame = pl.DataFrame(block(rng).T, nan_to_null=True).with_columns(
        whole=pl.col("column_3").cast(pl.Int8), day=pl.col("column_3").cast(pl.Date), log=pl.col("column_1")
    )
    preparation = Atlas(transforms={"log": "log"}).fit(frame).encoder_
    tall = pl.concat([frame] * 50)
    for rows in (tall, frame[:1], frame.cast(pl.String).with_columns(column_2=pl.col("column_2").shift(fill_value=0))):
        reader = CellReader(Table(rows))
        alone = np.zeros((rows.height, preparation.width), np.float32)
        for column, span in zip(preparation.columns, preparation.spans, strict=True):
            column.encode(reader.read(column, column.name), alone[:, span])
        np.testing.assert_array_equal(preparation.apply(Table(rows))[0], alone)
    for name, value, cause in [("log", 0.0, "not above zero"), ("column_7", -np.inf, "holds infinity")]:
        with pytest.raises(ValueError, match=f"'{name}'.* {cause}"):
            preparation.apply(Table(frame.with_columns(pl.lit(value).alias(name))))


def test_few_cells_have_the_categories_that_many_would(rng):
    cells = pl.Series("a", ["b", "B", " b", "é", "Z", "NA", "2.0", "", None, "\U0001f600", "\uffee"])[
        rng.integers(11, size=99)
    ]
    (few, index), (many, repeated) = (
        CellReader(Table(pl.concat([cells] * n).to_frame())).categories("a") for n in (1, 9)
    )
    assert few == many
    np.testing.assert_array_equal(np.tile(index, 9), repeated)


def test_pandas_columns_keep_their_places_and_types(rng):
    kinds = [rng.random(200), rng.integers(9, size=200), rng.random(200) < 0.5, rng.choice(["a", "b"], 200)]
    columns = {f"c{j}": rng.permutation(kinds[j % 4]) for j in range(30)}
    assert as_table(pd.DataFrame(columns)).frame.equals(pl.DataFrame(columns))


def test_pandas_own_types_keep_their_values():
    moments = pd.to_datetime(["2024-03-31 00:30", None], utc=True)
    given = {
        "zoned": moments.tz_convert("Europe/Oslo"),
        "whole": pd.array([2**60 + 1, None]),
        "kind": pd.Categorical(["a", None]),
    }
    frame = as_table(pd.DataFrame(given | {"real": pd.array([0.5, None]), "mixed": [1, "a"]})).frame
    assert frame.rows() == [(moments[0], 2**60 + 1, "a", 0.5, "1"), (None, None, None, None, "a")]
    assert frame["zoned"].dtype.time_zone == "Europe/Oslo"


def test_many_columns_are_written_as_each_is_alone(rng):
    cells = pl.Series(["1", "-2.5", "=x", "-a", "007", "NA", None])
    frame = pl.DataFrame({f"c{j}": cells[rng.integers(7, size=2)] for j in range(400)})
    some = frame[:, ::13]
    assert (
        make_csv_cells(frame)[:, ::13].rows()
        == pl.DataFrame([make_csv_cells(own.to_frame())[:, 0] for own in some]).rows()
    )
    assert rank_number_types(frame)[::13] == [rank_number_types(own.to_frame())[0] for own in some]


def test_rounding_is_not_shown_in_the_place_of_zero():
    column = Quantity("a", scaling=Scaling(center=0.3, scale=0.7))
    (zero,) = column.decode(column.scaling.forward(np.zeros((1, 1))).astype(np.float32))
    assert zero != 0
    assert (column.spell(zero), column.spell(2e-5)) == ("0", "2e-05")


def test_one_date_or_time_is_spelled_as_its_column_holds_it(rng):
    days = np.r_[rng.uniform(-30_000, 30_000, 50), 0, -1e-9, 1e7, -1e7]
    day = Quantity("day", "date")
    assert [day.spell(x, x) for x in days.tolist()] == [moment.isoformat(" ")[:16] for moment in day.series(days)]
    hours, time = np.r_[rng.uniform(-24, 48, 50), 0, 24, -1e-9], Quantity("time", "time")
    assert [*map(time.spell, hours.tolist())] == [f"{moment:%H:%M}" for moment in time.series(hours)]
