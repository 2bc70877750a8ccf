"""The search language, against Polars on the rows.csv of the same run."""

import operator
import re
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from somatlas import Atlas, TreeAtlas
from somatlas.atlas.view import excerpt
from somatlas.io.streaming import large
from somatlas.page import side_files

N_ROWS = 400
TOWNS = {"Tromsø": "tromso", "New York": "new york", "York": "york", "São Paulo": "sao paulo", "OR": "or"}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS |= {"=": pl.Expr.eq, "==": pl.Expr.eq, "!=": pl.Expr.ne_missing, "<>": pl.Expr.ne_missing}
MASS = pl.col("mass (g)").cast(float, strict=False)
# Type each query, and keep the message, the downloaded rows' keys and the filter that the page offers.
ASK = """async (queries) => {
    const get = (id) => document.getElementById(id);
    const settle = async (isDone) => { do await new Promise((done) => setTimeout(done)); while (!isDone()); };
    let saved;
    URL.createObjectURL = (blob) => ((saved = blob), "#");
    HTMLAnchorElement.prototype.click = () => {};
    const answers = [];
    for (const query of queries) {
        get("search").value = query;
        get("search").dispatchEvent(new Event("input"));
        await settle(() => get("workspace").ariaBusy === "false");
        saved = null;
        get("save-rows").click();
        await settle(() => saved || get("save-rows").disabled);
        const lines = saved ? (await saved.text()).trim().split("\\n").slice(1) : [];
        answers.push({
            keys: lines.map((line) => line.split(",")[0]),
            count: get("rows-count").textContent,
            fault: get("search").ariaInvalid === "true" ? get("search-message").textContent : "",
            code: get("filter-code").textContent,
        });
    }
    return answers;
}"""


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    rng = np.random.default_rng(0)

    def with_gaps(cells):
        return [None if rng.random() < 0.08 else cell for cell in cells]

    moments = [datetime(2024, 2, 27) + timedelta(hours=int(hours)) for hours in 6 * rng.integers(0, 24, N_ROWS)]
    table = {
        "key": [f"k{i}" for i in range(N_ROWS)],
        "id": [str(1234567890123456000 + i) for i in range(N_ROWS)],
        "mass (g)": with_gaps([*map(str, rng.integers(-20, 60, N_ROWS - 9) / 2), *["NA"] * 9]),
        "home town": with_gaps(rng.choice(list(TOWNS), N_ROWS).tolist()),
        "price": with_gaps([f"${amount:,}" for amount in 250 * rng.integers(1, 12, N_ROWS)]),
        "fee": with_gaps([f"${amount:,}" for amount in 250 * rng.integers(1, 12, N_ROWS)]),
        "paid": with_gaps([f"{moment:%F %T}" for moment in moments]),
        "sent": with_gaps([f"{moment:%F %T}" for moment in moments[::-1]]),
    }
    path = tmp_path_factory.mktemp("orders") / "orders.csv"
    pl.DataFrame(table).write_csv(path)
    return path


@pytest.fixture(scope="module")
def atlas(orders):
    return Atlas(n_clusters=4, show=["fee", "sent", "id"]).fit(orders)


@pytest.fixture
def rows(atlas, tmp_path):
    atlas.rows_.write_csv(tmp_path / "rows.csv")
    return pl.read_csv(tmp_path / "rows.csv", infer_schema=False)


