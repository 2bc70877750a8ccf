import datetime as dt

import numpy as np
import polars as pl
import pytest

from somatlas.atlas.encode.encoder import prepare
from somatlas.atlas.encode.options import ColumnOptions
from somatlas.atlas.encode.scaling import fit_scalings
from somatlas.errors import InputError
from somatlas.io.read import read_table
from somatlas.io.tables.table import as_table


def prepared(columns, /, **options):
    return prepare(as_table(columns), ColumnOptions(**options))


def features(columns, /, **options):
    result = prepared(columns, **options)
    return result.preparation.encode(result.values)


def z_scores(values):
    return (values - np.nanmean(values)) / np.nanstd(values)


@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (1e-25, 0), (1e200, 0), (1, 1.7e9)])
def test_an_ordinary_column_gets_its_z_score_and_keeps_its_missing_values(rng, factor, shift):
    values = np.append(rng.normal(size=20_000).clip(-4, 4), np.nan)
    np.testing.assert_allclose(features({"a": values * factor + shift})[:, 0], z_scores(values), atol=1e-5)


@pytest.mark.parametrize("n_levels", [2, 3, 300])
def test_two_categories_lie_one_standard_deviation_apart(n_levels):
    rows = features({"a": [f"kind {i}" for i in range(n_levels)] * 4 + [None]})
    assert rows.shape[1] == n_levels
    assert np.linalg.norm(rows[0] - rows[1]) == pytest.approx(1)
    assert np.isnan(rows[-1]).all()


def test_one_outlier_does_not_flatten_its_column(rng):
    values = rng.normal(50, 10, 300)
    rows = features({"a": np.append(values, 987_654)})[:, 0]
    assert rows[:-1].std() > 0.85
    assert rows[:-1].max() < rows[-1] < 10
    assert np.corrcoef(rows[:-1], values)[0, 1] == pytest.approx(1)


def test_a_long_tail_does_not_flatten_its_column(rng):
    values = rng.lognormal(0, 2.5, 2000)
    assert np.subtract(*np.percentile(z_scores(values), [75, 25])) < 0.1
    assert np.subtract(*np.percentile(features({"a": values}), [75, 25])) > 1


def test_groups_on_both_sides_of_a_crowded_middle_are_no_tail(rng):
    values = rng.normal(np.repeat([-3, 0, 0, 0, 0, 0, 3], 30), 0.3)
    np.testing.assert_allclose(features({"a": values})[:, 0], z_scores(values), atol=1e-5)


def test_scaling_can_be_undone(rng):
    for values in (np.append(rng.normal(size=99), [-1e4, 999_999]), rng.lognormal(0, 3, 500), np.eye(30)[0]):
        (scaling,) = fit_scalings(values[None], None)
        np.testing.assert_allclose(scaling.backward(scaling.forward(values)), values, rtol=1e-6, atol=1e-9)


def test_a_weight_of_two_scales_as_two_rows_do(rng):
    values, counts = np.append(rng.lognormal(0, 2, 400), 1e9), rng.integers(0, 4, 401)
    weighted = np.repeat(features({"a": values, "n": counts}, weight="n"), counts, axis=0)
    np.testing.assert_allclose(weighted, features({"a": np.repeat(values, counts)}), atol=1e-5)


def test_what_is_left_out_and_why(rng):
    n = 60
    columns = {
        "size": rng.normal(size=n),
        "amount_paid": rng.permutation(n) * 7,
        "year": np.arange(1950, 1950 + n),
        "store_id": np.arange(n) % 3,
        "zip": ["02134", "10001"] * 30,
        "n": np.arange(1, n + 1),
        "CustomerID": rng.permutation(n) + 500,
        "patient_id": np.arange(n) // 2,
        "name": [f"P-{i}" for i in range(n)],
        "comment": [f"this is remark number {i}" for i in range(n)],
        "country": ["SE"] * n,
        "nothing": [None] * n,
        "all_gaps": ["n/a"] * n,
        "som_unit": rng.integers(9, size=n),
    }
    assert {use.name: use.how for use in prepared(columns).uses} == {
        **dict.fromkeys(["size", "amount_paid", "year"], "number, standardized"),
        "store_id": "3 categories",
        "zip": "2 categories",
        **dict.fromkeys(["n", "CustomerID", "patient_id", "name"], "an identifier"),
        "comment": "free text",
        "country": "constant",
        **dict.fromkeys(["nothing", "all_gaps"], "empty"),
        "som_unit": "from an earlier map",
    }
    assert [use.name for use in prepared(columns, columns="n, customer id").uses if use.used] == ["n", "CustomerID"]


