"""Each library's training, on a flat rectangular grid, at the settings that suit it best.

A contender takes the rows and a `Job` and returns a function that trains and gives the codebook, so that imports and
conversions stay out of the timing. Peers make ten passes, from the job's first radius to its last wherever they let
the radius be set.
"""

from typing import NamedTuple

import numpy as np

PASSES = 10


class Job(NamedTuple):
    side: int
    last_sigma: float = 0.7

    @property
    def first_sigma(self):
        return self.side / 2

    @property
    def limit_sigma(self):
        """The end to give a schedule that stops one step short of it."""
        return self.first_sigma * (self.last_sigma / self.first_sigma) ** (PASSES / (PASSES - 1))


def somatlas(rows, job, **params):
    from somatlas import SOM

    params = {"topology": "rectangular", "sigma_end": job.last_sigma, "random_state": 0, "verbose": False} | params
    return lambda: SOM((job.side, job.side), **params).fit(rows).codebook_


def somatlas_full(rows, job, **params):
    return somatlas(rows, job, n_epochs=PASSES, sigma_start=job.first_sigma, **params)


def fastersom(rows, job, device="cpu"):
    from fastersom import SOM

    batch_size = max(1, 4_000_000 // job.side**2) if device == "cpu" else None
    radii = {"sigma_initial": job.first_sigma, "sigma_final": job.limit_sigma}
    som = SOM(job.side, job.side, PASSES, **radii, batch_size=batch_size, random_state=0, device=device)
    return lambda: som.fit(rows).weights_


def python_som(rows, job):
    from python_som import SOM

    def decay(first, step, n_steps):
        return first * (job.last_sigma / first) ** (step / (n_steps - 1))

    def train():
        radii = {"neighborhood_radius": job.first_sigma, "neighborhood_radius_decay": decay}
        som = SOM(job.side, job.side, rows.shape[1], **radii, random_seed=0)
        som.train(rows, PASSES, mode="batch")
        return som.get_weights()

    return train


def xpysom(rows, job):
    from xpysom import XPySom

    def train():
        radii = {"sigma": job.first_sigma, "sigmaN": job.limit_sigma, "std_coeff": 1}
        som = XPySom(job.side, job.side, rows.shape[1], **radii, random_seed=0, xp=np)
        som.train(rows, PASSES)
        return som.get_weights()

    return train


def somoclu(rows, job):
    from somoclu import Somoclu

    def train():
        # It cuts the Gaussian at the radius and takes half the radius for sigma.
        som = Somoclu(job.side, job.side)
        som.train(rows, PASSES, 2 * job.first_sigma, 2 * job.limit_sigma, "exponential", scale0=1, scaleN=1)
        return som.codebook

    return train


def sparse_som(rows, job):
    from scipy.sparse import csr_matrix
    from sparse_som import BSom, cooling, topology

    sparse = csr_matrix(rows)

    def train():
        som = BSom(job.side, job.side, rows.shape[1], topology.RECT)
        som.train(sparse, PASSES, 2 * job.first_sigma, 2 * job.last_sigma, std=0.5, cool=cooling.EXPONENTIAL)
        return np.array(som.codebook)  # its own array is a view that is freed with the map

    return train


def minisom(rows, job):
    from minisom import MiniSom

    def train():
        decay = {"sigma_decay_function": "inverse_decay_to_one"}
        som = MiniSom(job.side, job.side, rows.shape[1], sigma=job.first_sigma, **decay, random_seed=0)
        som.train(rows, PASSES * len(rows), random_order=True)
        return som.get_weights()

    return train


def numbasom(rows, job):
    from numbasom import SOM

    return lambda: SOM((job.side, job.side)).train(rows, PASSES * len(rows))


# By the module that each needs, the fastest first.
PEERS = {peer.__name__: peer for peer in (fastersom, python_som, xpysom, sparse_som, somoclu, numbasom, minisom)}
