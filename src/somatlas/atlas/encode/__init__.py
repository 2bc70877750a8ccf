"""A table's columns to the features that a map trains on."""
