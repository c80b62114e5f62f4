"""`stylevr-view` offscreen: its images and its messages."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from tests.tiny_nets import run_reference, write_affine_net, write_net, write_pixel_shuffle_net
from tests.viewing import ROOM, run_capture, run_viewer, write_boxes
from viewer.app.assets import AssetLoader
from viewer.cli.view import main
from viewer.core.geometry import Size
from viewer.display.desktop import DesktopSimulator
from viewer.display.optics import HEADSETS
from viewer.inference import session_cache
from viewer.inference.backends.cpu import CpuBackend
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY, list_shipped_names

ORIGINAL_METHOD = ("--stabilize", "off", "--grain", "0", "--style-scale", "1")
PRESS = {"right": {"trigger": 1}}
RELEASE = {"right": {"trigger": 0}}
FAIL_TO_OPEN_WINDOW = """
from unittest.mock import Mock
from viewer.app import run
run.run_in_window = Mock(side_effect=run.NoDisplayError("There is no screen."))
"""


@pytest.fixture
def box_scene_options(tmp_path):
    return [*write_boxes(tmp_path / "boxes.glb"), "--eye-size", "64x72", "--backend", "cpu"]


@pytest.fixture
def tint_directory(tmp_path):
    """A directory of styles, each of which zeroes one colour channel."""
    (tmp_path / "styles").mkdir()
    for name, gains in [("a", (0, 1, 1)), ("b", (1, 0, 1)), ("c", (1, 1, 0))]:
        write_affine_net(tmp_path / "styles" / f"{name}.onnx", gains)
    return tmp_path / "styles"


def find_missing_channel(eyes):
    """Returns the channel that is 0 in every pixel of both eyes, or None."""
    return next((channel for channel in range(3) if eyes[..., channel].max() == 0), None)


def assert_matches_raw_net_output(tmp_path, net, size):
    options = ("--style", net, "--eye-size", size, "--backend", "cpu", *ORIGINAL_METHOD)
    grip_script = [{}, {"right": {"grip": 1}}]
    capture = run_capture(
        tmp_path / "run", "--start-off", *options, script=[line | {"time": 0} for line in grip_script]
    )
    for plain, styled in zip(capture.read_eyes(0), capture.read_eyes(1), strict=True):
        assert np.abs(styled - plain).mean() > 10
        assert np.abs(styled - run_reference(net, plain)).mean() < 0.5


def test_the_original_method_equals_the_raw_net_output_in_each_eye(tmp_path):
    assert_matches_raw_net_output(tmp_path, SHIPPED_MODELS_DIRECTORY / "mosaic.onnx", "160x176")


def test_the_original_method_equals_the_raw_output_of_the_original_net(tmp_path, third_party_data):
    assert_matches_raw_net_output(tmp_path, third_party_data / "nets" / "cjmills_mosaic.onnx", "164x172")


@pytest.mark.parametrize("size", ["8x9", "61x47", "203x90"])
def test_any_eye_size_is_stylized_to_its_edges(tmp_path, box_scene_options, size):
    options = (*box_scene_options, "--eye-size", size)
    tint = write_affine_net(tmp_path / "tint.onnx", (1, 0, 0.5))
    script = [{}, {"actions": ["toggle"]}]
    capture = run_capture(tmp_path / "tint", *options, *ORIGINAL_METHOD, "--start-off", "--style", tint, script=script)
    plain = capture.read_eyes(0)
    assert np.abs(capture.read_eyes(1) - plain * (1, 0, 0.5)).max() <= 1
    strided = run_capture(tmp_path / "strided", *options, "--style", write_pixel_shuffle_net(tmp_path / "strided.onnx"))
    assert strided.read_eyes(0).shape == plain.shape


@pytest.mark.parametrize("cadence", [1, 4])
def test_a_press_changes_both_eyes_in_its_own_frame(tmp_path, box_scene_options, tint_directory, cadence):
    script = [{}, {}, PRESS, RELEASE, {"right": {"grip": 1}}, PRESS, {"right": {"grip": 0}}, {"right": {"grip": 1}}]
    capture = run_capture(
        tmp_path / "run", *box_scene_options, "--style", tint_directory, "--cadence", cadence, script=script
    )
    assert [find_missing_channel(capture.read_eyes(frame_index)) for frame_index in range(8)] == [
        0,
        0,
        1,
        1,
        None,
        None,
        None,
        2,
    ]
    assert "".join(state["style"] for state in capture.states) == "aabbbccc"


def test_half_strength_lies_between_the_unstyled_and_the_stylized_image(tmp_path, box_scene_options, tint_directory):
    capture = run_capture(
        tmp_path / "run", *box_scene_options, "--style", tint_directory, script=[{"wheel": -1}, {"wheel": 0.5}]
    )
    assert np.abs(capture.read_eyes(1)[..., 0] - capture.read_eyes(0)[..., 0] / 2).max() <= 1


def test_grain_stays_on_the_wall_as_the_head_moves(tmp_path, box_scene_options):
    identity = write_affine_net(tmp_path / "same.onnx", (1, 1, 1))
    # At the wall's 2.95 m, this sideways step shifts the image by exactly four pixels.
    step_m = 4 * 2.95 * (1.376 + 0.839) / 200
    script = [{"head": [x, 1.6, 0, 0, 0, 0, 1]} for x in (0, step_m)]
    options = (*box_scene_options, "--eye-size", "200x216", "--style", identity, "--stabilize", "off")
    grainy, plain = (
        run_capture(tmp_path / f"run{grain}", *options, "--grain", grain / 100, script=script) for grain in (4, 0)
    )
    before, after = (
        (grainy.read_eyes(frame_index) - plain.read_eyes(frame_index))[0, 60:120, :, 1] for frame_index in (0, 1)
    )
    assert 8 < before[:, 64:114].std() < 13
    assert np.corrcoef(before[:, 64:114].ravel(), after[:, 60:110].ravel())[0, 1] > 0.95


def test_nan_from_a_net_never_reaches_the_eyes(tmp_path, box_scene_options):
    # The net darkens an image, but outputs NaN for a uniform one, such as a view of only the floor.
    nodes = [
        helper.make_node("ReduceMax", ["in"], ["high"], axes=[2, 3]),
        helper.make_node("ReduceMin", ["in"], ["low"], axes=[2, 3]),
        helper.make_node("Sub", ["high", "low"], ["span"]),
        helper.make_node("Sub", ["span", "slack"], ["excess"]),
        helper.make_node("Relu", ["excess"], ["varied"]),
        helper.make_node("Div", ["varied", "varied"], ["one"]),
        helper.make_node("Mul", ["in", "one"], ["same"]),
        helper.make_node("Mul", ["same", "dim"], ["out"]),
    ]
    net = write_net(tmp_path / "fragile.onnx", nodes, {"dim": np.float32(0.5), "slack": np.float32(10)})
    # The head descends to the floor and rests; then it teleports, which leaves no valid history.
    positions = [(-1, height, 1) for height in np.linspace(4, 0.3, 7)] + [(-1, 0.3, 1)] * 2 + [(-2, 0.3, 2)]
    script = [
        {"time": index / 10, "head": [*position, -0.7071, 0, 0, 0.7071]} for index, position in enumerate(positions)
    ]
    options = (*box_scene_options, "--style", net, "--grain", "0", "--shape-cues", "0")
    plain = run_capture(tmp_path / "plain", *options, "--start-off", script=script)
    assert all(np.isnan(run_reference(net, plain.read_eyes(frame_index)[0])).all() for frame_index in (8, 9))
    for stabilize in ("on", "off"):
        styled = run_capture(tmp_path / stabilize, *options, "--stabilize", stabilize, script=script)
        assert np.abs(styled.read_eyes(8) - plain.read_eyes(8) / 2).max() <= 2
        assert np.abs(styled.read_eyes(9) - plain.read_eyes(9)).max() <= 2


def test_one_invalid_file_in_a_directory_does_not_stop_the_others(tmp_path, box_scene_options, tint_directory, capsys):
    (tint_directory / "b.onnx").write_bytes(b"not a net")
    capture = run_capture(
        tmp_path / "run", *box_scene_options, "--style", tint_directory, script=[{}, PRESS, {"left": {"trigger": 1}}]
    )
    assert [find_missing_channel(capture.read_eyes(frame_index)) for frame_index in range(3)] == [0, 2, 0]
    assert "b.onnx" in capsys.readouterr().err


@pytest.mark.windows_relevant
def test_reloading_loads_valid_files_and_keeps_the_last_version_of_invalid_ones(
    tmp_path, box_scene_options, tint_directory, monkeypatch, capsys
):
    def write_valid_files():
        write_affine_net(tint_directory / "b.onnx", (1, 1, 0))
        write_boxes(tmp_path / "boxes.glb", {"floor": ROOM["floor"]})

    def corrupt_files():
        for path in (tint_directory / "b.onnx", tmp_path / "boxes.glb"):
            path.write_bytes(b"partly written")

    def replace_styles_with_a_corrupt_one():
        shutil.rmtree(tint_directory)
        tint_directory.mkdir()
        (tint_directory / "new.onnx").write_bytes(b"partly written")

    edits = [write_valid_files, corrupt_files, replace_styles_with_a_corrupt_one]
    reload_assets = AssetLoader.reload_assets

    def edit_and_reload(*arguments):
        edits.pop(0)()
        return reload_assets(*arguments)

    monkeypatch.setattr(AssetLoader, "reload_assets", edit_and_reload)
    script = [{"left": {"stick": [0, 1]}}, PRESS | {"left": {"stick": [0, 0]}}, *[{"reload": True}] * 3]
    capture = run_capture(tmp_path / "run", *box_scene_options, "--style", tint_directory, script=script)
    assert [find_missing_channel(capture.read_eyes(frame_index)) for frame_index in range(5)] == [0, 1, 2, 2, 2]
    assert [len(np.unique(capture.read_arrays(frame_index)["object_id"])) > 2 for frame_index in range(4)] == [
        True,
        True,
        False,
        False,
    ]
    assert np.array_equal(capture.read_arrays(1)["view"], capture.read_arrays(3)["view"])
    stderr = capsys.readouterr().err
    assert all(f"Keeping the previous {subject}" in stderr for subject in ("scene", "version of b", "styles"))


@pytest.mark.parametrize(
    ("options", "expected_status", "expected_message"), [((), 0, "45x51"), (("--style-scale", "1"), 1, "--style-scale")]
)
def test_running_out_of_memory_lowers_the_resolution_unless_it_is_explicit(
    box_scene_options, tint_directory, monkeypatch, capsys, options, expected_status, expected_message
):
    attempts = []

    class OutOfMemoryBackend(CpuBackend):
        def open_session(self, model, variant):
            attempts.append(model)
            if len(attempts) == 2:  # the first is the backend's self-test
                raise RuntimeError("Failed to allocate memory for requested buffer of size 99")
            return super().open_session(model, variant)

    monkeypatch.setitem(session_cache.BACKENDS, "cpu", OutOfMemoryBackend)
    assert run_viewer(*box_scene_options, "--style", tint_directory / "a.onnx", *options) == expected_status
    assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--style", "mosiac"), "mosaic"),
        (("--scene", "tset_room"), "test_room"),
        (("--style", "corrupt.onnx"), "export it again"),
        (("--style", "weights.pth"), "ONNX"),
    ],
)
@pytest.mark.windows_relevant
def test_a_user_error_prints_two_lines_with_the_fix(tmp_path, monkeypatch, capsys, options, expected_message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corrupt.onnx").write_bytes((SHIPPED_MODELS_DIRECTORY / "mosaic.onnx").read_bytes()[:5000])
    (tmp_path / "weights.pth").write_bytes(b"\x80\x02")
    assert run_viewer("--eye-size", "32x32", "--backend", "cpu", *options) == 1
    lines = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("Drawing on")]
    assert len(lines) <= 2
    assert expected_message in lines[-1]
    assert "stylevr-view.log" in lines[-1]


@pytest.mark.windows_relevant
def test_without_cuda_auto_reports_the_fallback_and_an_explicit_backend_fails(
    box_scene_options, tint_directory, monkeypatch, capsys
):
    from cuda.bindings import driver

    monkeypatch.setattr(driver, "cuInit", lambda _: (driver.CUresult.CUDA_ERROR_NO_DEVICE,))
    assert run_viewer(*box_scene_options, "--style", tint_directory, "--backend", "cuda") == 1
    assert "no NVIDIA GPU" in capsys.readouterr().err
    assert run_viewer(*box_scene_options, "--style", tint_directory, "--backend", "auto") == 0
    stderr = capsys.readouterr().err
    assert "Not using cuda" in stderr
    assert "net resolution 64x72" in stderr


def test_the_styles_are_listed_one_per_line(capsys):
    assert main(["--list-styles"]) == 0
    assert capsys.readouterr().out.split() == list_shipped_names()
    assert len(list_shipped_names()) == 6


def test_the_listed_styles_are_the_requested_ones(tint_directory, capsys):
    assert main(["--list-styles", "--style", "ink", "--style", str(tint_directory)]) == 0
    assert capsys.readouterr().out.split() == ["ink", "a", "b", "c"]


@pytest.mark.parametrize("size", ["160x90", "90x160"])
def test_a_square_looks_square_at_any_eye_size(tmp_path, tint_directory, size):
    scene = write_boxes(tmp_path / "square.glb", {"floor": ROOM["floor"], "square": ((0, 1.6, -1), (1, 1, 0.001))})
    capture = run_capture(tmp_path / "run", *scene, "--backend", "cpu", "--style", tint_directory, "--eye-size", size)
    for ids in capture.read_arrays(0)["object_id"]:
        height, width = np.ptp(np.nonzero(ids == capture.ids["square"]), axis=1)
        assert 30 < height == pytest.approx(width, abs=1)


@pytest.mark.parametrize("headset", HEADSETS)
def test_a_size_of_the_headsets_aspect_ratio_keeps_its_fov_and_the_desktop_keeps_pixels_square(headset):
    optics = HEADSETS[headset]
    assert all(optics.resize_eyes(optics.eye_size.scale_by(scale / 100)) == optics for scale in range(1, 200))
    screen = SimpleNamespace(refresh_hz=60, input_collector=SimpleNamespace(yaw_deg=0, pitch_deg=0))
    for eye in DesktopSimulator(screen, optics, Size(1280, 720)).wait_for_frame().eyes:
        assert eye.fov.compute_projection()[0, 0] * 1280 == pytest.approx(eye.fov.compute_projection()[1, 1] * 720)


def test_offscreen_without_an_output_warns(box_scene_options, tint_directory, capsys):
    assert run_viewer(*box_scene_options, "--style", tint_directory) == 0
    assert "nothing was saved" in capsys.readouterr().err


def test_every_conflicting_output_is_reported_before_the_scene_is_read(tmp_path, capsys):
    for name in ("a.mp4", "a.jsonl", "00000.npz"):
        (tmp_path / name).touch()
    outputs = ("--record", tmp_path / "a.mp4", "--save-script", tmp_path / "a.jsonl", "--capture", tmp_path)
    assert run_viewer("--scene", "missing", *outputs) == 1
    stderr = capsys.readouterr().err
    assert all(
        message in stderr for message in ("a.mp4 already exists", "a.jsonl already exists", "contains a capture")
    )


@pytest.mark.windows_relevant
def test_with_no_screen_a_preview_is_written_and_torch_is_never_imported(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    (tmp_path / "stylevr-preview.png").write_text("kept")
    code = "import sys; from viewer.cli.view import main; sys.exit(main() or 'torch' in sys.modules)"
    if sys.platform == "win32":  # Windows always has a screen
        code = FAIL_TO_OPEN_WINDOW + code
    command = [sys.executable, "-c", code, "--eye-size", "64x72"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert Image.open(result.stdout.strip()).size == (128, 72)
    assert (tmp_path / "stylevr-preview.png").read_text() == "kept"
