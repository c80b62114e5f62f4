"""Builds `garden.glb`, a water garden under an open sky: `python -m viewer.scenes.garden OUT.glb`."""
