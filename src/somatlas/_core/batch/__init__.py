"""Batch training: the plan of passes, the loop, the sums for each unit and their smoothing over the grid."""
