"""Files and data frames to tables."""
