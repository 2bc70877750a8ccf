"""Labelled arrays: the patterns of a gridded field or of curves, and the pixels of a scene."""
