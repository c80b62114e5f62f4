"""Helpers for the tests of recorded files."""

from contextlib import contextmanager

import numpy as np
import pytest

from viewer.core.geometry import Size
from viewer.render.gbuffer import GBuffer


def create_gbuffers(scope, *images):
    """Returns a GBuffer for each (height, width, 3) image, with sky as its depth and id."""
    gbuffers = tuple(GBuffer.allocate(scope, Size(*image.shape[1::-1])) for image in images)
    for gbuffer, image in zip(gbuffers, images, strict=True):
        gbuffer.colour.write_pixels(np.dstack([image, np.zeros(image.shape[:2])]))
        gbuffer.depth_id.write_pixels(np.zeros((*image.shape[:2], 2)))
    return gbuffers


@contextmanager
def limit_file_size(max_bytes):
    """Makes any write past `max_bytes` in a file fail part-way, as on a full disk."""
    resource = pytest.importorskip("resource")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
