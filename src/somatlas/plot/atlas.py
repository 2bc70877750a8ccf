"""The pictures of an `Atlas`. They are drawn beside its page, and are public here."""

from somatlas.atlas.compare.plot import abundance
from somatlas.atlas.view.heatmap import heatmap

__all__ = ["abundance", "heatmap"]
