"""Conditions compared over samples: the sample sheet, the tests, and their tables and pictures."""
