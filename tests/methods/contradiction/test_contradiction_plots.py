"""The pictures of contradiction resolution, and the usual ones on its map."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris

from somatlas import SOM, ContradictionSOM, RBFClassifier, RBFRegressor, SOMClustering, plot

X, Y = load_iris(return_X_y=True)


def test_the_usual_plots_take_the_map():
    clustering = SOMClustering(ContradictionSOM((3, 4)), n_clusters=3).fit(X)
    som = clustering.som_
    maps = [plot.u_matrix(som), plot.hits(som), plot.labels(som, Y), plot.column(som, X[:, 0]), plot.pies(som, Y)]
    for drawing in [*maps, *plot.components(som, 0), plot.clusters(clustering)]:
        assert drawing.values.shape[:2] == (3, 4)
    assert_array_equal(plot.trajectory(som, X[:5]).values, som.transform(X[:5]))
    assert len(plot.training_curve(som).values) == len(som.history_)


def test_output_weights():
    model = RBFClassifier(SOM((3, 4)), spread=1).fit(X, np.array(["a", "b", "c"])[Y])
    drawing = plot.output_weights(model, "b")
    assert_array_equal(drawing.values.ravel(), model.coef_[1])
    assert sum(drawing.cells.get_clim()) == 0
    with pytest.raises(ValueError, match="must be one of"):
        plot.output_weights(model)
    model = RBFRegressor(SOM((3, 4)), spread=1).fit(X, Y)
    assert_array_equal(plot.output_weights(model).values.ravel(), model.coef_)
    with pytest.raises(ValueError, match="no map"):
        plot.output_weights(RBFRegressor("forward", spread=1).fit(X, Y))


def test_u_matrices():
    drawings = plot.u_matrices(ContradictionSOM((3, 4)), X, [2, 20])
    assert_array_equal(drawings[1].values, ContradictionSOM((3, 4), beta=20).fit(X).u_matrix())
    assert drawings[1].ax.get_title(loc="left").endswith("= 20")
    assert plot.u_matrices([SOM((3, 4)).fit(X)])[0].ax.get_title(loc="left") == "SOM"
    with pytest.raises(ValueError, match="Pass a ContradictionSOM"):
        plot.u_matrices(SOM(), X)
