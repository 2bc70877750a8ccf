"""Names, facts and a label's figures, against the rows that they speak of."""

import json
import re
import zipfile

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import adjusted_mutual_info_score

from somatlas import SOM, Atlas, TreeAtlas
from somatlas.atlas.describe.thresholds import choose_thresholds
from somatlas.atlas.encode.columns import Quantity
from somatlas.errors import InputError


def make_customers(rng, n=1500):
    group = rng.integers(3, size=n)
    minutes = rng.normal(100 + 150 * (group == 0), 15).round(1)
    return group, {
        "minutes": minutes,
        "charge": (0.17 * minutes).round(2),
        "senior_citizen": (rng.random(n) < np.array([0.02, 0.97, 0.02])[group]).astype(int),
        "contract": np.array(["monthly", "yearly", "trial"])[np.where(rng.random(n) < 0.9, group, 0)],
        "arrival": [f"{hour}:{rng.integers(60):02}" for hour in np.where(group == 2, 18, 9) + rng.integers(4, size=n)],
    }


def describe_groups(atlas, group):
    return [atlas.clusters_.row(np.bincount(atlas.labels_[group == g]).argmax(), named=True) for g in range(3)]


@pytest.mark.parametrize("model", [Atlas(SOM((6, 8)), n_clusters=3), TreeAtlas(3)], ids=["map", "tree"])
def test_facts_are_independent_and_in_the_columns_units(rng, model):
    group, columns = make_customers(rng)
    talkers, seniors, evening = describe_groups(model.fit(columns), group)
    assert len(re.findall(r"(?:minutes|charge) \d+ or more", talkers["description"])) == 1
    assert re.match(r"senior_citizen is yes \(9\d% against 3\d%\)", seniors["description"])
    assert seniors["name"].startswith("Senior citizen")
    assert re.search(r"arrival 1[3-8]:00 or later \(", evening["description"])
    assert not evening["description"].startswith("senior_citizen is no")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("weighted", [False, True])
def test_every_share_in_a_description_is_that_of_the_rows(seed, weighted):
    rng = np.random.default_rng(seed)
    values = np.array([rng.normal(size=900).round(2), rng.poisson(1, 900), np.exp(4 * rng.normal(size=900)).round(3)])
    values[rng.random(values.shape) < 0.1] = np.nan
    columns, weights = dict(zip("abc", values, strict=True)), rng.integers(1, 4, 900) if weighted else np.ones(900)
    atlas = Atlas(SOM((6, 6)), n_clusters=7, weight="w").fit(columns | {"w": weights})
    tests = {
        r"(\S+) or more": np.greater_equal,
        r"under (\S+)": np.less,
        r"exactly (\S+)": np.equal,
        r"above (\S+)": np.greater,
        r"from (\S+) to under (\S+)": lambda x, low, high: (x >= low) & (x < high),
        r"from (\S+) to (\S+)": lambda x, low, high: (x >= low) & (x <= high),
        r"above (\S+) and under (\S+)": lambda x, low, high: (x > low) & (x < high),
        "missing": np.isnan,
    }
    n_facts = 0
    for k, description in enumerate(atlas.clusters_["description"]):
        for name, words, *shares in re.findall(
            r"(?:^|, )([abc]) ([^()]+) \([<>]?(\d+)% against [<>]?(\d+)%", description
        ):
            pattern = next(pattern for pattern in tests if re.fullmatch(pattern, words))
            bounds = [float(text.replace(",", "")) for text in re.fullmatch(pattern, words).groups()]
            holds = tests[pattern](columns[name], *bounds)
            for share, rows in zip(shares, (atlas.labels_ == k, atlas.labels_ >= 0), strict=True):
                assert int(share) == pytest.approx(100 * np.average(holds[rows], weights=weights[rows]), abs=1)
            n_facts += 1
    assert n_facts >= 7
    assert atlas.clusters_["name"].n_unique() == 7


def test_a_cluster_in_the_middle_is_not_called_average(rng):
    x = np.repeat([0, 10, 20], 200) + rng.normal(0, 0.5, 600)
    atlas = Atlas(SOM((3, 9)), n_clusters=3).fit({"x": x})
    middle = atlas.clusters_.row(atlas.labels_[300], named=True)
    assert middle["name"] == "X 5 to 15"
    assert re.match(r"x from \d+ to under 1\d \(", middle["description"])


def test_clusters_that_would_read_alike_get_different_names(rng):
    group = np.repeat([0, 0, 1, 2], 100)
    columns = {name: np.where(group == 0, 0, 9) + rng.normal(0, 0.1, 400) for name in "abcd"}
    columns["e"] = np.array([0, -1, 1])[group] + np.where(group == 0, rng.normal(0, 2, 400), rng.normal(0, 0.05, 400))
    atlas = Atlas(n_clusters=6).fit(columns)
    lower, higher = (atlas.clusters_["name"][int(atlas.labels_[group == g][0])] for g in (1, 2))
    assert re.search(r"low e|e under|e -1\S* to", lower, re.IGNORECASE)
    assert re.search(r"high e|e 0\S* (or more|to)", higher, re.IGNORECASE)


@pytest.mark.parametrize(
    ("column", "names"),
    [
        ("number_of_calls", ["Few calls", "Many calls"]),
        ("MonthlyCharges", ["High monthly charges", "Low monthly charges"]),
        ("bill_length_mm", ["Long bill length", "Short bill length"]),
        ("Age", ["Older", "Younger"]),
        ("NOx", ["High NOx", "Low NOx"]),
    ],
)
def test_a_name_has_the_words_that_suit_its_column(rng, column, names):
    values = np.repeat([20, 60], 100) + rng.normal(size=200)
    assert TreeAtlas(2).fit({column: values}).clusters_["name"].sort().to_list() == names


