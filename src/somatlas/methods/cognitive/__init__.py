"""Cognitive maps of matrices, and the study that compares their configurations."""
