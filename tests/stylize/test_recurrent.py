"""Recurrent nets: their history input, the persistence of their strokes, and their sharpness."""

import json

import numpy as np
import pytest

from tests.tiny_nets import write_affine_net, write_recurrent_net, write_unstable_net
from tests.viewing import ROOM, run_capture, write_boxes
from viewer.benchmark import comfort
from viewer.benchmark.metrics import measure_edge_width_px
from viewer.cli import bench
from viewer.core.geometry import create_look_pose, decompose_pose


@pytest.fixture
def room_options(tmp_path):
    return [*write_boxes(tmp_path / "room.glb"), "--eye-size", "144x156", "--style-scale", "0.65", "--backend", "cpu"]


def run_benchmark(capsys, benchmark, *options):
    assert bench.main([benchmark, "--json", *map(str, options)]) == 0
    return json.loads(capsys.readouterr().out)[benchmark]


def test_only_a_recurrent_net_keeps_its_strokes_for_half_a_second(tmp_path, room_options, capsys, monkeypatch):
    monkeypatch.setattr(comfort, "SETTLING_FRAME_COUNT", 24)
    nets = [
        write_net(tmp_path / f"{write_net.__name__}.onnx") for write_net in (write_recurrent_net, write_unstable_net)
    ]
    room_options += ["--eye-size", "96x104", "--style-scale", "1"]  # the borders would fill a smaller net's view
    rows = run_benchmark(
        capsys, "comfort", *room_options, "--style", nets[0], "--style", nets[1], "--path", "slow", "--frames", 2
    )
    drift = {(row["style"], row["method"]): row["drift"] for row in rows}
    recurrent_ratio, feedforward_ratio = (
        drift[net.stem, "stabilised"] / drift[net.stem, "unstabilised"] for net in nets
    )
    assert recurrent_ratio < 0.7 * feedforward_ratio


def test_a_style_never_receives_the_history_of_another(tmp_path, room_options):
    recurrent = write_recurrent_net(tmp_path / "recurrent.onnx")
    blue = write_affine_net(tmp_path / "blue.onnx", (0, 0, 1))
    script = [{"time": index / 10, "right": {"trigger": index == 2}} for index in range(5)]
    capture = run_capture(tmp_path / "run", *room_options, "--style", blue, "--style", recurrent, script=script)
    assert capture.read_eyes(1)[..., 2].mean() > 100
    assert capture.read_eyes(4)[..., 2].max() <= 2


def test_a_shipped_style_does_not_degrade_and_converges(tmp_path, room_options, capsys):
    first, *later = run_benchmark(
        capsys, "wear", *room_options, "--style", "stained-glass", "--eye-size", "310x336", "--seconds", 12
    )
    for row in later[-2:]:
        assert row["stroke size px"] == pytest.approx(first["stroke size px"], rel=0.15)
        assert row["contrast"] == pytest.approx(first["contrast"], rel=0.2)
    script = [{"time": index / 10} for index in range(30)]
    stationary = run_capture(tmp_path / "stationary", *room_options, "--style", "stained-glass", script=script)
    assert np.array_equal(stationary.read_eyes(28), stationary.read_eyes(29))


def test_edge_sharpening_exceeds_the_net_resolution(tmp_path, room_options):
    options = [
        *room_options,
        "--style",
        "stained-glass",
        "--eye-size",
        "288x312",
        "--grain",
        "0.04",
        "--shape-cues",
        "1",
    ]
    sharpened, upsampled = (
        run_capture(tmp_path / stabilize, *options, "--stabilize", stabilize).read_eyes(0)[0]
        for stabilize in ("on", "off")
    )
    assert measure_edge_width_px(sharpened) < 0.8 * measure_edge_width_px(upsampled)


def test_shape_cues_outline_a_box_on_a_wall_of_the_same_colour_and_skip_the_sky(tmp_path):
    scene = write_boxes(tmp_path / "room.glb", {"wall": ROOM["wall"], "box": ((0, 1.5, -2), (1, 1, 0.1))})
    net = write_affine_net(tmp_path / "net.onnx", (1, 1, 1))
    options = [*scene, "--unlit", "--style", net, "--eye-size", "144x156"]
    options += ["--grain", 0, "--backend", "cpu"]
    script = [{"head": decompose_pose(create_look_pose((0, 1.6, 0)))}]
    with_cues = run_capture(tmp_path / "with_cues", *options, script=script)
    without_cues = run_capture(tmp_path / "without_cues", *options, "--shape-cues", 0, script=script).read_eyes(0)[0]
    ids = with_cues.read_arrays(0)["object_id"][0]
    rows, columns = np.nonzero(ids == with_cues.ids["box"])
    edge_region = int(rows.mean()), slice(columns.min() - 6, columns.min() + 6)
    assert np.ptp(without_cues[edge_region][:, 1]) <= 2
    assert np.ptp(with_cues.read_eyes(0)[0][edge_region][:, 1]) > 40
    assert not ids[:3, 60:80].any()
    assert np.abs(with_cues.read_eyes(0)[0] - without_cues)[:3, 60:80].max() <= 1
