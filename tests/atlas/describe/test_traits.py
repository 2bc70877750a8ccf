import numpy as np

from somatlas import Atlas


def test_clusters_that_would_read_alike_say_how_they_differ(rng):
    group = np.repeat([0, 0, 1, 2], 100)
    columns = {name: np.where(group == 0, 0, 9) + rng.normal(0, 0.1, 400) for name in "abcd"}
    columns["e"] = np.array([0, -1, 1])[group] + np.where(group == 0, rng.normal(0, 2, 400), rng.normal(0, 0.05, 400))
    atlas = Atlas(n_clusters=6).fit(columns)
    descriptions = atlas.clusters_["description"].to_list()
    lower, higher = (descriptions[atlas.labels_[group == g][0]] for g in (1, 2))
    assert lower.endswith("lower e than in similar clusters")
    assert higher.endswith("higher e than in similar clusters")
