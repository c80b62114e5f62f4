"""Fits the one colour transform that brings a style's output for a whole scene to its painting's palette."""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from PIL import Image

from viewer.core.geometry import Matrix, Size
from viewer.core.settings import DEFAULT_GRAIN
from viewer.inference.model import Net

_MIN_GAIN = 0.55  # keeps the transform invertible in 8 bits
_MAX_GAINS = (1.8, 1.5, 1.25, 1.0)  # tried in order, until few enough colours leave the sRGB gamut
_MAX_CLIPPED_FRACTION = 0.08
_CLIPPING_TOLERANCE = 0.02
_KNOT_PERCENTILES = (7, 30, 62, 93)
_MIN_KNOT_SPACING = 0.02
_CURVE_SLOPE_RANGE = 0.5, 1.7
_END_SLOPE = 0.65  # rolls off highlights and shadows
_MIN_SKY_WIDTH = 0.04  # the fraction of a row
_LOWEST_HORIZON = 0.3
_NO_HORIZON = 3.0  # far above the image
_VARIANCE_FLOOR = 0.012**2


class SkyDetection(IntEnum):
    """shaders/motif_sky.glsl has the same values."""

    BY_GEOMETRY = 0
    IN_PANORAMA = 1
    IN_FLAT_IMAGE = 2
    IN_EQUIRECT_IMAGE = 3
    NONE = 4  # and no surface motifs either: in a flat video they would not follow the camera


class Grade(NamedTuple):
    """An affine map of sRGB-encoded colours from 0 to 1, and then a piecewise linear tone curve for each channel."""

    matrix: Matrix = np.eye(4)
    # 4x4. The first three rows are the channels, and each column is a knot.
    knot_inputs: Matrix = np.tile(np.linspace(0, 1, 4), (4, 1))
    knot_outputs: Matrix = knot_inputs
    end_slope: float = 1.0  # beyond the outer knots

    def scale_strength(self, weight: float) -> "Grade":
        """Interpolates from the identity, at a `weight` of 0, to this grade."""
        return Grade(
            np.eye(4) + weight * (self.matrix - np.eye(4)),
            self.knot_inputs,
            self.knot_inputs + weight * (self.knot_outputs - self.knot_inputs),
            1 + weight * (self.end_slope - 1),
        )


class SceneProbe(NamedTuple):
    """A small unstyled image of everything around the start."""

    colour: NDArray[np.uint8]  # (height, width, 3), sRGB
    is_sky: NDArray[np.bool_]
    sky_detection: SkyDetection
    sky_mesh_ids: tuple[int, int] = (1, 0)  # the first and the last; by default, none
    image_horizon: float = 0.5  # in a flat image: its height, from 0 at the bottom to 1


def create_photo_probe(colour: NDArray[np.uint8], sky_detection: SkyDetection) -> SceneProbe:
    """For an image without depth. Its sky is what is blue or white, and connected to the top edge."""
    is_sky_colour = (colour[..., 2] > 128) & (colour[..., 2] + 3.0 >= colour.max(2))
    is_sky = np.logical_and.accumulate(is_sky_colour, axis=0)
    if sky_detection is SkyDetection.NONE:
        is_sky[:] = False
    sky_fraction = float(np.mean(is_sky.mean(1) > _MIN_SKY_WIDTH))
    image_horizon = max(1 - sky_fraction, _LOWEST_HORIZON) if sky_fraction else _NO_HORIZON
    return SceneProbe(colour, is_sky, sky_detection, image_horizon=image_horizon)


