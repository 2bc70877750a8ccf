"""The Atlas of a table that is never all in memory."""
