"""The Buddy System: a map without a grid, and the relocation of sites that is built on it.

The published method is the online rule in training.py. The polish treats its result as the start of a weighted
k-median problem, in which the units are *sites* (facilities) and the rows are *demand* points. Read in this order:

1. estimator.py: `BuddySOM`, which checks its input and runs the steps below.
2. geometry.py: the user's *coordinates* as *positions* in a flat space or on the unit sphere.
3. training.py: the starting positions, who follows whom, and the epochs.
4. polish.py: the local search that lowers the mean distance, by Weiszfeld steps, swaps and perturbations.
5. demand.py and k_median.py: the points as that search holds them, and its kernels.
6. moves.py: matching sites to destinations, ranking the moves, and a whole plan.
7. siting.py and swap_kernels.py: the search among given places, with transport.py for capacities.
8. coverage.py: the report on loads and distances, before and after.
9. relocate/: the workflow behind ``somatlas relocate``.
"""
