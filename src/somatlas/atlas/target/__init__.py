"""A target steers the map: its drivers weigh most, and the segments part its high values from its low ones."""
