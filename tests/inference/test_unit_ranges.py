"""A net for 0..1 that is declared as -1..1, or the reverse, is rejected with the correct ranges."""

import itertools
import re

import numpy as np
import pytest

from tests.tiny_nets import write_affine_net
from viewer.core.errors import UserError
from viewer.inference.model import load_net
from viewer.inference.style_files import read_style

UNSIGNED = (0, 1)
SIGNED = (-1, 1)


def load_affine_net(directory, gain, offset, input_range, output_range):
    path = write_affine_net(directory / "net.onnx", [gain] * 3, [offset] * 3)
    path.with_suffix(".toml").write_text(f"range = {list(input_range)}\noutput_range = {list(output_range)}")
    return load_net(read_style(path))


@pytest.mark.parametrize(
    ("gain", "offset", "declared", "expected"),
    [
        (0.5, 0.5, (UNSIGNED, UNSIGNED), (SIGNED, UNSIGNED)),
        (127.5, 127.5, (UNSIGNED, (0, 255)), (SIGNED, (0, 255))),
        (255, 0, (SIGNED, (0, 255)), (UNSIGNED, (0, 255))),
        (0.5, 0.5, (SIGNED, SIGNED), (SIGNED, UNSIGNED)),
        (2, -1, (UNSIGNED, UNSIGNED), (UNSIGNED, SIGNED)),
    ],
)
def test_a_wrong_unit_range_is_rejected_with_lines_that_are_accepted(tmp_path, gain, offset, declared, expected):
    with pytest.raises(UserError) as error:
        load_affine_net(tmp_path, gain, offset, *declared)
    lines = re.findall("`(.*?)`", str(error.value))
    assert lines == [f"range = {list(expected[0])}", f"output_range = {list(expected[1])}"]
    assert load_affine_net(tmp_path, gain, offset, *expected).style.input_range == expected[0]


@pytest.mark.parametrize(
    ("value_range", "levels"), list(itertools.product([UNSIGNED, SIGNED], [(0, 1), (0.3, 1), (0, 0.6), (0.2, 0.8)]))
)
def test_a_light_or_dark_style_with_the_correct_range_is_accepted(tmp_path, value_range, levels):
    """`levels` are the net's outputs for black and white, as fractions of its range."""
    black = np.interp(levels[0], UNSIGNED, value_range)
    gain = levels[1] - levels[0]
    net = load_affine_net(tmp_path, gain, black - gain * value_range[0], value_range, value_range)
    assert net.style.input_range == net.style.output_range == value_range
