"""Online training: the loop over rows, and its update step for each kind of row and metric."""
