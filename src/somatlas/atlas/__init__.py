"""A table to a map that explains it: columns to features, clusters in words, and the files of a result."""
