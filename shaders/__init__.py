"""GLSL, one pass a file; installs as `viewer.shaders`."""
