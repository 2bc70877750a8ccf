"""The engine: exact nearest-unit search and map training. It knows nothing of tables, pages or the four methods."""