def test_a_range_of_whole_numbers_names_both_its_ends(rng):
    atlas = TreeAtlas(4).fit({"rooms": rng.choice([1, 2, 10, 11, 20, 30, 31], 700)})
    rooms = atlas.rows_.group_by("som_cluster").agg(pl.col("rooms").min()).sort("som_cluster")["rooms"]
    for name, least in zip(atlas.clusters_["name"], rooms, strict=True):
        if least in (10, 20):
            low, high = map(int, re.fullmatch(r"Rooms (\d+) to (\d+)", name).groups())
            assert least - 8 <= low <= least <= high < least + 10


def test_an_answer_that_defines_a_cluster_is_its_whole_name_and_is_said_once(rng):
    has_mail = rng.random(600) < 0.3
    columns = {"has_mailbox": np.where(has_mail, "yes", "no"), "messages": has_mail * rng.integers(10, 50, 600)}
    atlas = TreeAtlas(2, column_weights={"has_mailbox": 3}).fit(columns)
    row = atlas.clusters_.row(atlas.labels_[has_mail][0], named=True)
    assert (row["name"], row["description"].count("against")) == ("Mailbox", 1)


@pytest.mark.parametrize("kind", ["number", "date", "time", "duration"])
def test_thresholds_are_written_exactly_and_leave_rows_on_both_sides(rng, kind):
    values = {"number": 1e5, "date": 20_000, "time": 24, "duration": 9000}[kind] * rng.beta(8, 2, 500)
    thresholds = choose_thresholds(Quantity("x", kind), values, None, 10)
    counts = np.bincount(thresholds.find_bands(values))
    assert len(counts) > 10
    assert min(counts[0], counts[-1]) >= 10
    words = [thresholds.spell_range(0, band + 1) for band in range(len(thresholds.values))]
    assert len(set(words)) == len(words)


@pytest.mark.parametrize("form", ["dict", "csv", "headless.csv", "spaced.csv", "json"])
def test_titles_stand_for_the_columns_names(rng, tmp_path, form):
    group, columns = make_customers(rng, 300)
    titles, path = {"Senior Citizen": "Over 65", "gone": "Gone"}, tmp_path / f"names.{form}"
    lines = "Senior Citizen,Over 65\ngone,Gone\n"
    path.write_text(
        {"json": json.dumps(titles), "csv": "column,title\n" + lines, "spaced.csv": lines.replace(",", ",,")}.get(
            form, lines
        )
    )
    atlas = TreeAtlas(3, names=titles if form == "dict" else path).fit(columns)
    assert "Over 65 is yes" in describe_groups(atlas, group)[1]["description"]
    assert atlas.notes_ == ["There are titles for columns that the table lacks: 'gone'."]
    with pytest.raises(InputError, match="no such column"):
        TreeAtlas(3, names={"gone": "Gone"}).fit(columns)


def test_a_label_has_its_rate_or_mean_with_an_interval_and_a_lift(rng):
    group, columns = make_customers(rng)
    left = rng.random(len(group)) < np.array([0.07, 0.2, 0.43])[group]
    labels = {"left": np.where(left, "Yes", "No"), "spent": rng.gamma(2, 1 + group), "kind": group + 5 * left}
    for name, values in labels.items():
        atlas = TreeAtlas(3, label=name).fit(columns | {name: values})
        for row in atlas.clusters_.select("som_cluster", pl.col("^label_.*$")).iter_rows(named=True):
            inside = atlas.labels_ == row["som_cluster"]
            if name == "spent":
                numbers, interval = values, stats.ttest_1samp(values[inside], 0).confidence_interval()
            else:
                numbers = values.astype(str) == row["label_class"]
                interval = stats.binomtest(numbers[inside].sum(), inside.sum()).proportion_ci(method="wilson")
            assert row.get("label_rate", row.get("label_mean")) == pytest.approx(numbers[inside].mean())
            assert (row["label_low"], row["label_high"]) == pytest.approx(tuple(interval))
            assert row["label_lift"] == pytest.approx(numbers[inside].mean() / numbers.mean())
            assert name != "left" or row["label_class"] == "Yes"
        if name != "spent":
            expected = adjusted_mutual_info_score(values, atlas.labels_)
            assert atlas.summary_["label"]["adjusted_mutual_information"] == pytest.approx(expected)


def test_a_model_file_has_no_value_of_a_row_that_is_a_cluster_by_itself(rng, tmp_path):
    rows = np.r_[rng.normal(size=(300, 2)), [[987.6, -543.2]]]
    columns = {"a": rows[:, 0], "b": rows[:, 1], "secret": ["hush", "mum"] * 150 + ["hush"]}
    atlas = Atlas(n_clusters=3, cluster_method="single", ignore="secret").fit(columns)
    assert re.search("988|987|543", atlas.clusters_.filter(size=1)["evidence"].item())
    atlas.save(tmp_path / "model.somatlas")
    with zipfile.ZipFile(tmp_path / "model.somatlas") as archive:
        arrays = [np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")]
        texts = " ".join(re.findall(r'"[^"]*"', archive.read("somatlas.json").decode()))
    assert not re.search("988|987|543|hush", texts)
    assert not any(np.isclose(array, value, rtol=1e-4).any() for array in arrays for value in rows[-1])


@pytest.mark.parametrize("size", [1e-3, 0.5, 1e12])
def test_thresholds_of_single_precision_values_are_as_round_as_others(size):
    values = np.random.default_rng(0).normal(0, size, 5000).astype(np.float32)
    single, double = (choose_thresholds(Quantity("x", "number"), own, None) for own in (values, values.astype(float)))
    np.testing.assert_array_equal(single.values, double.values)
