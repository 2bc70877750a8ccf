"""Tables that are read in pieces, because they do not fit in memory."""
