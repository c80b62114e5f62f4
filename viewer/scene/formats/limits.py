"""Scene size limits. Each is checked from sizes and headers, before the data is decoded."""

from viewer.core.errors import UserError
from viewer.io.images import MAX_IMAGE_PIXELS

MAX_FILE_BYTES = 1_500_000_000  # the scene file together with the files that it references
MAX_TEXT_BYTES = 300_000_000  # parsing needs many times this much memory
MAX_TRIANGLES = 10_000_000  # counts every instance
MAX_VERTICES = 3 * MAX_TRIANGLES
MAX_SPLATS = 2_000_000  # the budget: of more splats, the most visible are kept
MAX_FILE_SPLATS = 16_000_000
MAX_OBJECTS = 200_000
MAX_DEPTH = 500  # of the node hierarchy
MAX_CONCAVE_CORNERS = 5_000  # vertices of one concave polygon
MAX_ANIMATED_VERTICES = 2_000_000  # counts every instance
MAX_ANIMATED_FLOATS = 2**25  # fills the smallest storage buffer that OpenGL 4.5 guarantees
MAX_KEYFRAME_FLOATS = MAX_ANIMATED_FLOATS  # samplers with the same input and output accessors count once
MAX_SKIN_JOINTS = 4096
MAX_JOINTS = 100_000
MAX_MORPH_TARGETS = 256
MAX_ARCHIVE_FILES = 10_000
MAX_TEXTURE_SIDE = 16_384  # guaranteed by OpenGL 4.5
MAX_TEXTURE_PIXELS = MAX_IMAGE_PIXELS
MAX_TOTAL_TEXTURE_PIXELS = 550_000_000


def check_limit(
    count: int, limit: int, description: str, fix_hint: str = "Simplify it or export a part of it."
) -> None:
    if count > limit:
        raise UserError(f"it has {count:,} {description}, and the limit is {limit:,}. {fix_hint}")


def check_text_size(size: int) -> None:
    check_limit(size, MAX_TEXT_BYTES, "bytes of text", "Export it as GLB.")
