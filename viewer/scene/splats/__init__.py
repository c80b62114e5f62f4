"""Gaussian splats: their data, placement and proxy mesh."""