def fit_grade(net: Net, probe: SceneProbe, palette: NDArray[np.uint8], horizon: float) -> Grade:
    """The affine map matches means and covariances, and the curves then match percentiles.

    `palette` is the painting at a small size, and `horizon` the fraction of its height that is sky. The scene's sky
    shows the painting's, so the more sky the scene has, the more its surfaces take the colours below the horizon.
    """
    stylized = _stylize_probe(net, probe.colour)[~probe.is_sky]
    matrix = np.eye(4)
    if len(stylized) < 16 or not np.isfinite(stylized).all():
        return Grade()
    row_weights = np.ones(len(palette))
    row_weights[: round(horizon * len(palette))] = max(1 - probe.is_sky.mean() / horizon, 0.05)
    weights = row_weights.repeat(palette.shape[1])
    target = palette.reshape(-1, 3) / 255
    floor = _VARIANCE_FLOOR * np.eye(3)
    source_root = _transform_eigenvalues(np.cov(stylized.T) + floor, np.sqrt)
    product = source_root @ (np.cov(target.T, aweights=weights) + floor) @ source_root
    inverse_root = np.linalg.inv(source_root)
    # The linear Monge-Kantorovich map (Pitié and Kokaram, 2007), which moves colours least.
    linear = inverse_root @ _transform_eigenvalues(product, np.sqrt) @ inverse_root
    for max_gain in _MAX_GAINS:
        matrix[:3, :3] = _transform_eigenvalues(linear, partial(np.clip, a_min=_MIN_GAIN, a_max=max_gain))
        matrix[:3, 3] = np.average(target, axis=0, weights=weights) - matrix[:3, :3] @ stylized.mean(0)
        graded = stylized @ matrix[:3, :3].T + matrix[:3, 3]
        if (np.abs(graded - 0.5) > 0.5 + _CLIPPING_TOLERANCE).any(1).mean() <= _MAX_CLIPPED_FRACTION:
            break
    return Grade(matrix, *_fit_knots(graded, target, weights), _END_SLOPE)


def _fit_knots(source: NDArray, target: NDArray, target_weights: NDArray) -> tuple[Matrix, Matrix]:
    """Returns the inputs and outputs of curves with limited slopes. `source` and `target` have a colour in each row."""
    inputs = np.percentile(source, _KNOT_PERCENTILES, axis=0)
    percentiles = np.percentile(target, _KNOT_PERCENTILES, axis=0, weights=target_weights, method="inverted_cdf")
    input_steps = np.maximum(np.diff(inputs, axis=0), _MIN_KNOT_SPACING)
    output_steps = input_steps * np.clip(np.diff(percentiles, axis=0) / input_steps, *_CURVE_SLOPE_RANGE)
    knots = []
    for steps, expected in ((input_steps, inputs), (output_steps, percentiles)):
        offsets = np.cumsum(np.insert(steps, 0, 0, axis=0), axis=0)
        knots.append(np.insert((offsets + (expected - offsets).mean(0)).T, 3, 0, axis=0))
    return knots[0], knots[1]


def _transform_eigenvalues(matrix: NDArray, function: Callable[[NDArray], NDArray]) -> NDArray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values.clip(0)) @ vectors.T


def _stylize_probe(net: Net, colour: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Runs `net` once on the CPU, without history. Returns RGB from 0 to 1, at the size of `colour`."""
    size = Size(*colour.shape[1::-1])
    input_format, output_format = net.get_tensor_formats(net.fixed_size or size)
    pixels = np.asarray(Image.fromarray(colour).resize(input_format.size), np.float32) / 255
    pixels = (pixels + np.random.RandomState(0).normal(0, DEFAULT_GRAIN, (*pixels.shape[:2], 1))).clip(0, 1)
    black, white = input_format.value_range
    tensor = np.zeros(input_format.layout.get_shape(input_format.size), np.float32)
    tensor[0, :3] = (black + (white - black) * (pixels[..., ::-1] if net.bgr else pixels)).transpose(2, 0, 1)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(net.model.SerializeToString(), options, ["CPUExecutionProvider"])
    (output,) = session.run(None, {session.get_inputs()[0].name: tensor})
    stylized = output_format.decode_image(output)[..., :: -1 if net.bgr else 1].clip(0, 1)
    rows, columns = (
        np.linspace(0, old - 1, new).astype(int) for old, new in zip(stylized.shape, size[::-1], strict=False)
    )
    return stylized[rows][:, columns]
