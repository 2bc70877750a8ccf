from pathlib import Path

import pytest

from somatlas import Atlas

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


@pytest.fixture(scope="session")
def penguins():
    return Atlas(label="species", by="year", n_clusters=3).fit(PENGUINS)


@pytest.fixture(scope="session")
def penguins_csv():
    return PENGUINS
