"""Columns of standard errors."""

import numpy as np
import polars as pl
import pytest

from somatlas import Atlas
from somatlas.atlas.encode.options import ColumnOptions
from somatlas.atlas.uncertainty import ErrorColumns
from somatlas.errors import InputError
from somatlas.io.tables.table import as_table


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    groups, errors = rng.integers(2, size=400), np.where(rng.random((3, 400)) < 0.2, 30, 0.3)
    errors[0, (errors > 1).all(0)] = 0.3
    values = 4 * groups + errors * rng.normal(size=errors.shape)
    names = [f"mag_{band}" for band in "ugr"] + [f"mag_err_{band}" for band in "ugr"]
    return pl.DataFrame(dict(zip(names, [*values, *errors], strict=True)) | {"group": groups})


@pytest.mark.parametrize(
    "errors", ["*err*", "mag_*=mag_err_*", ["mag_u=mag_err_u,mag_err_r", "mag_err_g"], {"mag*": "*err*"}]
)
def test_errors_pair_by_name(table, errors):
    shuffled = as_table(table.select("mag_err_r", pl.exclude("mag_err_r")))
    assert ErrorColumns.of(errors, shuffled, ColumnOptions()).pairs == {f"mag_{b}": f"mag_err_{b}" for b in "ugr"}


def test_the_command_places_rows_by_chi_squared(run, table):
    table.write_csv("a.csv")
    result = run("map", "a.csv", "--errors", "*err*", "--label", "group", "--clusters", 2, "--out", "out")
    assert result.status == 0, result.err
    rows, units = pl.read_csv("out/rows.csv"), pl.read_csv("out/units.csv")
    values, errors = table[:, :3].to_numpy(), table[:, 3:6].to_numpy()
    squares = np.square((values[:, None] - units.select(table.columns[:3]).to_numpy()) / errors[:, None]).sum(2)
    np.testing.assert_allclose(rows["som_distance"], np.sqrt(squares.min(1)), atol=2e-3)
    assert abs(np.corrcoef(rows["som_cluster"], rows["group"])[0, 1]) > 0.99
    assert run("assign", "out", "a.csv", "--out", "again.csv").status == 0
    assert pl.read_csv("again.csv")["som_unit"].equals(rows["som_unit"])
    table.drop("mag_err_g").write_csv("b.csv")
    assert "mag_err_g" in run("assign", "out", "b.csv").err


def test_mistakes_are_named(table):
    with pytest.raises(InputError, match="must be positive or blank"):
        Atlas(errors="*err*").fit(table.with_columns(mag_err_u=-pl.col("mag_err_u")))
    with pytest.raises(InputError, match="cannot tell which columns 'group'"):
        Atlas(errors="group").fit(table)
