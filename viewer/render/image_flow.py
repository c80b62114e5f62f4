"""Estimates the optical flow of a flat video on the host, and adds grain that moves with it."""

import math
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Size

Pixels = NDArray[np.uint8]
FloatArray = NDArray[np.float32]

# The flow is estimated on a half-size copy of the frame, whose sides are within these limits.
_MIN_FLOW_SIDE_PX = 32
_MAX_FLOW_SIDE_PX = 480
# Confidence falls from 1 to 0 over these ranges of the warping error, in 8-bit levels, and of the relative stretch.
_ERROR_RANGE = (8.0, 24.0)
_STRETCH_RANGE = (0.02, 0.12)
_CUT_CONFIDENCE = 0.25  # a lower mean confidence indicates a cut
_ACCUMULATION_WEIGHT = 0.7  # of the warped earlier frames in `_FrameState.accumulated`, at full confidence
# Content that enters across a border has the net's border artefacts, so it is replaced faster there.
_BORDER_PX = 12
_BORDER_CONFIDENCE = 0.3
_GRAIN_REFRESH = 0.01  # the fraction of the variance replaced in each frame, which offsets the blur of resampling
_GRAIN_NORMALISATION_RADIUS_PX = 32
_UPSAMPLED_NOISE_DEVIATION = np.float32(0.88)


class ImageFlow(NamedTuple):
    """At a lower resolution than the frame."""

    offsets_uv: FloatArray  # (height, width, 2): right and down, to each point's position in the previous frame
    confidence: FloatArray  # (height, width), in 0..1


class _FrameState(NamedTuple):
    grey: NDArray  # at the flow's resolution
    accumulated: NDArray  # the frames, warped and blended like the history, which reveals the flow's accumulated error
    noise: NDArray  # with a standard deviation of 1


class FlowTracker:
    """Tracks consecutive frames of one size. `grain` is a standard deviation, as a fraction of the colour range."""

    def __init__(self, size: Size, grain: float, grain_cell_px: int) -> None:
        self.size = size
        scale = min(0.5, _MAX_FLOW_SIDE_PX / max(size))
        self._flow_size = Size(*(max(_MIN_FLOW_SIDE_PX, round(scale * side)) for side in size))
        self._grain = grain
        self._grain_cell_px = grain_cell_px
        self._estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._estimator.setFinestScale(0)
        self._random = np.random.default_rng(0)
        self._state: _FrameState | None = None

    def track_frame(self, pixels: Pixels) -> tuple[Pixels, ImageFlow | None]:
        """Returns RGB `pixels` with grain, and their flow, which is None for the first frame and after a cut."""
        grey = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), self._flow_size, interpolation=cv2.INTER_AREA)
        state = _FrameState(grey, pixels, self._generate_noise())
        flow = None
        if self._state:
            state, flow = self._continue_state(self._state, state)
        self._state = state
        grain_levels = np.rint(255 * self._grain * state.noise).astype(np.int16)
        grainy: NDArray = cv2.add(pixels, cv2.merge([grain_levels] * 3), dtype=cv2.CV_8U)
        return grainy, flow

    def _continue_state(self, previous: _FrameState, current: _FrameState) -> tuple[_FrameState, ImageFlow | None]:
        """Warps `previous` and blends it into `current`. At a cut, returns `current` unchanged and no flow."""
        pixels = current.accumulated
        offsets_uv, confidence = self._estimate_flow(current.grey, previous.grey)
        offsets_px = cv2.resize(cv2.transform(offsets_uv, np.diag(np.array(self.size, float))), self.size)
        warped, warped_noise = (
            cv2.remap(image, offsets_px, None, cv2.INTER_CUBIC | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]
            for image in (previous.accumulated, previous.noise)
        )
        error = cv2.resize(cv2.blur(cv2.absdiff(warped, pixels), (5, 5)), self._flow_size)
        confidence *= _compute_falloff(reduce(cv2.max, cv2.split(error)), _ERROR_RANGE)
        if confidence.mean() < _CUT_CONFIDENCE:
            return current, None
        noise = self._blend_noise(warped_noise, current.noise, confidence)
        for rows_first, side_px in ((confidence, self.size.height), (confidence.T, self.size.width)):
            row_count = math.ceil(_BORDER_PX * len(rows_first) / side_px)
            for border in (rows_first[:row_count], rows_first[-row_count:]):
                np.minimum(border, _BORDER_CONFIDENCE, out=border)
        weight = cv2.resize(_ACCUMULATION_WEIGHT * confidence, self.size)
        accumulated = cv2.blendLinear(warped, pixels, weight, 1 - weight)
        return _FrameState(current.grey, accumulated, noise), ImageFlow(offsets_uv, confidence)

    def _estimate_flow(self, grey: NDArray, previous_grey: NDArray) -> ImageFlow:
        """The confidence accounts only for the flow's stretch, and for offsets that leave the frame."""
        flow = self._estimator.calc(grey, previous_grey, None)  # type: ignore[call-overload]
        gradients = (cv2.split(cv2.Sobel(flow, -1, x_order, 1 - x_order, scale=1 / 8)) for x_order in (0, 1))
        stretch = reduce(cv2.add, (cv2.magnitude(*gradient) for gradient in gradients))
        confidence = _compute_falloff(stretch, _STRETCH_RANGE)
        width, height = self._flow_size
        x = flow[..., 0] + np.arange(width, dtype=np.float32)
        y = flow[..., 1] + np.arange(height, dtype=np.float32)[:, None]
        confidence[(x <= -0.5) | (x >= width - 0.5) | (y <= -0.5) | (y >= height - 0.5)] = 0
        offsets_uv: NDArray = cv2.transform(flow, np.diag([1 / width, 1 / height]))
        return ImageFlow(offsets_uv, confidence)

    def _blend_noise(self, warped_noise: NDArray, new_noise: NDArray, confidence: FloatArray) -> NDArray:
        """Keeps `warped_noise` where `confidence` is high, and restores a local standard deviation of 1."""
        retained_variance = confidence * (1 - _GRAIN_REFRESH)
        noise = warped_noise * cv2.resize(np.sqrt(retained_variance), self.size)
        noise += new_noise * cv2.resize(np.sqrt(1 - retained_variance), self.size)
        samples = cv2.resize(noise, self._flow_size, interpolation=cv2.INTER_NEAREST)
        radius = round(_GRAIN_NORMALISATION_RADIUS_PX * self._flow_size.width / self.size.width)
        variance = cv2.blur(samples * samples, (2 * radius + 1, 2 * radius + 1))
        noise *= cv2.resize(1 / np.sqrt(variance + 1e-3), self.size)
        return noise

    def _generate_noise(self) -> NDArray:
        shape = [side // self._grain_cell_px + 1 for side in self.size[::-1]]
        cells = self._random.standard_normal(shape, np.float32) / _UPSAMPLED_NOISE_DEVIATION
        return cv2.resize(cells, self.size, interpolation=cv2.INTER_CUBIC)


def _compute_falloff(values: NDArray, value_range: tuple[float, float]) -> FloatArray:
    """Returns 1 below `value_range` and 0 above it, with a linear ramp in between."""
    start, end = value_range
    return np.clip((end - values.astype(np.float32)) / (end - start), 0, 1)
