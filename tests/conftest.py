import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets that are too large, or not ours, to ship."""
    if "SOMATLAS_DATA" not in os.environ:
        pytest.skip("set SOMATLAS_DATA to the folder of real data sets to run this test")
    return Path(os.environ["SOMATLAS_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)
