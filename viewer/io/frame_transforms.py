"""The interface between the code that rewrites a file and the code that stylizes its frames."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from PIL import Image

T = TypeVar("T")
Frames = Iterator[Image.Image]
# Yields one RGB image for each of its input's, in order. It may read ahead, to work on several frames concurrently.
FrameTransform = Callable[[Frames], Frames]


def transform_with_metadata(
    transform: FrameTransform, frames: Iterable[tuple[Image.Image, T]]
) -> Iterator[tuple[Image.Image, T]]:
    """Transforms the image of each of `frames`, and yields it with that frame's metadata."""
    pending_metadata: deque[T] = deque()  # itertools.tee would keep dozens of frames in memory

    def iter_images() -> Frames:
        for image, metadata in frames:
            pending_metadata.append(metadata)
            yield image

    for image in transform(iter_images()):
        yield image, pending_metadata.popleft()
