import numpy as np
import pandas as pd
import pytest

from somatlas import SOM, Atlas, TreeAtlas, plot
from somatlas.errors import InputError


@pytest.mark.parametrize("model", [Atlas(SOM((4, 5)), n_clusters=3), TreeAtlas(3)], ids=["map", "tree"])
def test_the_heatmap_shows_a_group_by(rng, model):
    group = rng.integers(3, size=300)
    frame = pd.DataFrame({"noise": rng.random(300), "$x$": 9 * group + rng.normal(size=300)})
    frame["kind"] = np.array(["a", "b", "c"])[group]
    drawing = plot.heatmap(model.fit(frame))
    drawing.figure.canvas.draw()
    titles = [label.get_text() for label in drawing.ax.get_yticklabels()]
    expected = pd.get_dummies(frame, prefix_sep=": ").groupby(model.labels_).mean()
    np.testing.assert_allclose(drawing.values, expected[titles].T)
    assert (len(titles), titles[-1]) == (5, "noise")


def test_the_heatmap_needs_the_rows_figures():
    with pytest.raises(InputError, match="fitted on a table"):
        plot.heatmap(Atlas())
