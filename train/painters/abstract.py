"""Random abstract images, each with its own palette and mark types: training data for the starter net."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from train.painters.fields import HEIGHT, WIDTH, Array, generate_noise, sample_field, to_direction
from train.painters.shapes import create_ellipse, create_leaf, create_ribbon, create_scalloped_ellipse

_MAX_MARK_COUNT = 9000
_SUPERSAMPLING = 2


def generate_abstract_image(rng: Generator) -> Image.Image:
    palette = _sample_palette(rng)
    palette_position = (0.5 + 0.25 * generate_noise(rng, _sample_log_uniform(rng, 60, 300))).clip(0, 1)
    background = np.stack(
        [np.interp(palette_position, np.linspace(0, 1, len(palette)), channel) for channel in palette.T], -1
    )
    surface = Image.fromarray(background.astype(np.uint8)).resize((_SUPERSAMPLING * WIDTH, _SUPERSAMPLING * HEIGHT))
    for layer in range(rng.integers(1, 4)):
        _draw_marks(rng, surface, background, palette, coverage=1.0 if layer == 0 else rng.uniform(0.15, 0.6))
    pixels = np.asarray(surface.reduce(_SUPERSAMPLING).filter(ImageFilter.GaussianBlur(rng.uniform(0, 1) ** 2)))
    texture_noise = rng.uniform(0, 2.5) ** 2 * generate_noise(
        rng, _sample_log_uniform(rng, 2, 12), _sample_log_uniform(rng, 2, 12)
    )
    return Image.fromarray((pixels + texture_noise[..., None]).clip(0, 255).astype(np.uint8))


def _sample_log_uniform(rng: Generator, low: float, size_y: float) -> float:
    return low * (size_y / low) ** rng.random()


def _sample_palette(rng: Generator) -> Array:
    count = rng.integers(3, 9)
    tones = np.linspace(rng.uniform(5, 90), rng.uniform(150, 245), count)
    hues = rng.normal(0, 18, 3) + rng.normal(0, _sample_log_uniform(rng, 6, 70), (count, 3))
    return (tones[:, None] + hues - hues.mean(1, keepdims=True)).clip(0, 255)


def _draw_marks(rng: Generator, surface: Image.Image, background: Array, palette: Array, coverage: float) -> None:
    """Draws marks of one random type over about the fraction `coverage` of `surface`."""
    mark_type = rng.choice(
        ["stroke", "line", "shard", "leaf", "puff", "dab", "arc"], p=np.array([7, 2, 4, 2, 2, 1, 2]) / 20
    )
    length = _sample_log_uniform(
        rng, *{"shard": (30, 220), "dab": (6, 30), "line": (30, 250)}.get(mark_type, (14, 150))
    )
    width = (
        _sample_log_uniform(rng, 1.5, 5) if mark_type == "line" else min(_sample_log_uniform(rng, 3, 20), length / 2)
    )
    area = length * (length / 3 if mark_type in ("shard", "puff", "dab") else width)
    count = min(_MAX_MARK_COUNT, int(WIDTH * HEIGHT / area * (0.25 if mark_type == "line" else rng.uniform(0.6, 2.5))))
    points = rng.uniform(0, WIDTH, count) + 1j * rng.uniform(0, HEIGHT, count)
    patches = sample_field(generate_noise(rng, 160), points)
    points = points[patches <= np.quantile(patches, coverage)]
    flow = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]) + _sample_log_uniform(rng, 0.2, 2) * generate_noise(
        rng, _sample_log_uniform(rng, 70, 300)
    )
    outlier_rate = rng.random() ** 2
    contrast = _sample_log_uniform(rng, 8, 50)
    angle_deviation = _sample_log_uniform(rng, 0.03, 1.2)
    outline = round(_SUPERSAMPLING * rng.uniform(1, 3.5)) if mark_type != "line" and rng.random() < 0.25 else 0
    ink = palette[0 if rng.random() < 0.8 else -1]
    draw = ImageDraw.Draw(surface)
    for point, base in zip(points, sample_field(background, points), strict=True):
        colour = (rng.choice(palette) if rng.random() < outlier_rate else base) + rng.normal(0, contrast)
        size = rng.lognormal(0, 0.35)
        shape = _SUPERSAMPLING * _create_mark_outline(
            rng, mark_type, point, flow, rng.normal(0, angle_deviation), size * length, size * width
        )
        corners = np.c_[shape.real, shape.imag].ravel().tolist()
        draw.polygon(corners, _to_rgb_tuple(ink if mark_type == "line" else colour))
        if mark_type == "shard":
            _shade_polygon(surface, shape, rng.uniform(0, 1.5) * rng.choice([-1, 1]) * contrast)
        if outline:
            draw.line(corners + corners[:2], _to_rgb_tuple(ink), outline)


def _create_mark_outline(
    rng: Generator, mark_type: str, point: complex, flow: Array, skew: float, length: float, width: float
) -> Array:
    direction = to_direction(sample_field(flow, np.array(point)) + skew)
    match mark_type:
        case "shard":
            corners = to_direction(np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 6))))
            return point + direction * length * (0.7 * corners.real + 0.4j * corners.imag)
        case "leaf":
            return create_leaf(point, point + direction * length, width, rng.normal(0, 0.2))
        case "puff":
            return point + direction * create_scalloped_ellipse(rng, 0, length / 2, length / 3, int(rng.integers(3, 9)))
        case "dab":
            return point + direction * create_ellipse(0, length / 2, length / 3)
        case "arc":
            return create_ribbon(
                point + direction * length / 3 * to_direction(np.linspace(0, rng.uniform(1.5, 5), 16)),
                [width, width, 0],
            )
    path = [point]
    for _ in range(8):
        path.append(path[-1] + length / 8 * to_direction(sample_field(flow, np.array(path[-1])) + skew))
    return create_ribbon(np.array(path), width * np.array([0.5, 1, 0.9, 0.3]))


def _shade_polygon(surface: Image.Image, shape: Array, levels: float) -> None:
    """Lightens or darkens the polygon `shape` by up to about `levels`, with a gradient from its first edge."""
    left = int(shape.real.min())
    top = int(shape.imag.min())
    size = (int(shape.real.max()) - left + 1, int(shape.imag.max()) - top + 1)
    shape = shape - complex(left, top)
    inside = Image.new("L", size)
    ImageDraw.Draw(inside).polygon(np.c_[shape.real, shape.imag].ravel().tolist(), 1)
    y, x = np.ogrid[: size[1], : size[0]]
    depth = np.abs(((x + 1j * y - shape[0]) * to_direction(-np.angle(shape[1] - shape[0]))).imag) / max(size)
    fraction = np.asarray(inside) * (1 - 3 * depth).clip(0, 1) * min(255, 2 * abs(levels))
    surface.paste("white" if levels > 0 else "black", (left, top), Image.fromarray(fraction.astype(np.uint8)))


def _to_rgb_tuple(colour: Array) -> tuple[int, ...]:
    return tuple(colour.clip(0, 255).astype(int).tolist())
