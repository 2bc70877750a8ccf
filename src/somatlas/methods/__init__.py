"""Four published methods, each with its kernels, estimator, workflow and page. None imports another."""
