"""Kernels for CSR rows. Their indices must be sorted, without duplicates and in range, and their values finite."""
