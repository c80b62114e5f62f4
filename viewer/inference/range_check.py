"""Checks a style's declared value ranges against its net's output for the test pattern."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.inference.style_files import Style
from viewer.inference.tensor_layout import Range

_COMMON_INPUT_RANGES: tuple[Range, ...] = ((0, 1), (-1, 1), (0, 255))
# These overlap, so a net that is given the wrong one still returns a plausible image.
_UNIT_RANGES: tuple[Range, ...] = ((0, 1), (-1, 1))


class _OutputStats(NamedTuple):
    """Statistics of a net's output as it would be displayed. The floats are in 0..1."""

    is_out_of_range: bool  # far outside the output range, or compressed into one end of it
    clipped_fraction: float
    contrast: float
    correlation: float  # absolute correlation of its brightness with the pattern's
    distance: float  # mean absolute difference from the pattern

    @property
    def is_plausible(self) -> bool:
        return not self.is_out_of_range and self.clipped_fraction < 0.5 and self.contrast > 0.08


def check_ranges(style: Style, pattern: NDArray, output: NDArray, run_net: Callable[[Range], NDArray]) -> None:
    """Raises UserError, with the TOML lines that fix it, if a range of `style` is wrong.

    `pattern` is in 0..1, and `output` is the net's result for it. `run_net` returns the result for another input range.
    """
    if not np.isfinite(output).all():
        raise UserError(f"{style.path} gives NaN or infinite values.\nIts training probably diverged: train it again.")
    current = _compute_stats(pattern, output, style.output_range)
    location = (
        f"at the top of {style.path.with_suffix('.toml')}{', in place of the old' if style.has_explicit_range else ''}."
    )
    if ranges := _find_better_unit_ranges(style, pattern, output, run_net):
        raise _build_range_error(style, *ranges, location)
    if current.is_out_of_range or current.clipped_fraction > 0.9 or current.correlation < 0.15:
        stats_by_range = {
            value_range: _compute_stats(pattern, run_net(value_range), style.output_range)
            for value_range in _COMMON_INPUT_RANGES
        }
        if better_ranges := [
            value_range
            for value_range, stats in stats_by_range.items()
            if _is_input_range_fix(style, current, value_range, stats)
        ]:
            input_range = min(better_ranges, key=lambda value_range: stats_by_range[value_range].distance)
            raise _build_range_error(style, input_range, style.output_range, location)
    if not current.is_out_of_range:
        return
    low, high = np.percentile(output, [10, 90])
    black, white = style.output_range
    cause = f"{style.path} gives values from {low:.3g} to {high:.3g}, not {black:g} to {white:g}."
    if low < -1.3 and high < 10:
        raise UserError(f"{cause}\nThey look normalised for ImageNet: export it with that undone, in and out.")
    if high > 1000:  # the input range was too large as well
        likely_range = (0, 1)
    elif high > 4:
        likely_range = (-128, 127) if low < -30 else (0, 255)
    else:
        likely_range = (-1, 1) if low < -0.1 else (0, 1)
    key = "range" if style.input_range == style.output_range else "output_range"
    raise UserError(f"{cause}\nPut the line `{key} = {list(likely_range)}` {location}")


def _build_range_error(style: Style, input_range: Range, output_range: Range, location: str) -> UserError:
    is_input_wrong = input_range != style.input_range
    verb = "take" if is_input_wrong else "give"
    actual, declared = (input_range, style.input_range) if is_input_wrong else (output_range, style.output_range)
    return UserError(
        f"{style.path} seems to {verb} values from {actual[0]:g} to {actual[1]:g}, not {declared[0]:g} to "
        f"{declared[1]:g}.\nPut the lines `range = [{input_range[0]:g}, {input_range[1]:g}]` and "
        f"`output_range = [{output_range[0]:g}, {output_range[1]:g}]` {location}"
    )