def draw_term(rng):
    """Return a random term as someone might type it, and as a Polars expression."""
    sign = rng.choice(list(COMPARISONS))
    compare, spaced = COMPARISONS[sign], rng.choice(["{}", " {} ", "{} ", " {}"]).format(sign)
    town = rng.choice(list(TOWNS))
    match rng.integers(10):
        case 0:
            name, value = rng.choice(["mass (g)", '"mass (g)"', "MASS_(G)"]), rng.integers(-20, 60) / 2
            return f"{name}{spaced}{value:g}", compare(MASS, value)
        case 1:
            name, value = rng.choice(["price", "fee"]), 250 * int(rng.integers(1, 12))
            amount = pl.col(name).str.replace_all("[$,]", "").cast(int)
            return name + spaced + rng.choice(["${:,}", "{}", "{:,}.00"]).format(value), compare(amount, value)
        case 2:
            name, day = rng.choice(["paid", "sent"]), datetime(2024, 2, 27) + timedelta(int(rng.integers(6)))
            typed = f"{day + timedelta(hours=6):{rng.choice(['%F', '%Y-%m', '%F %H:%M'])}}"
            return name + spaced + typed, compare(pl.col(name).str.head(len(typed)), typed)
        case 3:
            value = 1234567890123456000 + int(rng.integers(N_ROWS))
            return f"id{spaced}{value}", compare(pl.col("id").cast(int), value)
        case 4:
            name, value = rng.choice(["cluster", "som_cluster"]), int(rng.integers(4))
            return f"{name}{spaced}{value}", compare(pl.col("som_cluster").cast(int), value)
        case 5:
            sign, typed = rng.choice(["=", "!="]), rng.choice([town, TOWNS[town]])
            return f'home town {sign} "{typed}"', COMPARISONS[sign](pl.col("home town"), str(town))
        case 6:
            name = rng.choice(["paid", "fee", "home town", "mass (g)"])
            return name + rng.choice(['=""', " is missing", " IS NULL"]), pl.col(name).fill_null("NA") == "NA"
        case 7:
            low, high = sorted(rng.integers(-20, 60, 2) / 2)
            ranges = {
                f"mass (g) from {low} to under {high}": MASS.is_between(low, high, "left"),
                f"mass (g) between {low} and {high}": MASS.is_between(low, high),
                f"mass (g) above {low} and under {high}": MASS.is_between(low, high, "none"),
                f"{low} < mass (g) <= {high}": MASS.is_between(low, high, "right"),
                f"mass (g) {low} or more": MASS.ge(low),
                f"{high}>=mass (g)": MASS.le(high),
                f"mass (g) is not under {low}": ~MASS.lt(low).fill_null(False),
            }
            return list(ranges.items())[rng.integers(len(ranges))]
        case 8:
            is_listed = pl.col("home town").is_in([town, "York"]).fill_null(False)
            lists = {
                f'(home town is "{town}" or York)': is_listed,
                f"home town in ('{town}', 'york')": is_listed,
                f'"home town" not in [york, "{town}"]': ~is_listed,
            }
            return list(lists.items())[rng.integers(len(lists))]
    has_town = pl.col("home town").replace(TOWNS).str.contains(TOWNS[town])
    return f'{rng.choice(["", "home_town:"])}"{TOWNS[town]}"', has_town


def draw_query(rng, depth=2):
    if not depth or rng.random() < 0.3:
        text, test = draw_term(rng)
        return text, test.fill_null(False)
    (a, first), (b, second), (c, third) = (draw_query(rng, depth - 1) for _ in range(3))
    both, either = rng.choice([" ", " AND ", " and ", " && "]), rng.choice([" OR ", " or ", " | "])
    return [
        (f"({a}{both}{b})", first & second),
        (f"({a}{either}{b})", first | second),
        (f"({a}{either}{b}{both}{c})", first | (second & third)),
        (f"{rng.choice(['NOT ', 'not ', '-', '!'])}({a})", ~first),
    ][rng.integers(4)]


@pytest.mark.parametrize("where", ["in the page", "beside the page", "in rows.csv"])
def test_random_queries_give_the_rows_that_polars_gives(visit, atlas, rows, where, tmp_path, monkeypatch):
    rng = np.random.default_rng(len(where))
    queries = dict(draw_query(rng) for _ in range(60))
    if where != "in the page":
        monkeypatch.setattr(excerpt, "MAX_ROWS", 150)
        monkeypatch.setattr(side_files, "_CELLS_PER_FILE", 3 * N_ROWS)
    atlas.to_html(path := tmp_path / "atlas.html")
    if where == "in rows.csv":
        shutil.rmtree(tmp_path / "atlas-texts")
    page = visit(path, may_lack_files=where == "in rows.csv")
    page.fill("#search", "k")
    page.wait_for_selector("#rows-count >> text=match")
    assert page.is_visible("#row-filter") == (where == "in rows.csv")
    monkeypatch.chdir(tmp_path)
    for (query, test), answer in zip(queries.items(), page.evaluate(ASK, list(queries)), strict=True):
        wanted = rows.filter(test)["key"].to_list()
        assert not answer["fault"], query
        if where == "in rows.csv":
            exec(answer["code"], names := {})
            assert names["found"]["key"].to_list() == wanted, query
            assert "sampled row" in answer["count"]
        else:
            assert (answer["keys"], answer["count"].split()[0]) == (wanted, str(len(wanted))), query


