"""Compiled loops and the thin code that feeds them: arrays in, arrays out."""
