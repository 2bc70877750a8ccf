"""Training, as plain functions: a look at the rows, the starts, the pass plan and the one batch loop."""