@pytest.mark.parametrize(
    ("cells", "levels", "values"),
    [
        (["Oslo", " oslo", "Oslo.", "Oslo", "Malmö", "Malmo\u0308", "NA"], ("Malmö", "Oslo"), [1, 1, 1, 1, 0, 0, -1]),
        (["EU", "NA", "AS", "EU", ""], ("AS", "EU", "NA"), [1, 2, 0, 1, -1]),
        (["None", "mild", "None", "?"], ("mild", "None"), [1, 0, 1, -1]),
        (["Q2", "Q10", "Q2", "Mar 3"], ("Mar 3", "Q2", "Q10"), [1, 2, 1, 0]),
        (["+", "-", "+", "-"], ("+", "-"), [0, 1, 0, 1]),
        (["AA", "Aa", "aa", "AA"], ("AA", "Aa", "aa"), [0, 1, 2, 0]),
        (["2", "10", "2.0", "more"] * 4, ("2", "10", "more"), [0, 1, 0, 2] * 4),
    ],
)
def test_categories(cells, levels, values):
    result = prepared({"a": cells})
    assert result.preparation.columns[0].levels == levels
    assert result.values[0].tolist() == values


def test_a_few_years_are_categories_unless_the_user_says_otherwise():
    columns = {"wave": [2021, 2019, None, 2020] * 3}
    assert prepared(columns).preparation.feature_names == ["wave=2019", "wave=2020", "wave=2021"]
    assert prepared(columns).values[0].tolist() == [2, 0, -1, 1] * 3
    for options in ({"types": {"wave": "number"}}, {"scale": "none"}):
        assert prepared(columns, **options).preparation.feature_names == ["wave"]


def test_a_currency_before_a_number_is_no_name():
    assert prepared({"a": ["EUR 5", "EUR7", "EUR 5"]}).values[0].tolist() == [5, 7, 5]


def test_a_stray_word_becomes_missing_and_its_row_is_named():
    result = prepared({"a": ["1.5", "2", "see note", "NA", "7"]})
    np.testing.assert_array_equal(result.values[0], [1.5, 2, np.nan, np.nan, 7])
    assert result.notes == ["In the column 'a', not a number: 'see note' in row 3. Such a cell counts as missing."]


@pytest.mark.parametrize(
    "dates",
    [
        [dt.date(1970, 1, 2), dt.date(1970, 1, 31), None],
        ["1970-01-02", "31 Jan 1970", "NaT"],
        ["02/01/1970", "31/01/1970", ""],
        ["1/2/1970", "1/31/1970", ""],
        [19700102, 19700131, None],
    ],
)
def test_dates_become_days(dates):
    result = prepared({"a": dates})
    assert result.preparation.columns[0].kind == "date"
    np.testing.assert_array_equal(result.values[0], [1, 30, np.nan])


def test_ambiguous_dates_need_an_order_but_only_if_they_are_used():
    columns = {"day": ["01/02/1970", "01/03/1970"], "a": [1.5, 2]}
    with pytest.raises(InputError, match=r"'01/02/1970' in row 1 .* dates='day-first'"):
        prepared(columns)
    assert prepared(columns, dates="day-first").values[0].tolist() == [31, 59]
    assert prepared(columns, dates="month-first").values[0].tolist() == [1, 2]
    assert len(prepared(columns, ignore="day").values) == 1


