"""The 36 configurations of the cognitive map, tried on labelled texts."""
