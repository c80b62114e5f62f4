"""Reads and writes files: outputs, images, videos and text."""
