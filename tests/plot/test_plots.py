import datetime
import io
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from matplotlib import dates
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

from somatlas import SOM, SOMClustering, plot

pytestmark = pytest.mark.filterwarnings("error")
KINDS = [(topology, wrap) for topology in ("hexagonal", "rectangular") for wrap in (None, "cylinder", "torus")]


def ruler(shape, topology="hexagonal", wrap=None):
    """A map whose units are their own places."""
    return SOM.from_codebook(reference.positions(shape, topology), shape, topology=topology, wrap=wrap)


def line(n_units):
    return SOM.from_codebook(np.arange(n_units, dtype=float)[:, None], (1, n_units))


def colors_at(drawing, places):
    """The colours of the rendered picture at places on the map."""
    drawing.figure.canvas.draw()
    pixels = np.asarray(drawing.figure.canvas.buffer_rgba())[::-1]
    x, y = drawing.ax.transData.transform(places).astype(int).T
    return pixels[y, x] / 255


def segments(line):
    return line.get_xydata().reshape(-1, 3, 2)[:, :2]


@pytest.mark.parametrize("shape", [(2, 5), (5, 2)])
@pytest.mark.parametrize("topology", ["hexagonal", "rectangular"])
def test_each_pixel_has_the_colour_of_its_nearest_unit(shape, topology, rng):
    centres = reference.positions(shape, topology)
    drawing = plot.unit_values(ruler(shape, topology), np.arange(10).reshape(shape))
    places = rng.uniform(0, centres.max(0), (500, 2))
    distances = reference.distances(places, centres)
    beyond = reference.positions((9, 9), topology)
    two_nearest = np.sort(reference.distances(places + beyond[20], beyond))[:, :2]
    clear = np.isclose(two_nearest[:, 0], distances.min(1)) & (np.diff(two_nearest)[:, 0] > 0.08)  # of the joints
    assert_allclose(colors_at(drawing, places[clear]), drawing.cells.to_rgba(distances.argmin(1)[clear]), atol=0.01)
    (left, top), (right, bottom) = drawing.ax.transData.transform([[0, 0], [1, 1]])
    assert right - left == pytest.approx(top - bottom)  # undistorted, with row 0 on top


@pytest.mark.parametrize("shape", [(2, 5), (5, 2)])
def test_each_hit_is_drawn_in_its_cell(shape):
    som = ruler(shape)
    drawing = plot.hits(som, som.codebook_.repeat(np.arange(10), 0))
    assert_array_equal(drawing.values.ravel(), np.arange(10))
    assert [text.get_text() for text in drawing.texts] == list("123456789")
    assert_allclose([text.get_position() for text in drawing.texts], som.codebook_[1:])
    assert np.ma.getmaskarray(drawing.cells.get_array()).tolist() == [True] + [False] * 9


@pytest.mark.parametrize(("topology", "wrap"), KINDS)
def test_the_expanded_u_matrix_has_each_distance_between_its_units(topology, wrap, rng):
    shape, factors = (4, 5), np.array([1, 4, 0.25])
    som = SOM.from_codebook(rng.normal(size=(20, 3)), shape, topology=topology, wrap=wrap, feature_weights=factors)
    drawing = plot.u_matrix(som, expanded=True)
    places, distances = drawing.cells.get_offsets(), reference.distances(som.codebook_, som.codebook_, factors)
    assert len(places) == (7 + (wrap == "torus")) * (9 + (wrap is not None))
    steps = np.hypot(*reference.grid_offsets(shape, topology, wrap).transpose(2, 0, 1))
    adjacent = reference.adjacency(shape, topology, wrap)
    for place, value in zip(places[20:], drawing.values[20:], strict=True):
        reach = np.hypot(*som.grid_.displacement(som.grid_.positions, np.asarray(place)).T)
        between = adjacent & np.isclose(reach[:, None] + reach, steps)
        assert value == pytest.approx((distances[between] / steps[between]).mean())
    if topology == "hexagonal":
        assert_allclose(drawing.values[:20], som.u_matrix().ravel())
    assert_array_equal(plot.u_matrix(som).values, som.u_matrix())


