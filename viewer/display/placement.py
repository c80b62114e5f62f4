"""Window viewports for the two eyes or a crop: as large as fits, at the original aspect ratio, centred."""

from viewer.core.frame import LEFT, EyeUv
from viewer.core.geometry import Size
from viewer.display.spectator_camera import Crop


def fit_eye_size(window_size: Size, eye_size: Size) -> Size:
    return eye_size.scale_by(min(window_size.width // 2 / eye_size.width, window_size.height / eye_size.height))


def compute_eye_viewport(window_size: Size, eye_size: Size, eye_index: int) -> tuple[int, int, Size]:
    """Returns (left, bottom, size) in pixels, measured from the window's bottom left."""
    viewport_size = fit_eye_size(window_size, eye_size)
    return (
        window_size.width // 2 + (eye_index - 1) * viewport_size.width,
        (window_size.height - viewport_size.height) // 2,
        viewport_size,
    )


def map_cursor_to_eye(window_size: Size, eye_size: Size, x: float, y: float) -> EyeUv | None:
    """Returns the eye index and (u, v) under the cursor, or None in the margins. `y` is measured from the top."""
    eye_index = int(x >= window_size.width // 2)
    left, bottom, viewport_size = compute_eye_viewport(window_size, eye_size, eye_index)
    u = (x + 0.5 - left) / viewport_size.width
    v = (window_size.height - y - 0.5 - bottom) / viewport_size.height
    return (eye_index, u, v) if 0 <= u <= 1 and 0 <= v <= 1 else None


def compute_crop_viewport(window_size: Size, crop: Crop) -> tuple[int, int, Size]:
    viewport_size = crop.size.scale_by(min(window_size.width / crop.size.width, window_size.height / crop.size.height))
    return (
        (window_size.width - viewport_size.width) // 2,
        (window_size.height - viewport_size.height) // 2,
        viewport_size,
    )


def map_cursor_through_crop(window_size: Size, crop: Crop, x: float, y: float) -> EyeUv | None:
    left, bottom, viewport_size = compute_crop_viewport(window_size, crop)
    x = (x + 0.5 - left) / viewport_size.width
    y = (window_size.height - y - 0.5 - bottom) / viewport_size.height
    u, v = (min(max(coordinate, 0.0), 1.0) for coordinate in crop.map_to_eye_uv(x, y))
    return (LEFT, u, v) if 0 <= x <= 1 and 0 <= y <= 1 else None
