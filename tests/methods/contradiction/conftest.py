from plot.conftest import _close_figures  # noqa: F401
