"""Seeded generators of the shipped style images.

Each image is the target of a Gram loss for a net with a receptive field of about 100 px, so its marks are 8 to
40 px across and cover it to the edges. Points are complex numbers, x + yj in pixels, with y down.
"""

import numpy as np
from PIL import Image

from train.painters import impasto, ink, mosaic, pointillism, stained_glass, woodblock

STYLE_GENERATORS = {
    "stained-glass": stained_glass.render_image,
    "mosaic": mosaic.render_image,
    "impasto": impasto.render_image,
    "ink": ink.render_image,
    "pointillism": pointillism.render_image,
    "woodblock": woodblock.render_image,
}


def render_image(name: str, seed: int = 0) -> Image.Image:
    """Returns the style image `name`. `seed` changes the marks but not the composition."""
    colours = STYLE_GENERATORS[name](np.random.default_rng(seed))
    return Image.fromarray(np.rint(255 * colours.clip(0, 1)).astype(np.uint8))
