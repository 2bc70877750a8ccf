"""Exact nearest-unit search: one dispatcher, its strategies, and the metrics."""
