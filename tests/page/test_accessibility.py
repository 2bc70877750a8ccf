"""axe-core finds nothing serious on any page, and each fits a phone."""

from pathlib import Path

import pytest

from somatlas import Atlas, Forecast, Relocation, Study, TreeAtlas

EXAMPLES = Path(__file__).parents[2] / "examples"
TEXTS = [f"# {topic} {i}\n\n{topic} word{i % 7} news" for topic in ("wheat", "oil") for i in range(30)]


def test_a_tables_page(visit, audit, penguins_csv):
    page = visit(Atlas(target="sex", by="island").fit(penguins_csv).to_html())
    page.click("#search-help-button")
    page.select_option("#merge-1", "0")
    page.fill("#search", "adelie")
    assert audit(page) == []
    page.fill("#search", "year >")
    page.click("#select-0")
    page.select_option("#colour", label="species")
    assert audit(page) == []


def test_a_page_of_documents(visit, audit):
    page = visit(Atlas(text="text").fit({"text": TEXTS, "kind": ["a", "b"] * 30}).to_html())
    assert audit(page) == []
    page.select_option("#filter", "0")
    page.fill("#search", "wheat")
    page.wait_for_selector(".document mark")
    assert audit(page) == []
    page.click(".document")
    page.wait_for_selector("#body p")
    assert audit(page) == []


def test_a_trees_page(visit, audit, penguins_csv):
    page = visit(TreeAtlas(4, label="species", by="year").fit(penguins_csv).to_html())
    assert audit(page) == []
    page.click("[data-cluster='1']")
    assert audit(page) == []
    page.click("#row-table tbody button")
    assert audit(page) == []


@pytest.mark.parametrize("kind", ["forecast", "relocate", "study"])
def test_a_report(visit, audit, kind):
    texts = [words * n for words in ("so good! ", "why not? ") for n in range(4, 12)]
    fitted = {
        "forecast": lambda: Forecast("eur_jpy").fit(EXAMPLES / "eur_jpy_2011.csv"),
        "relocate": lambda: Relocation("population").fit(EXAMPLES / "italy/sites.csv", EXAMPLES / "italy/cities.csv"),
        "study": lambda: Study(runs=2, sweep=False).fit(texts, ["cheer"] * 8 + ["doubt"] * 8),
    }[kind]()
    page = visit(fitted.to_html(), ready=False)
    page.wait_for_selector("body:not([aria-busy=true])")
    assert audit(page) == []