@pytest.mark.parametrize(("topology", "wrap"), KINDS)
def test_borders_run_between_clusters_and_across_seams(topology, wrap):
    som, numbers = ruler((4, 6), topology, wrap), np.zeros((4, 6), int)
    numbers[0, 0] = 1
    drawing = plot.clusters(som, numbers, names={1: "corner"})
    n_sides = {"hexagonal": [2, 4, 6], "rectangular": [2, 3, 4]}[topology][[None, "cylinder", "torus"].index(wrap)]
    ends = segments(drawing.lines[0])
    assert len(ends) == 2 + 2 * (n_sides - 2)
    around = ends[np.isclose(np.hypot(*ends.mean(1).T), 0.5)]
    assert len(around) == n_sides
    assert_allclose(np.hypot(*around.T), 3**-0.5 if topology == "hexagonal" else 0.5**0.5)
    assert sorted(text.get_text() for text in drawing.texts) == ["0", "corner"]


def test_many_clusters_are_named_inside_and_differ_from_their_neighbours(rng):
    X = rng.random((600, 2))
    clustering = SOMClustering(SOM((12, 14)), n_clusters=18, random_state=0).fit(X)
    drawing, grid, numbers = plot.clusters(clustering), clustering.som_.grid_, clustering.unit_labels_
    first, second = grid.adjacency.nonzero()
    colors = drawing.cells.get_facecolor()
    assert_array_equal((colors[first] == colors[second]).all(1), numbers[first] == numbers[second])
    homes = reference.distances([text.get_position() for text in drawing.texts], grid.positions).argmin(1)
    assert [int(text.get_text()) for text in drawing.texts] == numbers[homes].tolist()
    assert len(set(numbers[homes])) == 18


def test_components_are_in_the_units_of_the_data(rng):
    X = pd.DataFrame(rng.normal([4000, 2008], [500, 0.3], (200, 2)), columns=["mass", "year"])
    scaler = StandardScaler().fit(X)
    som = SOM((4, 5), random_state=0).fit(scaler.transform(X))
    year, mass = plot.components(som, ["year", 0], scaler=scaler)
    assert (year.ax.get_title("left"), mass.ax.get_title("left")) == ("year", "mass")
    assert_allclose(mass.values.ravel(), som.codebook_[:, 0] * scaler.scale_[0] + scaler.mean_[0])
    year.figure.canvas.draw()
    assert all(2007 <= float(tick.get_text()) <= 2009 for tick in year.colorbar.ax.get_yticklabels())


@pytest.mark.parametrize("labels", [np.array([3, 7, 7, 9, 9, 3], np.int32), list("377993")])
def test_labels_take_the_commonest_and_the_lowest_of_a_tie(labels):
    drawing = plot.labels(line(3), labels, [[0], [0], [0], [0], [2], [2]])
    assert [str(label) for label in drawing.values[0]] == ["7", "None", "3"]
    pairs = zip(drawing.legend.get_texts(), drawing.legend.get_patches(), strict=True)
    key = {text.get_text(): patch.get_facecolor() for text, patch in pairs}
    assert_allclose(colors_at(drawing, [[0, 0], [2, 0]]), [key["7"], key["3"]], atol=0.01)


def test_the_names_of_rows_are_written_in_their_units():
    som = ruler((3, 4))
    drawing = plot.labels(som, [f"n{i}" for i in range(13)], som.codebook_[[*range(12), 5]])
    written = {text.get_text(): text.get_position() for text in drawing.texts}
    assert len(written) == 12
    assert_allclose(written["n12\nn5"], som.codebook_[5])


def test_the_area_of_a_wedge_follows_its_rows():
    drawing = plot.pies(line(3), [*"aaab", "b", "b", None], [[0]] * 4 + [[2]] * 3)
    assert drawing.values.tolist() == [[[3, 1], [0, 0], [0, 2]]]
    outlines = [wedge.T for path in drawing.wedges.get_paths() for wedge in path.to_polygons(Affine2D().scale(1e4))]
    areas = np.array([abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) for x, y in outlines])
    assert_allclose(areas / areas[1], [3, 1, 2], rtol=0.01)


def test_small_classes_share_one_wedge():
    labels = np.arange(12).repeat(np.arange(1, 13))
    drawing = plot.pies(line(1), labels, np.zeros((len(labels), 1)))
    assert drawing.values.ravel().tolist() == [*range(4, 13), 6]
    assert drawing.legend.get_texts()[-1].get_text() == "other (3 classes)"