@pytest.mark.parametrize(
    ("text", "decimal", "first"),
    [
        ("a;b\n1.234;0,5\n987;2\n", None, 1234),
        ("a;b\n1.234;0.5\n987;2\n", None, 1.234),
        ("a,b\n1.234,5\n987,2\n", None, 1.234),
        ('a,b\n"1,234",0.5\n987,2\n', None, 1234),
        ("a;b\n1.234;5\n987;2\n", ",", 1234),
        ('a,b\n"1,234",5\n987,2\n', ",", 1.234),
        ("a;b\n1.234;5\n987;2\n", None, None),
        ('a,b\n"1,234",5\n987,2\n', None, None),
    ],
)
def test_the_table_settles_the_decimal_mark_or_the_user_must(tmp_path, text, decimal, first):
    (tmp_path / "t.csv").write_text(text)
    table, options = read_table(tmp_path / "t.csv"), ColumnOptions(decimal=decimal)
    if first is None:
        with pytest.raises(InputError, match=r"in row 2 can be read in two ways\. Pass decimal="):
            prepare(table, options)
    else:
        assert prepare(table, options).values[0].tolist() == [first, 987]


def test_overrides():
    a = np.array([1.0, 10, 100, 10])
    np.testing.assert_array_equal(features({"a": a + 1.7e9}, scale="none")[:, 0], a + 1.7e9)
    np.testing.assert_allclose(features({"a": a}, transforms={"a": "log"})[:, 0], z_scores(np.log(a)), atol=1e-6)
    np.testing.assert_allclose(features({"a": a}, transforms={"*": "arcsinh:5"}, scale="none")[:, 0], np.arcsinh(a / 5))
    tripled = features({"a": a}, transforms={"a": "none"}, column_weights={"a": 3})
    np.testing.assert_allclose(tripled[:, 0], 3 * z_scores(a), rtol=1e-6)
    assert prepared({"a": a}, types={"a": "category"}).preparation.feature_names == ["a=1", "a=10", "a=100"]
    assert prepared({"a": ["x", "X", "y"]}, types={"a": "code"}).preparation.feature_names == ["a=X", "a=x", "a=y"]
    assert prepared({"a": ["007", "010"]}, types={"a": "number"}).values[0].tolist() == [7, 10]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label": "sise"}, "no column 'sise' for label. Did you mean 'size'"),
        ({"columns": "size", "ignore": ["size"]}, "both columns and ignore"),
        ({"show": "size", "ignore": "s*"}, "both ignore and show"),
        ({"missing": {"q*": 9}}, r"no column 'q\*' for missing"),
        ({"missing": "size="}, "missing takes codes"),
        ({"types": {"kind": "ordered:x<x"}}, "needs different levels"),
        ({"types": {"kind": "ordered:x<z"}}, "'kind' has 'y', which its order in types lacks"),
        ({"types": {"kind": "ordered"}}, "Name its levels"),
        ({"ignore": "size,kind"}, "No column is left"),
        ({"weight": "size"}, "weight needs a number of 0 or more .* '-2.0' in row 2"),
        ({"types": {"kind": "number"}}, "'kind', not a number: 'x' in row 1"),
        ({"types": {"kind": "text"}}, "types knows"),
        ({"transforms": {"size": "log"}}, "'-2.0' in row 2 is not above zero"),
        ({"transforms": {"size": "arcsinh:0"}}, "transforms knows"),
        ({"transforms": {"kind": "log"}}, "applies to numbers"),
        ({"column_weights": {"size": -1}}, "column_weights takes"),
        ({"scale": "robust"}, "scale must be"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        prepared({"size": [1.0, -2.0, 3.0], "kind": ["x", "y", "x"]}, **options)


@pytest.mark.parametrize("cells", [[1, 2, np.inf], ["1", "2", "-Infinity"], ["1,5", "2", "inf"]])
def test_infinity_is_named(cells):
    with pytest.raises(InputError, match="'a' holds infinity in row 3"):
        prepared({"a": cells})


def test_columns_of_every_type_and_name():
    frame = pl.DataFrame(
        {
            "^a$": ["x", "y", "x"],
            "*": [True, False, True],
            "at": [dt.time(6), dt.time(18, 30), None],
            "took": [dt.timedelta(minutes=i) for i in (1, 2, 4)],
            "list": [[1], [2], []],
        }
    )
    result = prepared(frame)
    np.testing.assert_array_equal(result.values, [[0, 1, 0], [1, 0, 1], [6, 18.5, np.nan], [60, 120, 240]])
    assert result.uses[-1] == ("list", False, "lists or other objects")