def _find_better_unit_ranges(
    style: Style, pattern: NDArray, output: NDArray, run_net: Callable[[Range], NDArray]
) -> tuple[Range, Range] | None:
    """Detects 0..1 declared in place of -1..1, or the reverse. Returns the (input, output) ranges that fit better."""
    if style.input_range not in _UNIT_RANGES:
        return None
    output_range = _infer_output_range(pattern, output, style.output_range)
    baseline = _compute_stats(pattern, output, output_range)
    other_input_range = next(unit_range for unit_range in _UNIT_RANGES if unit_range != style.input_range)
    other_output = run_net(other_input_range)
    other_output_range = _infer_output_range(pattern, other_output, style.output_range)
    other = _compute_stats(pattern, other_output, other_output_range)
    if output_range != style.output_range and other_output_range == style.output_range:
        is_input_wrong = other.is_plausible and other.distance < baseline.distance  # either change explains the output
    else:
        is_input_wrong = _is_clearly_better(other, baseline)
    if is_input_wrong:
        return other_input_range, other_output_range
    return None if output_range == style.output_range else (style.input_range, output_range)


def _infer_output_range(pattern: NDArray, output: NDArray, declared: Range) -> Range:
    """Returns the other unit range if the sign of `output` contradicts `declared`, and `declared` otherwise."""
    lowest, low = np.percentile(output, [2, 10])
    if declared == (0, 1) and low < -0.25 and _compute_stats(pattern, output, (-1, 1)).is_plausible:
        return -1, 1
    if declared == (-1, 1) and lowest > -0.15:
        unsigned = _compute_stats(pattern, output, (0, 1))
        if unsigned.is_plausible and unsigned.distance < _compute_stats(pattern, output, declared).distance:
            return 0, 1
    return declared


def _is_clearly_better(candidate: _OutputStats, baseline: _OutputStats) -> bool:
    """A style may be light or dark by design, so a slightly smaller distance needs a second piece of evidence."""
    if (
        not candidate.is_plausible
        or candidate.correlation < 0.7
        or candidate.distance > 0.9 * baseline.distance - 0.005
    ):
        return False
    return (
        candidate.clipped_fraction < baseline.clipped_fraction - 0.15
        or candidate.correlation > baseline.correlation + 0.04
        or candidate.distance < 0.35 * baseline.distance
    )


def _is_input_range_fix(style: Style, current: _OutputStats, value_range: Range, candidate: _OutputStats) -> bool:
    """Whether the net was trained for the input `value_range`, in which its output has the statistics `candidate`."""
    if not candidate.is_plausible or current.is_out_of_range:
        return candidate.is_plausible
    if value_range[1] - value_range[0] > style.input_range[1] - style.input_range[0]:  # every input was nearly black
        return current.correlation < 0.15 and candidate.correlation > 0.5
    # A net may output pure black and white by design, so overriding an explicit range needs stronger evidence.
    return current.clipped_fraction > 0.9 and (
        not style.has_explicit_range or candidate.correlation > current.correlation + 0.3
    )


def _compute_stats(pattern: NDArray, output: NDArray, value_range: Range) -> _OutputStats:
    black, white = value_range
    span = white - black
    values = np.nan_to_num(output, nan=black, posinf=white, neginf=black)
    low, lower_tercile, high = np.percentile(values, [10, 33, 90])
    is_out_of_range = max(abs(low), abs(high)) < span / 30 or max(high - white, black - low) > 4 * span
    displayed = ((values.astype(float) - black) / span).clip(0, 1)
    input_luma, output_luma = (image.mean(1) - image.mean() for image in (pattern, displayed))
    return _OutputStats(
        is_out_of_range=is_out_of_range or lower_tercile < black - span / 10,
        clipped_fraction=(np.abs(displayed - 0.5) > 0.49).mean(),
        contrast=displayed.std((2, 3)).mean(),
        correlation=abs((input_luma * output_luma).mean()) / (input_luma.std() * output_luma.std() + 1e-6),
        distance=np.abs(displayed - pattern).mean(),
    )