def test_random_queries_in_webkit(webkit, atlas, rows, tmp_path, monkeypatch):
    rng = np.random.default_rng(1)
    queries = dict(draw_query(rng) for _ in range(60))
    monkeypatch.setattr(excerpt, "MAX_ROWS", 150)
    atlas.to_html(path := tmp_path / "atlas.html")
    webkit.get(path.as_uri())
    webkit.find_element("css selector", "body[aria-busy=false]")
    answers = webkit.execute_script(f"return ({ASK})(arguments[0])", list(queries))
    for (query, test), answer in zip(queries.items(), answers, strict=True):
        assert answer["keys"] == rows.filter(test)["key"].to_list(), query


def test_a_description_finds_the_rows_that_it_counts(visit, penguins):
    facts = [
        (k, *fact)
        for k, description in enumerate(penguins.clusters_["description"])
        for fact in re.findall(r"(?:^|, )([^(]+) \((\d+)% against", description)
    ]
    answers = visit(penguins.to_html()).evaluate(ASK, [f"cluster={k} {words}" for k, words, _ in facts])
    shares = [
        100 * len(own["keys"]) / penguins.clusters_["size"][k] for own, (k, *_) in zip(answers, facts, strict=True)
    ]
    assert len(facts) > 5
    assert shares == pytest.approx([int(share) for *_, share in facts], abs=1)


def test_a_search_that_may_be_misread_says_how_it_was_read(visit, penguins):
    page = visit(penguins.to_html())
    for query, words in {
        "male": "also finds “female”",
        "not adelie": "NOT in capitals",
        "body_mass_g 5000": "is searched as a word",
        "cluster = 9": "No cell of “cluster” is “9”",
        "emperor": "No cell has “emperor”",
    }.items():
        page.fill("#search", query)
        page.wait_for_selector(f"#search-message >> text={words}")
    page.fill("#search", "biscoe and not adelie")
    assert page.inner_text("#rows-count").startswith("124 rows")


def test_what_is_not_understood_gets_a_message(visit, atlas):
    faults = {
        "prise > 5": "Did you mean “price”?",
        "titel:word": "There is no column “titel”",
        "price >": "A value must follow",
        "price > cheap": "holds numbers",
        "price = 1..5": "holds numbers",
        "price === 5": "The operators are",
        "paid = 2024-02-30": "holds dates",
        "home town > York": "holds text",
        "price in (1, 2": "Write a list",
        "price like '1%'": "Compare a column with",
        "(york": "without a “)”",
        "york)": "without a “(”",
        '"york': "not closed",
        "york OR": "ends too early",
        "AND york": "missing before “AND”",
        "> 5": "missing before “>”",
        "()": "missing before “)”",
        "(" * 500: "nested too deeply",
    }
    page = visit(atlas.to_html())
    for (query, words), answer in zip(faults.items(), page.evaluate(ASK, list(faults)), strict=True):
        assert words in answer["fault"], query
        assert (answer["keys"], answer["count"]) == ([], "The search is not understood")
    page.fill("#search", "home town = New York")
    assert 'Did you mean "New York"' in page.inner_text("#search-message")
    page.focus("#search")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.is_visible("#search-help")


def test_values_are_typed_as_the_table_has_them(visit):
    table = {
        "key": [f"k{i}" for i in range(30)],
        "rate": [f"{i}%" for i in range(30)],
        "cut": ["Fair", "Good", "Ideal"] * 10,
        "at": [f"{i // 2:02}:{i % 2 * 30:02}" for i in range(30)],
    }
    counts = {
        "rate=7%": 1,
        "rate<=14": 15,
        "rate>0.28": 1,
        "cut>=good": 20,
        "cut!=Fair": 20,
        "at>9:30": 10,
        "key=k2*": 11,
    }
    page = visit(Atlas(types={"cut": "ordered:Fair<Good<Ideal"}).fit(table).to_html())
    assert [len(answer["keys"]) for answer in page.evaluate(ASK, list(counts))] == list(counts.values())


