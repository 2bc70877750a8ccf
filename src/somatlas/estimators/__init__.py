"""The estimators, one to a file, on one shared base."""
