"""Twelve attributes of how a text is written."""
