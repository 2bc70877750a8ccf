"""Clusters as sets of a map's units."""
