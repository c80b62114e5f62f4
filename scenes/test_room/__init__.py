"""Builds `test_room.glb`, an artist's studio above a lake: `python -m viewer.scenes.test_room OUT.glb`."""
