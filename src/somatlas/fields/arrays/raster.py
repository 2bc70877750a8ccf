"""The Atlas of a scene, whose pixels are its rows."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from shutil import move
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas._limits import require_memory
from somatlas.atlas.base import PathLike
from somatlas.atlas.base_atlas import RandomState
from somatlas.atlas.edits import EditsSource
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.encode.options import Names
from somatlas.atlas.estimator import Atlas
from somatlas.errors import InputError, Parameter
from somatlas.estimators.base import BaseMap
from somatlas.estimators.som import SOM
from somatlas.fields.arrays.preview import Preview, make_palette
from somatlas.fields.arrays.scene import Scene, list_raster_paths, open_scene
from somatlas.io.archive import State
from somatlas.io.output.drafts import draft_folder
from somatlas.io.output.folder import OutputFolder, name_folder_in_errors
from somatlas.io.tables.table import Table
from somatlas.page.content import FileWriter, Page

LAYERS = ("clusters.tif", "units.tif", "distances.tif")
_SAMPLED_PIXELS, _SAMPLED_VALUES = 2**20, 2**21
_PLACED_PIXELS = 2**18  # at a time
_NOISE_FACTOR = 5  # on the usual distance from a pixel to the most alike of its neighbours
_POSITION = "a pixel's position"


class PlacedScene(NamedTuple):
    """A writer for each of `LAYERS`, each unit's count of all the pixels, and a pixel's area in km² if it is known."""

    writers: dict[str, FileWriter]
    hits: np.ndarray
    pixel_area: float | None
    mean_distance: float


class RasterAtlas(Atlas):
    """The clusters of a scene's pixels, as rasters that overlay it. It needs the extra ``arrays``.

    Each band is a column, with its scale and offset applied. A pixel that is nodata in every band has no cluster, and
    one that lacks some bands is placed by the others. A scene of any size is read in windows. One of more than two
    million values is fitted and described on an even sample of its pixels. For the training alone, each pixel is
    averaged with those of its neighbours that are like it, so that the sensor's noise makes no clusters.

    Parameters
    ----------
    som, n_clusters, cluster_method, columns, ignore, column_weights, transforms, scale, edits, random_state
        As for `Atlas`. The columns are the bands, which are named by their descriptions, by what tells their files'
        names apart, by their colours, or as band_1, band_2 and so on.
    nodata : float or list of float, optional
        Stored values that are missing, besides those that the files declare. Where they declare none, -9999 is.

    Attributes
    ----------
    bands_ : list of str
        The names of the scene's bands.

    The other attributes are those of `Atlas`. The `rows_` are the pixels that it was fitted on, with their ``x`` and
    ``y``.
    """

    _preview: Preview | None = None

    def __init__(
        self,
        som: BaseMap | FrozenEstimator | None = None,
        *,
        n_clusters: int | str = "auto",
        cluster_method: str = "consensus",
        columns: Names | None = None,
        ignore: Names | None = None,
        nodata: float | Sequence[float] | None = None,
        column_weights: Mapping[str, float] | None = None,
        transforms: Mapping[str, str] | None = None,
        scale: str = "standard",
        edits: EditsSource | None = None,
        random_state: RandomState = None,
    ) -> None:
        super().__init__(
            som,
            n_clusters=n_clusters,
            cluster_method=cluster_method,
            columns=columns,
            ignore=ignore,
            types={"*": "number"},
            missing="real:all",
            column_weights=column_weights,
            transforms=transforms,
            scale=scale,
            edits=edits,
            random_state=random_state,
        )
        self.nodata = nodata

    def fit(self, X: Any, y: None = None) -> Self:
        """Train the map on the scene's pixels, and find and describe its clusters.

        Parameters
        ----------
        X : path, rasterio dataset, or list of them
            A raster of several bands, or a file for each. They must have one grid.
        y : None
            Ignored.
        """
        with self._open(X) as scene:
            pixels, step = scene.sample(min(_SAMPLED_PIXELS, _SAMPLED_VALUES // len(scene.names)))
            shape, names, transform = scene.grid.shape, scene.names, scene.grid.transform
        if not len(pixels.rows):
            raise InputError("Every pixel of the scene is nodata.")
        positions = transform @ (pixels.cols + 0.5, pixels.rows + 0.5)
        frame = pl.DataFrame(dict(zip(["x", "y", *names], [*positions, *pixels.values], strict=True)), nan_to_null=True)
        neighbors = dict(zip(names, pixels.neighbors.swapaxes(0, 1), strict=True))
        self._fit_pixels(Table(frame, set_aside=dict.fromkeys("xy", _POSITION)), neighbors)
        self.bands_, self._step = names, step
        self._preview = Preview.of(shape, pixels, step, names, self.rows_["som_unit"].to_numpy())
        if step > 1:
            self.notes_.append(
                f"The map and the clusters' descriptions are from {frame.height:,} pixels, of every {step} rows and "
                "columns. The rasters hold every pixel."
            )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each pixel's cluster, of shape (height, width), with -1 for nodata.

        Parameters
        ----------
        X : path, rasterio dataset, or list of them
            A scene with the same bands, on any grid. For a table of pixels, the result has an entry for each row.
        """
        if not list_raster_paths(X):
            return super().predict(X)
        with self._open_fitted(X) as scene:
            require_memory(2 * scene.grid.width * scene.grid.height, "The scene's clusters", "Use to_geotiff.")
            clusters = np.empty(scene.grid.shape, np.int16)
            labels = np.append(self.clustering_.unit_labels_, -1)
            for window, units, _ in self._place_windows(scene):
                clusters[window.toslices()] = labels[units]
        return clusters

    def to_geotiff(self, X: Any, folder: PathLike, *, force: bool = False) -> pl.DataFrame:
        """Write clusters.tif, with a palette, units.tif and distances.tif, which overlay a scene exactly.

        Parameters
        ----------
        X : path, rasterio dataset, or list of them
            The fitted scene, or another with the same bands.
        folder : str or path
        force : bool, default=False
            Without it, the only files that are replaced are those that somatlas wrote and nobody has edited.

        Returns
        -------
        polars.DataFrame
            Each cluster's ``size`` in pixels, its ``share``, and for a projected scene its ``area_km2``.
        """
        results = OutputFolder(folder, inputs=list_raster_paths(X), force=force)
        results.check(LAYERS)
        with self._place_scene(X, results.path) as placed:
            results.write(placed.writers)
        return self._count_clusters(placed)

    def _fit_pixels(self, table: Table, neighbors: Mapping[str, np.ndarray]) -> None:
        """Train and cluster on pixels denoised by their `neighbors`. They are placed and described as they are."""
        edits = self._read_edits()
        encoded, clustering = self._set_up_fit(table, edits)
        encoder, consensus = encoded.preparation, None
        if not set(encoder.names) <= set(neighbors):
            raise InputError(Parameter("columns"), " takes bands, and x and y are a pixel's position.")
        if not isinstance(clustering.som, FrozenEstimator):
            around = zip(*(neighbors[column.name] for column in encoder.columns), strict=True)
            features = _denoise(encoder.encode(encoded.values), [_encode_pixels(encoder, each) for each in around])
            som = clustering._fitted_map(features, None, SOM())
            consensus = clustering._find_consensus(som, features, None)
            clustering.set_params(som=FrozenEstimator(som))
        self._fit_table(table, encoded, clustering, edits, None, consensus)
        self.som_.__dict__.pop("labels_", None)  # those of the denoised pixels

    def _open(self, X: Any) -> Any:
        if not (paths := list_raster_paths(X)):
            raise InputError("A scene is the path of a raster, such as a GeoTIFF, or a list of those of its bands.")
        try:
            nodata = np.ravel(np.asarray(() if self.nodata is None else self.nodata, np.float64)).tolist()
        except (TypeError, ValueError):
            raise InputError(Parameter("nodata"), f" takes numbers; got {self.nodata!r}.") from None
        return open_scene(paths, nodata)

    @contextmanager
    def _open_fitted(self, X: Any) -> Iterator[Scene]:
        check_is_fitted(self)
        assert isinstance(self.encoder_, TableEncoder)
        with self._open(X) as scene:
            scene.select([column.name for column in self.encoder_.columns], self.bands_)
            yield scene

    def _place_windows(self, scene: Scene) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Yield each window with its pixels' units and distances."""
        assert isinstance(self.encoder_, TableEncoder)
        for window in scene.iterate_windows():
            values = scene.read(window).reshape(len(scene.names), -1)
            units, distances = np.full(values.shape[1], -1, np.int32), np.full(values.shape[1], np.nan, np.float32)
            for start in range(0, len(units), _PLACED_PIXELS):
                span = slice(start, start + _PLACED_PIXELS)
                is_valid = ~np.isnan(values[:, span]).all(0)
                if is_valid.any():
                    kept = slice(None) if is_valid.all() else is_valid
                    matches = self.som_._match(_encode_pixels(self.encoder_, [band[span][kept] for band in values]))
                    units[span][kept], distances[span][kept] = matches.units[:, 0], matches.distances[:, 0]
            del values  # before the next window is read
            yield window, units.reshape(window.height, -1), distances.reshape(window.height, -1)

    @contextmanager
    def _place_scene(self, X: Any, folder: Path) -> Iterator[PlacedScene]:
        """Write a scene's `LAYERS` as drafts in one pass, and yield writers that move them into `folder`."""
        with draft_folder(folder) as drafts:
            paths = [drafts / name for name in LAYERS]
            with self._open_fitted(X) as scene, name_folder_in_errors(folder):
                hits, total = self._write_layers(scene, paths)
                area = scene.measure_pixel_area()
            writers: dict[str, FileWriter] = {path.name: partial(move, os.fspath(path)) for path in paths}
            yield PlacedScene(writers, hits, area, total / max(1, hits.sum()))

    def _write_layers(self, scene: Scene, paths: Sequence[Path]) -> tuple[np.ndarray, float]:
        """Return each unit's count of pixels, and the sum of their distances. Unit -1 wraps to the type's nodata."""
        n_units, palette = self.som_.grid_.n_units, self._make_palette()
        cluster_type, unit_type = (np.min_scalar_type(count).type for count in (len(palette), n_units))
        labels = np.append(self.clustering_.unit_labels_, -1).astype(cluster_type)
        hits = np.zeros(n_units, int)
        total = 0.0
        layers: list[tuple[type, float, str]] = [
            (cluster_type, int(labels[-1]), "cluster"),
            (unit_type, np.iinfo(unit_type).max, "unit"),
            (np.float32, np.nan, "distance to the unit"),
        ]
        with ExitStack() as files:
            clusters_file, units_file, distances_file = (
                files.enter_context(scene.create_like(path, *layer)) for path, layer in zip(paths, layers, strict=True)
            )
            clusters_file.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
            clusters_file.update_tags(1, **{f"cluster_{k}": name for k, name in enumerate(self._name_clusters())})
            for window, units, distances in self._place_windows(scene):
                clusters_file.write(labels[units], 1, window=window)
                units_file.write(units.astype(unit_type), 1, window=window)
                distances_file.write(distances, 1, window=window)
                hits += np.bincount(units.ravel() + 1, minlength=n_units + 1)[1:]
                total += float(distances.sum(dtype=np.float64, where=units >= 0))
        return hits, total

    def _count_clusters(self, placed: PlacedScene) -> pl.DataFrame:
        sizes = np.bincount(self.clustering_.unit_labels_, placed.hits, len(self.cluster_names_)).astype(np.int64)
        columns = {"som_cluster": np.arange(len(sizes)), "size": sizes, "share": sizes / max(1, sizes.sum())}
        return pl.DataFrame(columns | ({} if placed.pixel_area is None else {"area_km2": sizes * placed.pixel_area}))

    def _make_palette(self) -> np.ndarray:
        return make_palette(len(self.cluster_names_))

    def _name_clusters(self) -> list[str]:
        return [given or own for given, own in zip(self.cluster_names_, self.clusters_["name"], strict=True)]

    def _extend_page(self, page: Page, rows: bool) -> None:
        if page.sample_note:
            page.sample_note = "The scene's pixels are more than a page can list, so this is a sample of them."
        if rows and self._preview is not None:
            note = "" if self._step == 1 else "Counts on this page are of a sample. clusters.csv counts every pixel."
            page.extensions.append(self._preview.to_extension(note))

    def _to_state(self) -> State:
        state = super()._to_state()
        params = {name: state["params"][name] for name in self.get_params(deep=False)}
        return state | {"params": params, "bands": self.bands_}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        atlas = super()._from_state(state)
        atlas.bands_ = [*map(str, state["bands"])]
        if not isinstance(atlas.encoder_, TableEncoder) or atlas.encoder_.codes or "name" not in atlas.clusters_:
            raise ValueError("its columns are not bands")
        return atlas


def _encode_pixels(encoder: TableEncoder, bands: Sequence[np.ndarray]) -> np.ndarray:
    """Return the features of the bands' values. One that has no logarithm is missing."""
    with np.errstate(invalid="ignore", divide="ignore"):
        features = encoder.encode(list(bands))
    features[np.isinf(features)] = np.nan
    return features


def _denoise(features: np.ndarray, neighbors: Sequence[np.ndarray]) -> np.ndarray:
    """Return each pixel's mean with those of its neighbours that differ from it only by noise: Lee's sigma filter.

    That keeps the edges. It also fills the gaps between a band's few whole numbers, each of which would otherwise pass
    for a cluster.
    """
    squares = np.stack([np.square(each - features).sum(1) for each in neighbors])
    closest = np.where(squares > 0, squares, np.inf).min(0)
    limit = _NOISE_FACTOR**2 * np.median(closest[closest < np.inf]) if (closest < np.inf).any() else 0
    is_alike = (squares <= limit)[..., None]
    total = features + sum(np.where(alike, each, 0) for alike, each in zip(is_alike, neighbors, strict=True))
    return (total / (1 + is_alike.sum(0))).astype(features.dtype)
