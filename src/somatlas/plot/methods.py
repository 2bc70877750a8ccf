"""The pictures that belong to one of the four methods. Each is drawn in its method's folder, and is public here."""

from somatlas.methods.contradiction.plot import output_weights, u_matrices
from somatlas.methods.tree.plot import tree

__all__ = ["output_weights", "tree", "u_matrices"]
