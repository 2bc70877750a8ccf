"""The main paths through each page in WebKit, which Playwright drives only in a build of its own."""

from pathlib import Path

import pytest

from somatlas import Atlas, Relocation, TreeAtlas

ITALY = Path(__file__).parents[2] / "examples" / "italy"
COUNT_COLOURS = """const canvas = document.querySelector("#map canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Set(new Uint32Array(data.buffer)).size"""
EXPORT = """return new Promise((done) => {
    HTMLAnchorElement.prototype.click = function () { done(this.download); };
    onunhandledrejection = ({ reason }) => done(String(reason));
    document.querySelector("#toolbar [data-format=png]").click();
})"""


@pytest.fixture
def find(webkit):
    return lambda selector: webkit.find_element("css selector", selector)


@pytest.fixture
def show(webkit, find, tmp_path):
    def open_page(fitted):
        fitted.to_html(path := tmp_path / "page.html")
        webkit.get(path.as_uri())
        find("body[aria-busy=false]")

    return open_page


def test_a_map_is_drawn_edited_reloaded_and_exported(webkit, show, find, penguins):
    show(penguins)
    find("#map .tag")
    assert webkit.execute_script(COUNT_COLOURS) > 3
    find("#rename-1").click()
    find("#name").send_keys("Big")
    find("#select-1").click()
    assert find("#selection-title").text.endswith("Big")
    webkit.refresh()
    find("body[aria-busy=false]")
    assert find("#selection-title").text.endswith("Big")
    find("#undo").click()
    assert not find("#selection-title").text.endswith("Big")
    assert webkit.execute_script(EXPORT) == "Clusters.png"


def test_documents_are_found_and_read(show, find):
    show(Atlas().fit([f"{topic} prices word{i % 7}" for topic in ("wheat", "oil") for i in range(30)]))
    find("#search").send_keys('"wheat prices" -word0')
    find("#workspace[aria-busy=false]")
    assert find("#selection-size").text.startswith("25 of 60")
    find(".document").click()
    assert find("#body mark").text == "wheat"


def test_a_tree_is_split(webkit, show, find, penguins_csv):
    show(TreeAtlas(3).fit(penguins_csv))
    find("#tree [tabindex='0']").send_keys("\ue014" * 3)  # the right arrow key
    find("#split").click()
    assert len(webkit.find_elements("css selector", "[data-cluster]")) == 4
    assert webkit.execute_script(EXPORT) == "tree.png"


def test_a_plan_is_drawn(show, find):
    show(Relocation("population").fit(ITALY / "sites.csv", ITALY / "cities.csv"))
    assert find(".tile").text
