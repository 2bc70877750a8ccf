"""Kamimura's experiment on senators' votes, with two stand-ins, since the paper's own votes are not available.

    python examples/votes.py FOLDER [DRAWS]

FOLDER holds one or both of these files, which are not ours to ship:

- romesburg_voting_distances.csv: on how many of 19 bills each two of 15 congressmen disagreed (Romesburg 1984; `voting`
  in the R package HSAUR). It has a header, and each row starts with a name that ends in (R) or (D).
- house_votes_84.csv: 16 votes of the House in 1984 (Schlimmer, UCI). It has a header, and each row is the party and
  then y, n or nothing for each vote.

Six members of each party get ten noisy copies each. Half of the copies train a 5x3 map to tell the party, 1 or 2.
The errors are means over DRAWS such trials, 10 by default.
"""

import csv
import sys
from itertools import product
from pathlib import Path

import numpy as np
from scipy.stats import ortho_group

from somatlas import SOM, ContradictionSOM, RBFRegressor

SHAPE, N_COPIES, NOISE = (5, 3), 10, 0.1
SETTINGS = list(product((1, 3, 5, 10, 15), (1, 2, 4, 8)))


def romesburg(lines, rng):
    """Points in 19 dimensions whose squared distances come closest to the counts, as those of yes-no votes would."""
    counts = np.array([line[1:] for line in lines], float)
    centring = np.eye(len(counts)) - 1 / len(counts)
    values, axes = np.linalg.eigh(-centring @ counts @ centring / 2)
    points = (axes * np.sqrt(values.clip(0))) @ ortho_group.rvs(19, random_state=rng)[: len(counts)]
    return points, np.array([line[0].endswith("(R)") for line in lines])


def house(lines, rng):
    votes = [[{"y": 1.0, "n": 0.0}.get(vote, 0.5) for vote in line[1:]] for line in lines]
    return np.array(votes), np.array([line[0] == "republican" for line in lines])


def trial(points, party, unseen, rng):
    """Each method's test error on one draw. With `unseen`, no member has copies in both halves."""
    members = np.concatenate([rng.choice(np.flatnonzero(party == side), 6, replace=False) for side in (False, True)])
    member, copy = np.divmod(np.arange(12 * N_COPIES), N_COPIES)
    X = points[members[member]] + NOISE * rng.normal(size=(len(member), points.shape[1]))
    y, training = 1.0 + party[members[member]], (member if unseen else copy) % 2 == 0

    def scores(centers):
        model = RBFRegressor(centers, caution=1, random_state=0).fit(X[training], y[training])
        return model.gcv_, np.mean((model.predict(X[~training]) - y[~training]) ** 2)

    tried = [scores(ContradictionSOM(SHAPE, beta=beta, n_winners=n_winners)) for beta, n_winners in SETTINGS]
    others = [scores(centers)[1] for centers in (SOM(SHAPE), "forward", "all")]
    return [min(error for _, error in tried), min(tried)[1], *others]


if __name__ == "__main__":
    files = {romesburg: "romesburg_voting_distances.csv", house: "house_votes_84.csv"}
    found = {read: Path(folder, name) for folder in sys.argv[1:2] for read, name in files.items()}
    if not (found := {read: path for read, path in found.items() if path.is_file()}):
        sys.exit(__doc__)
    n_draws = int(sys.argv[2]) if len(sys.argv) > 2 else 10
    print("These are stand-ins: the paper's votes are not available.")
    print(
        f"{'Mean test MSE':28}",
        *(f"{name:>14}" for name in ("Picked on test", "Picked by GCV", "SOM", "Forward", "Ridge")),
    )
    for unseen, (read, path) in product((False, True), found.items()):
        lines, rng = list(csv.reader(path.read_text().splitlines()))[1:], np.random.default_rng(0)
        errors = np.array([trial(*read(lines, rng), unseen, rng) for _ in range(n_draws)])
        case = f"{read.__name__}, {'unseen' if unseen else 'same'} members"
        wins = f"GCV's pick beats the SOM in {(errors[:, 1] < errors[:, 2]).sum()} of {n_draws} draws"
        print(f"{case:28}", *(f"{error:14.4f}" for error in errors.mean(0)), "", wins)
