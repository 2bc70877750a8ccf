"""What computes a batch pass: the CPU on dense or sparse rows, or a GPU."""
