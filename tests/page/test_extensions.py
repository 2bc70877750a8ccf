"""A section of a field's own, linked to the map."""

import numpy as np

from somatlas import Atlas
from somatlas.page.content import Extension

ASSETS = {
    "demo.html": '<section id="demo"><h2>{{ extension.links.demo }}</h2><button>+</button><output></output></section>',
    "demo.css": "#demo output { display: block; }",
    "demo.js": """
        registerExtension("demo", (own, atlas) => {
          byId("demo").querySelector("button").onclick = () => atlas.select(own.units, "replace");
          const show = ({ selection, clusters }) =>
            (byId("demo").querySelector("output").value = `${sum(selection ?? [])} of ${clusters.length}`);
          return { show };
        });""",
}


class DemoAtlas(Atlas):
    def _extend_page(self, page, rows):
        page.extensions.append(Extension("demo", "demo_field", {"demo": "A <demo>"}, {"units": np.arange(4)}))


def test_an_extension_follows_the_map_and_selects_in_it(visit, penguins_csv, tmp_path, monkeypatch):
    (assets := tmp_path / "demo_field" / "assets").mkdir(parents=True)
    (assets.parent / "__init__.py").touch()
    for name, text in ASSETS.items():
        (assets / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    page = visit(DemoAtlas(n_clusters=3).fit(penguins_csv).to_html())
    assert page.inner_text("nav a[href='#demo']") == page.inner_text("#demo h2") == "A <demo>"
    assert page.inner_text("#demo output") == "0 of 3"
    page.click("#demo button")
    page.press("#count", "ArrowRight")
    assert (page.inner_text("#demo output"), page.inner_text("#selection-title")) == ("4 of 4", "4 units")
