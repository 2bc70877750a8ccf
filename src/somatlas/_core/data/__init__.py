"""The training rows: where they live, their statistics, samples of them, and the codebooks that start from them."""
