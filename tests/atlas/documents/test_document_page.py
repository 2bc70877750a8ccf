# ruff: noqa: RUF001
import re
import shutil
from itertools import combinations

import numpy as np
import polars as pl
import pytest

from somatlas import Atlas, load
from somatlas.page import documents

BOXES = "(names) => names.map((name) => [name.innerText, name.getBoundingClientRect().toJSON()])"
PIXELS = "() => document.querySelector('#map canvas').toDataURL()"


def find(page, query):
    """Search, and return the number of documents found."""
    page.fill("#search", query)
    return found(page)


def found(page):
    page.wait_for_selector("#workspace[aria-busy=false]")
    return int(page.inner_text("#selection-size").split()[0].replace(",", ""))


def read(page, selector=".document"):
    page.click(selector)
    page.wait_for_selector("#body p")
    return page.inner_text("#body")


def names_on_screen(page):
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    boxes = page.eval_on_selector_all("#map .tags > *", BOXES)
    for (first, a), (second, b) in combinations(boxes, 2):
        apart = a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
        assert apart, (first, second)
    return {word for text, _ in boxes for word in text.split()}


def test_click_a_unit_read_a_document_and_those_like_it(visit, atlas):
    page = visit(atlas.to_html())
    for x in range(200, 500, 50):  # a unit may be empty
        page.click("#map", position={"x": x, "y": 300})
        if page.locator("#document-list li").count():
            break
    unit = int(re.search(r"unit (\d+)", page.inner_text("#selection-size"))[1])
    own = atlas.rows_.filter(som_unit=unit).sort("som_distance", maintain_order=True)
    assert page.locator("#document-list b[dir]").all_inner_texts() == own["title"].to_list() != []
    assert read(page) == own["body"][0]
    assert own["key"][0] in page.inner_text("#fields")
    assert page.locator("#alike li").count() == 8
    assert read(page, "#alike .document") != own["body"][0]
    assert own["topic"][0] in page.inner_text("#fields")
    page.click("#back")
    page.wait_for_selector(f"#fields >> text={own['key'][0]}")
    page.click("#back")
    page.click("#above button")
    assert page.inner_text("#selection-title").endswith(atlas.clusters_["description"][own["som_cluster"][0]])


def test_search_and_filters_find_exactly_the_right_documents(visit, atlas, news, monkeypatch):
    monkeypatch.setattr(documents, "_INDEX_BLOCK_ENTRIES", 500)
    page = visit(atlas.to_html())
    text = pl.concat_str("title", "body", separator=" ", ignore_nulls=True).str.to_lowercase()
    has, before = text.str.contains, page.evaluate(PIXELS)
    for query, condition in {
        "Shark": has("shark"),
        "sharks REEF": has("shark") & has("reef"),
        "shark -reef": has("shark") & ~has("reef"),
        "plankt": has("plankton"),
        "bar*": has("barley|barrel"),
        '"sharks"': pl.lit(False),
        "the": has(r"\bthe\b"),
        "rareword399": has("rareword399"),
        "rareword3": has(r"rareword3\b"),
        "empty": pl.col("key") == "empty",
        "tags=urgent year>=1980 wheat": pl.col("tags").str.contains("urgent") & (pl.col("year") >= 1980) & has("wheat"),
    }.items():
        assert find(page, query) == news.filter(condition).height, query
    assert page.evaluate(PIXELS) != before
    assert set(map(str.lower, page.locator("#document-list mark").all_inner_texts())) == {"wheat"}
    assert find(page, "zzz") == 0
    assert "No document has “zzz”" in page.inner_text("#legend")

    page.fill("#search", "")
    for label, size in (("urgent (81)", 81), ("sea (100)", 20)):  # the menu's first "sea" is that of the column topic
        page.select_option("#filter", label=label)
        assert found(page) == size
    page.select_option("#colour", label="tags")
    page.click("#chips button")
    assert found(page) == 100


def test_phrases_alternatives_and_values_of_any_column(visit, save):
    texts = [
        "Coffee quotas end",
        "quotas for coffee",
        "cocoa, then coffee\nquotas",
        "cocoa cocoa cocoa",
        "tea in Tromsø",
    ]
    table = {
        "head": ["", "", "", "", "Cocoa news"] * 4,
        "text": texts * 4,
        "intent": ["card_arrival", "top_up", "top_up", "top_up", "card_arrival"] * 4,
        "key": [f"doc-{i}" for i in range(20)],
    }
    page = visit(Atlas(text="text", title="head").fit(table).to_html())
    sizes = {
        '"coffee quotas"': 8,
        "coffee OR tea": 16,
        "cocoa AND NOT (tea OR coffee)": 4,
        "intent != top_up": 8,
        "card_arrival": 8,
        "title:cocoa": 4,
        "key=doc-7": 1,
        "tromso": 4,
        "cocoa": 12,
    }
    assert {query: find(page, query) for query in sizes} == sizes
    saved = pl.read_csv(save(page, "#save-rows"))
    assert (saved.height, saved["text"][0], saved["text"][-1]) == (12, texts[3], texts[2])
    assert saved["key"].to_list() == [f"doc-{row - 1}" for row in saved["som_input_row"]]
    page.focus("#filter")
    page.keyboard.press("ArrowDown")
    assert not page.locator("#chips button").count()
    page.fill("#search", "(cocoa")
    page.wait_for_selector("#search-message >> text=without a “)”")


