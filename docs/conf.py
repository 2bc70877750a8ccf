"""The site's configuration. Its source is the repository's root, so that a relative link works in both."""

import re
from pathlib import Path

import somatlas

project = "somatlas"
release = somatlas.__version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "examples/**", "benchmarks/README.md"]
exclude_patterns = [".*", "build", "node_modules", "src", "tests", "docs/_*"]
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

myst_heading_anchors = 4
smartquotes = False  # or the two hyphens of an option would become a dash
default_role = "py:obj"
templates_path = [str(Path(__file__).with_name("_templates"))]
autosummary_context = {"public_names": somatlas.__all__}
autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    # Inherited methods are listed, but for those of these bases.
    "inherited-members": "BaseEstimator, _MetadataRequester, _SetOutputMixin, BaseException, tuple, str",
}
autodoc_typehints = "none"  # the docstrings give the types in words
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "somatlas"
html_show_copyright = False
html_copy_source = False
html_extra_path = ["_static/index.html"]


def is_skipped(app, what, name, member, skip, options):
    """Leave out scikit-learn's generated set_fit_request and the like, and fields that `Attributes` describes."""
    return True if name.endswith("_request") or type(member).__name__ == "_tuplegetter" else None


def unlink_scikit_learn(app, what, name, member, options, lines):
    """Docstrings that are inherited from scikit-learn link into its own manual. Keep only those links' text."""
    lines[:] = [re.sub(r":(?:ref|term):`([^`<]*?)(?: <[^`]*>)?`", r"\1", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", unlink_scikit_learn)
    app.connect("autodoc-skip-member", is_skipped)
