"""A scene at the size of a screen: its colours, and its pixels' units."""

import io
import math
from base64 import b64encode
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from somatlas.fields.arrays.scene import Pixels
from somatlas.io.words import listed
from somatlas.page.content import Extension

_MOST_PIXELS = 600_000
# Those of the page's colours.js, so that a cluster has one colour there and in a GIS.
_CLUSTER_COLOURS = bytes.fromhex(
    "6ea8e6 f5a95b 6cc59a e9808a b39ae3 e8d062 5cc6d4 eba3d0 bf9a78 afcf62 "
    "8c93d9 f7c9a3 a9e0c6 cf7fb4 b5d3f2 c9b04a 84a9a6 e58d68 d9c6ee 8fb573"
)


def make_palette(n_clusters: int) -> np.ndarray:
    """Return each cluster's red, green, blue and opacity, from 0 to 255. Every twenty, the hues repeat paler."""
    hues = np.frombuffer(_CLUSTER_COLOURS, np.uint8).reshape(-1, 3)
    rounds, indices = divmod(np.arange(n_clusters), len(hues))
    colours = hues[indices] + (255 - hues[indices]) * 0.2 * (rounds % 3)[:, None]
    return np.c_[colours.round(), np.full(n_clusters, 255)].astype(np.uint8)


class Preview(NamedTuple):
    """Every so many of a scene's rows and columns."""

    units: np.ndarray  # (n_rows, n_cols), with -1 for nodata
    colours: np.ndarray  # (n_rows, n_cols, 4), as bytes
    caption: str

    @classmethod
    def of(cls, shape: tuple[int, int], pixels: Pixels, step: int, names: Sequence[str], units: np.ndarray) -> Self:
        """`pixels` lie in every `step`-th row and column of a scene of this `shape`."""
        step *= math.ceil(math.sqrt(math.prod(shape) / _MOST_PIXELS) / step)
        kept = (pixels.rows % step == 0) & (pixels.cols % step == 0)
        places = pixels.rows[kept] // step, pixels.cols[kept] // step
        size = [-(-side // step) for side in shape]
        unit_image, colours = np.full(size, -1, np.int32), np.zeros((*size, 4), np.uint8)
        unit_image[places] = units[kept]
        bands = _choose_bands(names)
        for channel, values in enumerate(pixels.values[bands]):
            low, high = np.nanquantile(values, [0.02, 0.98]) if np.isfinite(values).any() else (0, 1)
            shades = np.nan_to_num((values[kept] - low) / ((high - low) or 1)).clip(0, 1)
            colours[(*places, channel)] = (255 * shades**0.8).round()
        colours[(*places, 3)] = 255
        shown = [names[band] for band in bands]
        caption = shown[0] if len(names) == 1 else f"{listed(shown)} as red, green and blue"
        return cls(unit_image, colours, "True colours" if shown == ["red", "green", "blue"] else caption)

    def to_extension(self, note: str) -> Extension:
        from matplotlib.image import imsave

        image = io.BytesIO()
        imsave(image, self.colours, format="webp", pil_kwargs={"quality": 85, "method": 0})
        data = {
            "shape": self.units.shape,
            "slots": self.units + 1,
            "image": "data:image/webp;base64," + b64encode(image.getvalue()).decode(),
            "caption": self.caption,
            "note": note,
        }
        return Extension("scene", __package__, {"scene": "Scene"}, data)


def _choose_bands(names: Sequence[str]) -> list[int]:
    """Return the bands to show as red, green and blue: those so named, or three far apart, longest wavelength first."""
    lower = [name.lower() for name in names]
    if {"red", "green", "blue"} <= set(lower):
        return [lower.index(colour) for colour in ("red", "green", "blue")]
    return np.linspace(len(names) - 1, 0, 3).round().astype(int).tolist()
