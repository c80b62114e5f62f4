"""Brush painting: strokes, their spatial hash grid, the canvas file and the brush tool."""
