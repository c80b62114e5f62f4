"""Estimates a frame's time on a GTX 1660 Ti, from the work that the viewer really issues."""
