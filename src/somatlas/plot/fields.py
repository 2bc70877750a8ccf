"""The pictures that belong to a field of work. Each is drawn in its field's folder, and is public here."""

from somatlas.fields.arrays.plot import patterns, scene

__all__ = ["patterns", "scene"]
