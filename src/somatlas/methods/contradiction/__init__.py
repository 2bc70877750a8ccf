"""Contradiction resolution: its map, the RBF layer on that, and the forecasts built on both."""
