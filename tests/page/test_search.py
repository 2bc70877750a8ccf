"""The search language, against Polars on the rows.csv of the same run."""

import operator
import shutil
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from somatlas import Atlas, TreeAtlas
from somatlas.atlas.view import excerpt
from somatlas.page import side_files

N_ROWS = 400
TOWNS = {"Tromsø": "tromso", "New York": "new york", "York": "york", "São Paulo": "sao paulo", "OR": "or"}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS |= {"=": pl.Expr.eq, "==": pl.Expr.eq, "!=": pl.Expr.ne_missing, "<>": pl.Expr.ne_missing}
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
        "mass (g)": with_gaps((rng.integers(-20, 60, N_ROWS) / 2).tolist()),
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
    match rng.integers(8):
        case 0:
            name, value = rng.choice(["mass (g)", '"mass (g)"', "MASS_(G)"]), rng.integers(-20, 60) / 2
            return f"{name}{spaced}{value:g}", compare(pl.col("mass (g)").cast(float), value)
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
            name = rng.choice(["paid", "fee", "home town"])
            return f'{name}=""', pl.col(name).is_null()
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
        "price in (1, 2)": "Compare a column with",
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
    assert pl.read_csv(save(page, "#save-rows")).height == N_ROWS
    page.click("#select-1")
    wanted = atlas.rows_.filter(som_cluster=1)["key"].to_list()
    page.reload()
    page.wait_for_selector(f"#rows-count >> text={len(wanted)} rows in the selected units")
    assert pl.read_csv(save(page, "#save-rows"))["key"].to_list() == wanted
    page.evaluate("history.back()")
    page.wait_for_selector("#cluster-list")
    atlas.to_html(path, rows=False)
    assert not list(tmp_path.glob("atlas-texts/*.js"))


def test_a_tree_has_the_same_search(visit, orders, tmp_path, monkeypatch):
    monkeypatch.setattr(excerpt, "MAX_ROWS", 150)
    tree = TreeAtlas(3).fit(orders)
    tree.to_html(path := tmp_path / "tree.html")
    (answer,) = visit(path).evaluate(ASK, ["cluster = 1 AND NOT tromso"])
    wanted = tree.rows_.filter(pl.col("home town").ne_missing("Tromsø"), som_cluster=1)
    assert answer["keys"] == wanted["key"].to_list()