@pytest.mark.parametrize(
    "values",
    [
        [1, 5, None, 7, 9],
        pl.Series([1, 5, None, 7, 9]),
        pd.array([1, 5, None, 7, 9], "Int64"),
        np.ma.masked_equal([1, 5, 0, 7, 9], 0),
        pd.to_timedelta([1, 5, None, 7, 9], "s"),
    ],
)
def test_a_column_shows_the_mean_of_each_units_rows(values):
    drawing = plot.column(line(3), values, [[0], [0], [0], [2], [np.nan]], sample_weight=[3, 1, 1, 1, 1])
    assert_array_equal(drawing.values, [[2, np.nan, 7]])


def test_a_column_of_dates_or_categories():
    days, X = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 3), None], [[0], [0], [1]]
    for values in (days, pl.Series(days), pd.to_datetime(pd.Series(days), utc=True)):
        assert_array_equal(plot.column(line(2), values, X).values, [[dates.date2num(days[0]) + 1, np.nan]])
    drawing = plot.column(line(2), pd.Series([5, 5, 6], dtype="category", name="site"), X)
    assert (drawing.values.tolist(), drawing.ax.get_title("left")) == ([[5, 6]], "site")


def test_a_trajectory_takes_the_short_way_and_breaks_at_gaps():
    som = ruler((3, 8), "rectangular", "cylinder")
    X = np.array([[1, 1], [0, 1], [7, 1], [np.nan, np.nan], [4, 1]])
    drawing = plot.trajectory(som, X)
    assert_array_equal(drawing.values, som.transform(X))
    steps = np.concatenate([np.diff(path.vertices, axis=0) for path in drawing.path.get_paths()])
    assert_allclose(steps[~np.isnan(steps[:, 0])], [[-1, 0]] * 3, atol=1e-6)
    below = plot.hits(som, X)
    assert plot.trajectory(som, X, ax=below.ax).cells is None
    assert below.ax.get_title("left") == "Hits"


def test_the_training_curve_joins_only_passes_that_compare(rng):
    som = SOM((20, 20), random_state=0).fit(rng.random((20_000, 3)))
    drawing, history = plot.training_curve(som), som.history_
    assert drawing.values.tolist() == [record["quantization_error"] for record in history]
    joined = [curve.get_xdata() for curve in drawing.lines if curve.get_linestyle() == "-"]
    assert len(joined) == len({record["shape"] for record in history}) > 1
    assert all(len({history[number - 1]["shape"] for number in passes}) == 1 for passes in joined)
    (sampled,) = [curve.get_xdata() for curve in drawing.lines if curve.get_label() == "Error on a sample"]
    assert sampled.tolist() == [i + 1 for i, record in enumerate(history) if record["rows"] < 20_000]


def test_users_text_stays_text():
    names, som, X = [r"$\frac$", "_from $5 to $10", "a\nb\x1b"], line(3), [[0], [1], [2]]
    shown = [r"$\frac$", "_from $5 to $10", "a b"]
    drawings = [
        plot.labels(som, pd.Series(names, name=names[0]), X),
        plot.pies(som, names, X, title=names[0]),
        plot.labels(som, names, X, text=True),
        plot.clusters(som, [0, 1, 2], names=names),
        *plot.components(som, names=names[:1], label=names[0]),
    ]
    for drawing in drawings:
        drawing.figure.savefig(io.BytesIO(), format="svg")  # a formula like the first would raise
    for drawing in drawings[:4]:
        assert sorted(text.get_text() for text in drawing.texts or drawing.legend.get_texts()) == shown


def all_plots(som, X, y, new_ax):
    yield plot.u_matrix(som, ax=new_ax())
    yield plot.u_matrix(som, expanded=True, ax=new_ax())
    yield from plot.components(som, 0, ax=new_ax())
    yield plot.hits(som, X, ax=new_ax())
    yield plot.column(som, X[:, 0], X, ax=new_ax())
    yield plot.labels(som, y, X, ax=new_ax())
    yield plot.pies(som, y, X, ax=new_ax())
    yield plot.clusters(som, (som.codebook_[:, 0] * 3).astype(int) % 3, ax=new_ax())
    yield plot.trajectory(som, X, ax=new_ax())


