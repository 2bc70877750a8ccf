"""The pictures that belong to a field of work. Each is drawn in its field's folder, and is public here."""

from somatlas.fields.arrays.plot import patterns, scene
from somatlas.fields.cytometry.plot import marker_heatmap, marker_scatter, star_tree

__all__ = ["marker_heatmap", "marker_scatter", "patterns", "scene", "star_tree"]
