"""The Buddy System: a map without a grid, and the relocation of sites that is built on it."""
