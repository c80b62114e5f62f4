"""Thin wrappers that own OpenGL 4.5 objects."""
