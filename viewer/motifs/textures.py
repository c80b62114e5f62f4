"""The textures that are derived from a painting, and their layout."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_SOURCE_SIZE = 2048, 2048  # a larger painting is scaled down to fit
SKY_EXTENT = 1.5  # the sky texture's half width in stereographic coordinates, in which the horizon's radius is 1


class MotifTextures(NamedTuple):
    """sRGB, top row first."""

    # The sphere down to 23° below the horizon, in stereographic projection:
    # +X is to the right, +Z is down, and the zenith is in the centre.
    sky: NDArray[np.uint8]
    surface: NDArray[np.uint8]  # tileable; only detail, about a mean of 128
    palette: NDArray[np.uint8]  # the whole painting, very small
    horizon: float  # the fraction of its height that is sky
