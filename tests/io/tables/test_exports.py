"""Files as statistical offices, databases and spreadsheets export them."""

from pathlib import Path

import pandas as pd
import pytest

from somatlas import Atlas
from somatlas.errors import InputError
from somatlas.io import read_table

ROWS = "".join(f"s{i},{i % 7}.5,{i % 5}.25\n" for i in range(600))


def test_tabs_beside_as_many_commas_in_each_line(read_both_ways):
    text = "freq,unit,geo\\TIME_PERIOD\t2019 \t2020 \n" + "".join(f"A,PC,R{i}\t{i}.5 p\t: \n" for i in range(30))
    assert read_both_ways(text).frame.shape == (30, 3)
    assert read_both_ways("a,\tb\n" + "1.5,\t2\n" * 30).frame.columns == ["a", "b"]


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("id,a,b\n", "Mean,3,2\nSD,1,1\nMin,0,0\nMax,6,4\n"),
        ("id,a,b\n", "min,0,0\nmedian,3,2\nmax,6,4\n"),
        ("id,a,b\n---,---:,:--\n", "(600 rows)\n"),
        (",height,height\n,mean,sd\nsite,,\n", ""),
    ],
)
def test_rows_that_are_no_data(read_both_ways, above, below):
    assert read_both_ways(above + ROWS + below).frame.height == 600


def test_max_and_a_brand_called_total_are_data(read_both_ways):
    assert (
        read_both_ways("id,a,b\n" + ROWS + "Colgate,1,1\nColgate Total,2,2\nMax,3,2\nTotal,9,9\n").frame.height == 603
    )


def test_subtotals(read_both_ways):
    groups = "".join(f"g{i},1.5\ng{i},2\ng{i} Total,3.5\n" for i in range(500))
    assert read_both_ways("group,a\n" + groups + "Grand Total,1750\n").frame.height == 1000


@pytest.mark.parametrize("options", [{"skip_rows": 2}, {"header_row": 3}])
def test_a_quotation_mark_in_skipped_rows_need_not_be_closed(read_both_ways, options):
    text = '"Export of site A\nmade today\nid,a,b\n' + ROWS + '"s, last",1,2\n'
    with pytest.raises(InputError, match="Line 1 opens"):
        read_both_ways(text)
    table = read_both_ways(text, **options)
    assert table.frame.shape == (601, 3)
    assert read_both_ways(text, layout=table.layout).frame.equals(table.frame)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "город Москва Казань Новосибирск"),
        ("cp932", "都市 東京 さいたま 名古屋"),
        ("gbk", "城市 北京 上海 广州"),
        ("cp1253", "πόλη Αθήνα Θεσσαλονίκη Ηράκλειο"),
        ("cp1252", "Größe Köln Besançon Málaga"),
    ],
)
def test_code_pages(read_both_ways, encoding, words):
    name, *cities = words.split()
    text = f"{name};x\n" + "".join(f"{cities[i % 3]};{i}\n" for i in range(60))
    assert read_both_ways(text.encode(encoding)).frame[name][:3].to_list() == cities


@pytest.mark.parametrize("suffix", ["xls", "xlsb", "ods"])
def test_other_workbooks(suffix):
    frame = read_table(Path(__file__).with_name("cases") / f"cities.{suffix}").frame
    assert (frame.height, frame.row(1)) == (5, ("Köln1", "1.5", "2020-01-02", "true"))


def test_an_ordered_categorical_keeps_its_order_in_parquet(tmp_path):
    cut = pd.Categorical(["Ideal", "Fair", "Good"] * 10, ["Fair", "Good", "Premium", "Ideal"], ordered=True)
    pd.DataFrame({"cut": cut, "x": range(5, 35)}).to_parquet(tmp_path / "t.parquet")
    column = Atlas(n_clusters=2).fit(tmp_path / "t.parquet").encoder_.columns[0]
    assert (column.kind, column.levels) == ("ordered", tuple(cut.categories))


def test_a_laboratory_sheet_has_limits_and_methods_above_its_samples(read_both_ways):
    above = "sample,Pb,Cd\nUnits,mg/L,mg/L\nDetection limit,0.01,0.002\nLOQ,0.03,0.006\nMethod,EPA 200.8,EPA 200.8\n"
    frame = read_both_ways(above + ROWS).frame
    assert (frame.columns, frame.height) == (["sample", "Pb", "Cd"], 600)


def test_statements_above_worded_answers_are_titles(read_both_ways):
    table = read_both_ways("Q1,Q2,Q3\nI like it,I use it,It is cheap\n" + "Agree,Agree,No\nNeutral,Disagree,Yes\n" * 20)
    assert (table.frame.height, table.declared["Q2"].title) == (40, "I use it")


@pytest.mark.parametrize("first", ["NA,NA,NA", "s600,<0.5,ND", "s600,<LOD,2.25"])
def test_a_first_row_without_numbers_may_be_data(read_both_ways, first):
    assert read_both_ways(f"{first}\n{ROWS}").frame.height == 601


def test_orange_with_one_row_of_names(read_both_ways):
    table = read_both_ways("mS#id,C#a,cD#b\n" + ROWS)
    assert (table.names, [*table.set_aside], table.declared["b"].kind) == (["id", "a", "b"], ["id", "b"], "category")
