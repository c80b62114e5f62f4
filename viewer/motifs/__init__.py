"""Builds a style image's motif textures and colour grade. Uses no GL and no training."""
