"""Map generated blood cells, and draw their populations as a tree of stars.

python examples/cells.py [PICTURE]
"""

import sys

import numpy as np

from somatlas import CytometryAtlas, plot

MARKERS = ["CD3", "CD4", "CD8", "CD19", "CD56", "CD14"]
SHARES = {"CD3 CD4": 0.38, "CD3 CD8": 0.22, "CD14": 0.16, "CD19": 0.12, "CD56": 0.09, "CD3 CD56": 0.03}

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    is_bright = np.array([[marker in population.split() for marker in MARKERS] for population in SHARES])
    populations = rng.choice(len(SHARES), 20_000, p=list(SHARES.values()))
    signals = is_bright[populations] * rng.lognormal(8.5, 0.4, (len(populations), len(MARKERS)))
    atlas = CytometryAtlas().fit(dict(zip(MARKERS, rng.normal(signals, 60).T, strict=True)))
    print(atlas.clusters_.select("name", "share"))
    plot.star_tree(atlas).figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "cells.png")