def test_markdown_is_set_and_a_document_has_an_address(visit):
    code = "first_line = a_call_that_is_long_enough(to_be_joined, 1)\nsecond_line()"
    text = f"# Title\n\nSome **bold** and [a link](javascript:alert(1)\n\n```python\n{code}\n```\n- <b>item</b>"
    page = visit(
        Atlas().fit([text, "some other words", "other bold words"]).to_html(), viewport={"width": 390, "height": 700}
    )
    find(page, "item")
    read(page)
    assert 0 <= page.locator("#body h4").bounding_box()["y"] < 700
    page.reload()
    assert page.inner_text("#body pre") == code
    assert page.locator("#body :is(h4, b, u, .item)").all_inner_texts() == ["Title", "bold", "a link", "• <b>item</b>"]
    page.evaluate("history.back()")
    page.wait_for_selector("#document-list .document")
    assert page.input_value("#search") == "item"


def test_search_in_other_scripts_and_text_stays_text(visit):
    odd = '<img src=x onerror="alert(1)"></script><b>bold</b>'
    texts = [
        "人工智能的发展",
        "智能手机",
        "コーヒーの価格",
        "ราคาน้ำมันดิบ",
        "Café crème",
        "유가가 올랐다",
        "किताबें पढ़ो",
        "کتاب\u200cها",
        "ファイルシステム",
        "https://example.org/quokka",
        odd,
    ]
    page = visit(Atlas(text="text", title=odd).fit({"text": texts, odd: [*[""] * 10, odd]}).to_html(title=odd))
    sizes = {
        "智能": 2,
        "人工智能": 1,
        "机": 1,
        "能人": 0,
        "コーヒー": 1,
        "น้ำมัน": 1,
        "CAFE": 1,
        "유가": 1,
        "किताबें": 1,
        "کتاب\u200cها": 1,
        "システム": 1,
        "https://example.org/quokka": 1,
    }
    assert {query: find(page, query) for query in sizes} == sizes
    find(page, "น้ำมัน")
    assert page.inner_text("#document-list mark") == "น้ำมัน"
    find(page, "bold")
    assert read(page) == page.inner_text("#reader-title") == page.inner_text("h1") == odd


def test_texts_beside_the_page_load_on_a_click(browser, chromium_only, atlas, news, tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_TEXT_BYTES", 20_000)
    monkeypatch.setattr(documents, "_TEXT_BLOCK_BYTES", 5000)
    atlas.to_html(path := tmp_path / "my map #1.html")
    page, requests = browser.new_context(offline=True).new_page(), []
    page.on("request", lambda sent: sent.url.startswith("blob:") or requests.append(sent.url))
    page.goto(path.as_uri())
    page.wait_for_selector("#map .tag")
    assert (find(page, "rareword77"), requests) == (1, [path.as_uri()])
    assert read(page) == news["body"][77]
    assert [url.rpartition("/")[0] for url in requests[1:]] == [(tmp_path / "my map #1-texts").as_uri()]

    # The same titles and words, in another order.
    other = news.with_columns(pl.col("body").str.split(" ").list.reverse().list.join(" "))
    Atlas(**atlas.get_params()).fit(other).to_html(tmp_path / "other.html")
    shutil.copytree(tmp_path / "other-texts", tmp_path / "my map #1-texts", dirs_exist_ok=True)
    find(page, "rareword78")
    assert "belongs to another page" in read(page)
    shutil.rmtree(tmp_path / "my map #1-texts")
    find(page, "rareword79")
    assert "which is missing" in read(page)
    page.context.close()


def test_without_a_folder_texts_are_cut_and_still_found(visit, atlas, news, monkeypatch):
    monkeypatch.setattr(documents, "MAX_TEXT_BYTES", 30_000)
    page = visit(atlas.to_html())
    row = int(np.argmax(news["body"].str.find("rareword").fill_null(0)))
    assert find(page, f"rareword{row}") == 1
    assert read(page).startswith(news["body"][row][:20])
    assert "holds only the first" in page.inner_text("#body")


@pytest.mark.parametrize("saved", [False, True])
def test_a_page_without_documents_still_has_its_names(visit, atlas, tmp_path, saved):
    atlas.save(tmp_path / "m")
    page = visit(load(tmp_path / "m").to_html() if saved else atlas.to_html(rows=False))
    assert atlas.clusters_["description"][0].split(", ")[0] in names_on_screen(page)
    page.click("#cluster-list button")
    assert page.inner_text("#selection-size").startswith("101 documents")
    assert not page.locator("#search").count()


def test_reuters_in_the_browser(visit, save, reuters):
    page = visit(reuters.to_html())
    first = names_on_screen(page)
    assert all(first & {*words.split()} for words in ("wheat grain", "oil crude", "earnings profit", "dollar currency"))
    for _ in range(3):
        page.click("#zoom-in")
        finer = names_on_screen(page)
    assert len(finer - first) > 20
    picture = save(page, "#toolbar [data-format=svg]").read_text()
    assert sum(word in picture for word in finer) > 0.9 * len(finer)
    words = pl.concat_str("title", "body", separator=" ", ignore_nulls=True)
    assert find(page, '"wheat"') == reuters.rows_.filter(words.str.contains(r"(?i)\bwheat\b")).height
    assert "wheat" in read(page).lower()
    page.fill("#search", "")
    page.focus("#map")
    page.keyboard.press("0")
    page.focus("#search")
    page.set_viewport_size({"width": 390, "height": 800})
    assert names_on_screen(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