@pytest.mark.parametrize(
    ("shape", "topology", "wrap"),
    [((1, 1), "hexagonal", None), ((2, 2), "rectangular", "torus"), ((1, 7), "hexagonal", "cylinder")],
)
def test_every_plot_draws_on_given_axes_of_the_smallest_maps(shape, topology, wrap):
    X, figure = np.ones((1, 2)), Figure(figsize=(9, 9))
    som, axes = SOM(shape, topology=topology, wrap=wrap, n_epochs=1).fit(X), figure.subplots(4, 3).ravel()
    drawings = [*all_plots(som, X, ["a"], iter(axes).__next__), plot.training_curve(som, ax=axes[9])]
    assert [drawing.ax for drawing in drawings] == list(axes[:10])
    figure.savefig(io.BytesIO(), dpi=40)
    assert not plt.get_fignums()


def test_a_large_map_draws_quickly(rng):
    som, X = SOM.from_codebook(ruler((300, 300)).codebook_ / 300, (300, 300)), rng.random((5000, 2))
    X, start = X[np.argsort(X[:, 0] + X[:, 1] // 0.02)], time.process_time()
    for drawing in all_plots(som, X, (X[:, 0] * 4).astype(int), lambda: None):
        assert drawing.cells.get_rasterized()
        assert len(drawing.ax.get_children()) < 50
    drawing.figure.canvas.draw()
    assert time.process_time() - start < 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.u_matrix(SOM()), "not fitted"),
        (lambda: plot.labels(line(2), ["a"]), "Pass the rows as X"),
        (lambda: plot.labels(line(2), [None], [[0]]), "No row has both"),
        (lambda: plot.column(line(2), [1, 2], [[0]]), "each of the 1 rows"),
        (lambda: plot.unit_values(ruler((2, 5)), np.ones((5, 2))), r"shape \(10,\) or \(2, 5\)"),
        (lambda: plot.components(line(2), "mass"), "no feature 'mass'"),
        (lambda: plot.components(SOM.from_codebook(np.ones((1, 99)), (1, 1))), "Choose some"),
        (lambda: plot.clusters(line(2)), "unit_labels"),
        (lambda: plot.training_curve(line(2)), "no passes"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()


def test_matplotlib_waits_for_the_first_plot():
    code = "import sys, somatlas.plot; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_one_wild_unit_does_not_take_the_whole_colour_bar():
    values = np.linspace(0, 1, 100)
    assert plot.unit_values(ruler((10, 10)), values).cells.get_clim() == (0, 1)
    values[-1] = 999
    drawing = plot.unit_values(ruler((10, 10)), values)
    assert drawing.cells.get_clim() == pytest.approx((0, 0.98))
    assert drawing.colorbar.extend == "max"


@pytest.mark.parametrize("layout", [None, "tight", "constrained"])
def test_keys_stay_clear_of_the_next_axes(layout):
    som, (figure, axes) = ruler((4, 5)), plt.subplots(1, 3, figsize=(10, 3), layout=layout)
    plot.u_matrix(som, ax=axes[0])
    plot.labels(som, ["Chinstrap"] * 20, som.codebook_, ax=axes[1])
    figure.canvas.draw()
    assert axes[0].get_tightbbox().x1 < axes[1].bbox.x0
    assert axes[1].get_tightbbox().x1 < axes[2].bbox.x0


@pytest.mark.parametrize("shape", [(1, 2000), (2000, 1), (3, 900)])
def test_a_long_thin_map_is_stretched_until_it_shows(shape):
    drawing = plot.unit_values(ruler(shape), np.zeros(shape), cmap="viridis", vmin=0, vmax=1, colorbar=False, title="")
    drawing.figure.canvas.draw()
    dark = np.asarray(drawing.figure.canvas.buffer_rgba())[..., 1] < 50
    assert dark.sum(axis=int(shape[0] > shape[1])).max() >= 10


def test_many_planes_and_their_bars_keep_apart_and_on_the_figure():
    codebook = np.linspace(-1, 1, 12)[:, None] * np.geomspace(4e-4, 4e5, 10)
    drawings = plot.components(SOM.from_codebook(codebook, (3, 4)))
    drawings[0].figure.canvas.draw()
    boxes = [drawing.ax.get_tightbbox() for drawing in drawings]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 10
    assert all(drawings[0].figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
