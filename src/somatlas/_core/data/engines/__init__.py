"""Where the rows live. An engine only holds them: what is done to a block is written once, above this layer."""
