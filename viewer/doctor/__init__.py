"""The checks of `stylevr-doctor`, which use the same code paths as the viewer."""