def test_a_search_outlasts_a_colouring_and_ends_a_selection(visit, atlas, rows):
    page = visit(atlas.to_html())
    page.click("#select-1")
    page.fill("#search", "cluster=2 tromso")
    wanted = rows.filter(pl.col("home town") == "Tromsø", som_cluster="2").height
    page.select_option("#colour", label="price")
    assert page.inner_text("#rows-count") == f"{wanted} rows that match the search"
    assert page.locator(".cluster:visible .matches").all_text_contents() == [f"{wanted} found of "]


def test_a_selection_has_all_its_rows_and_an_address(visit, save, atlas, tmp_path, monkeypatch):
    monkeypatch.setattr(excerpt, "MAX_ROWS", 150)
    atlas.to_html(path := tmp_path / "atlas.html")
    page = visit(path)
    assert "Holds all 400 rows" in page.inner_text("nav .pill")
    assert pl.read_csv(save(page, "#save-rows"), infer_schema=False).height == N_ROWS
    page.click("#select-1")
    wanted = atlas.rows_.filter(som_cluster=1)["key"].to_list()
    page.reload()
    page.wait_for_selector(f"#rows-count >> text={len(wanted)} rows in the selected units")
    assert pl.read_csv(save(page, "#save-rows"), infer_schema=False)["key"].to_list() == wanted
    page.evaluate("history.back()")
    page.wait_for_selector("#cluster-list")
    atlas.to_html(path, rows=False)
    assert not list(tmp_path.glob("atlas-texts/*.js"))


def test_all_rows_of_a_table_wider_than_it_is_long_are_searched(visit, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(excerpt, "MAX_BYTES", 8000)
    table = pl.DataFrame(rng.integers(9, size=(60, 80))).select(
        pl.format("k{}", pl.int_range(60)).alias("key"),
        pl.all(),
        fee=pl.Series(rng.choice(["$5", "$1,200.50", "$30", None], 60).tolist()),
    )
    Atlas().fit(table).to_html(path := tmp_path / "atlas.html")
    assert list(tmp_path.glob("atlas-texts/*.js"))
    (answer,) = visit(path).evaluate(ASK, ["column_79 > 3 AND fee >= 30"])
    assert answer["keys"] == table.filter(pl.col("column_79") > 3, pl.col("fee") != "$5")["key"].to_list()


def test_a_tree_has_the_same_search(visit, orders, tmp_path, monkeypatch):
    monkeypatch.setattr(excerpt, "MAX_ROWS", 150)
    tree = TreeAtlas(3).fit(orders)
    tree.to_html(path := tmp_path / "tree.html")
    page = visit(path)
    (answer,) = page.evaluate(ASK, ["cluster = 1 AND NOT tromso"])
    wanted = tree.rows_.filter(pl.col("home town").ne_missing("Tromsø"), som_cluster=1)
    assert answer["keys"] == wanted["key"].to_list()
    page.click("[data-cluster='1']")
    page.reload()
    page.wait_for_selector(f"#rows-count >> text={wanted.height} rows that match the search, in the selected cluster")
    page.evaluate("history.back()")
    page.wait_for_selector("#node-words >> text=The whole tree")


def test_all_rows_of_a_streamed_table_are_searched(visit, run, orders, monkeypatch):
    monkeypatch.setattr(excerpt, "MAX_ROWS", 50)
    monkeypatch.setattr(excerpt, "_CELLS_PER_PASS", 3 * N_ROWS)
    monkeypatch.setattr(large, "SAMPLE_ROWS", 100)
    assert not run("map", orders, "--stream", "--clusters", 4, "--show", "fee", "--show", "sent", "--show", "id").status
    rng = np.random.default_rng(2)
    queries = dict(draw_query(rng) for _ in range(30))
    rows = pl.read_csv("orders-map/rows.csv", infer_schema=False)
    answers = visit(Path("orders-map/atlas.html").resolve()).evaluate(ASK, list(queries))
    for (query, test), answer in zip(queries.items(), answers, strict=True):
        assert answer["keys"] == rows.filter(test)["key"].to_list(), query
