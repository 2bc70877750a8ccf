"""Regression and classification by radial basis functions on a map's units."""
