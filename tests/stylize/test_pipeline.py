"""The style pipeline in whole frames: their pixels, and the feedback from the timers to the next frame's work."""

import itertools
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.ndimage import binary_erosion

from tests.inference.cuda.fake_cuda import FakeCuda
from tests.tiny_nets import write_affine_net, write_unstable_net
from tests.viewing import write_boxes
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.paths import HEAD_PATHS
from viewer.core.frame import HEADSET, OFFSCREEN, DisplayCapabilities, Frame, Hand, KeyboardMouseInput
from viewer.core.geometry import Size, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.inference import session_cache
from viewer.inference.backends.cpu import CpuBackend
from viewer.inference.backends.cuda import CudaBackend
from viewer.scene.data import LEFT_HAND
from viewer.stylize import governor, panorama, stylizer
from viewer.stylize.governor import QualityLevel

OPTICS = HEADSETS["quest3"]
SIZE = Size(64, 70)
HEAD_MOUNTED = HEADSET._replace(help_page=None)
DESKTOP = DisplayCapabilities(is_realtime=True)
FORWARD_POSE = create_look_pose((0, 1.6, 0))
NO_RED = 0
NO_BLUE = 2


class FakeTimer(ResourceScope):
    """Reports `net_ms` for the net stage, and 0.5 ms for every other stage."""

    net_ms = 1.0

    def begin_frame(self):
        self.stages = {}

    def end_stage(self, stage):
        self.stages[stage] = self.net_ms if stage == "net" else 0.5

    def poll_stage_times(self):
        return [self.stages]


class FakeWebGpuBackend(CpuBackend):
    """Asynchronous GPU inference that GL's timers do not measure."""

    name = "fake WebGPU"
    uses_gpu = True


class FakeCudaBackend(CpuBackend):
    """GPU inference that completes within the frame."""

    name = "fake CUDA"
    uses_gpu = True
    is_synchronous = True


class ViewerHarness:
    def __init__(self, viewer, capabilities, frame_interval_s):
        self.viewer = viewer
        self.pipeline = viewer.pipeline
        self.timer = viewer.timer
        self.capabilities = capabilities
        self.frame_interval_s = frame_interval_s
        self.time_s = 0.0
        self.pipeline.compositor.history_uniforms.is_counting = True

    def draw_frame(self, head=FORWARD_POSE, **frame_fields):
        """Draws the next frame and returns both eye images."""
        frame = Frame(self.time_s, head, OPTICS.compute_eyes(head), SIZE, capabilities=self.capabilities, refresh_hz=90)
        self.viewer.draw_frame(replace(frame, **frame_fields), OffscreenDisplay(OPTICS, SIZE, ()))
        self.time_s += self.frame_interval_s
        return np.array([image.read_colour() for image in self.viewer.images], int)

    def draw_until(self, condition, get_head=lambda _: FORWARD_POSE, **frame_fields):
        """Yields each frame's eye images. Workers run in real time, so the timeout is in real time too."""
        deadline_s = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline_s
            yield self.draw_frame(get_head(self.time_s), **frame_fields)

    def warm_up(self):
        for _ in self.draw_until(lambda: self.pipeline.has_history and self.pipeline.session_cache.is_warmed_up):
            pass

    def wait_for_net_width(self, width, **frame_fields):
        def get_widths():
            return {buffer.result.targets.size.width for buffer in self.pipeline.history_buffers}

        for eyes in self.draw_until(lambda: get_widths() == {width}, HEAD_PATHS["look-about"], **frame_fields):
            assert find_missing_channel(eyes) == NO_BLUE


def get_displayed_style_names(pipeline):
    sessions = [buffer.result.cache_key[0]() for buffer in pipeline.history_buffers]
    return {session.net.style.name for session in sessions if session}


def find_missing_channel(eyes):
    return next((channel for channel in range(3) if eyes[..., channel].max() == 0), None)


@pytest.fixture
def open_viewer(gl, tmp_path, monkeypatch):
    write_boxes(tmp_path / "room.glb")
    tint_paths = [
        write_affine_net(tmp_path / f"{name}.onnx", gains) for name, gains in (("a", (1, 1, 0)), ("b", (0, 1, 1)))
    ]
    monkeypatch.setitem(session_cache.BACKENDS, "webgpu", FakeWebGpuBackend)
    monkeypatch.setitem(session_cache.BACKENDS, "cuda", FakeCudaBackend)

    @contextmanager
    def open_harness(backend="cpu", capabilities=OFFSCREEN, frame_interval_s=1 / 90, styles=tint_paths, **options):
        settings = Settings(str(tmp_path / "room.glb"), styles=list(map(str, styles)), backend=backend, **options)
        with Viewer(settings, load_assets(settings), FakeTimer()) as viewer:
            harness = ViewerHarness(viewer, capabilities, frame_interval_s)
            if not settings.start_disabled:
                harness.warm_up()
            yield harness

    return open_harness


def test_a_slow_net_lowers_the_resolution_without_an_unstyled_frame(open_viewer, monkeypatch):
    monkeypatch.setattr(governor, "INITIAL_BACKOFF_S", 0.5)
    FakeCuda(monkeypatch)
    monkeypatch.setitem(session_cache.BACKENDS, "cuda", CudaBackend)
    with open_viewer("cuda", DESKTOP, frame_interval_s=0.1) as harness:
        harness.wait_for_net_width(64)
        harness.timer.net_ms = 12.0
        harness.wait_for_net_width(45)
        harness.timer.net_ms = 0.5
        harness.wait_for_net_width(64)


def test_a_slow_webgpu_net_lowers_the_resolution_although_gl_timers_show_headroom(open_viewer, monkeypatch):
    with open_viewer("webgpu", DESKTOP, frame_interval_s=0.1) as harness:
        monkeypatch.setattr(stylizer, "time", SimpleNamespace(perf_counter=itertools.count(0, 0.012).__next__))
        harness.wait_for_net_width(45)


@pytest.mark.parametrize("backend", ["cuda", "webgpu"])
@pytest.mark.parametrize("symptom", ["a doubled period", "skipped frames"])
def test_late_frames_lower_the_resolution_although_timers_show_headroom(open_viewer, monkeypatch, backend, symptom):
    monkeypatch.setattr(governor, "WINDOW_S", 0.25)
    monkeypatch.setattr(stylizer, "time", SimpleNamespace(perf_counter=itertools.count(0, 0.001).__next__))
    with open_viewer(backend, HEAD_MOUNTED) as harness:
        for _ in range(30):  # more than one governor window
            harness.draw_frame(HEAD_PATHS["look-about"](harness.time_s))
        assert harness.pipeline.level == QualityLevel()
        if symptom == "a doubled period":
            period_s = 1 / 45
        else:
            period_s = 1 / 90
            harness.frame_interval_s = 1 / 45
        harness.wait_for_net_width(45, period_s=period_s)


@pytest.mark.parametrize(
    ("backend", "capabilities"),
    [("cpu", OFFSCREEN), ("cpu", HEAD_MOUNTED), ("webgpu", HEAD_MOUNTED), ("cuda", HEAD_MOUNTED)],
)
def test_no_style_switch_snap_turn_or_teleport_shows_an_unstyled_pixel(open_viewer, backend, capabilities):
    distant_pose = create_look_pose((2, 1.6, -2), 170, -20)
    events = [
        (FORWARD_POSE, "next"),
        (FORWARD_POSE, "left"),
        (distant_pose, None),
        (distant_pose, "previous"),
        (FORWARD_POSE, "stabiliser"),
        (distant_pose, "right"),
    ]
    with open_viewer(backend, capabilities, style_scale=0.5) as harness:
        pipeline = harness.pipeline
        expected = NO_BLUE
        for head, action in events:
            old_buffers = list(pipeline.history_buffers)
            previous = expected
            expected = {"next": NO_RED, "previous": NO_BLUE}.get(action, expected)
            frames = [harness.draw_frame(head, keyboard_mouse=KeyboardMouseInput(actions=(action,) if action else ()))]
            frames += harness.draw_until(
                lambda old_buffers=old_buffers: not set(old_buffers) & set(pipeline.history_buffers),
                lambda _, head=head: head,
            )
            assert {find_missing_channel(eyes) for eyes in frames} <= {previous, expected}
            assert find_missing_channel(frames[-1]) == expected
            assert all(eyes[..., 1].min() > 0 for eyes in frames)  # nothing in the scene is black
            assert pipeline.compositor.history_uniforms.take_counts()[1] == 0
            if not capabilities.is_realtime:
                assert len(frames) == 1


def test_a_snap_turn_is_painted_in_its_second_frame_and_no_frame_completes_two_jobs(open_viewer):
    with open_viewer("cuda", HEAD_MOUNTED, styles=["mosaic"], style_scale=0.5) as harness:
        pipeline = harness.pipeline
        filled_fractions = []
        new_buffer_counts = []
        for index in range(5):
            old_buffers = set(pipeline.history_buffers)
            pipeline.compositor.history_uniforms.take_counts()
            eyes = harness.draw_frame(keyboard_mouse=KeyboardMouseInput(actions=() if index else ("right",)))
            filled_fractions.append(pipeline.compositor.history_uniforms.take_counts()[0] / eyes[..., 0].size)
            new_buffer_counts.append(len(set(pipeline.history_buffers) - old_buffers))
    assert new_buffer_counts == [0, 1, 0, 0, 1]
    assert filled_fractions[0] > 0.1 and max(filled_fractions[1:]) < 0.03


def test_a_jump_in_every_frame_does_not_stop_the_updates(open_viewer):
    with open_viewer("cuda", DESKTOP) as harness:
        old_buffers = set(harness.pipeline.history_buffers)
        for index in range(1, 4):
            harness.draw_frame(create_look_pose((0, 1.6, 0), 10 * index))
        assert set(harness.pipeline.history_buffers) - old_buffers


def test_two_offscreen_runs_are_identical(open_viewer, tmp_path):
    styles = [write_unstable_net(tmp_path / "unstable.onnx"), tmp_path / "a.onnx"]
    presses = {12: ("left",), 20: ("next",), 22: ("previous",)}
    runs = []
    for _ in range(2):
        with open_viewer(styles=styles) as harness:
            runs.append(
                [
                    harness.draw_frame(
                        HEAD_PATHS["walking"](n / 90), keyboard_mouse=KeyboardMouseInput(presses.get(n, ()))
                    )
                    for n in range(36)
                ]
            )
    assert np.array_equal(*runs)


def test_a_shipped_net_runs_one_job_step_per_frame(open_viewer):
    with open_viewer(styles=["mosaic"]) as harness:
        frame_stages = []
        for _ in range(48):
            harness.draw_frame(HEAD_PATHS["slow"](harness.time_s))
            frame_stages.append(
                " ".join(stage for stage in ("canvas", "net", "merge") if stage in harness.timer.stages)
            )
    start = frame_stages.index("canvas", 16)
    assert frame_stages[start : start + 24] == ["canvas", "net", "net", "net merge"] * 6


@pytest.mark.parametrize("cadence", [1, 2, 6])
def test_a_cadence_fixes_the_inference_rate_even_for_a_static_view(open_viewer, monkeypatch, cadence):
    runs = []
    unscale = stylizer.Stylizer.run_unscale_pass
    with open_viewer(cadence=cadence) as harness:
        for _ in range(12):
            harness.draw_frame()
        monkeypatch.setattr(
            stylizer.Stylizer, "run_unscale_pass", lambda *arguments: runs.append(1) or unscale(*arguments)
        )
        for _ in range(12):
            harness.draw_frame()
    assert len(runs) == 2 * 12 // cadence


def test_a_static_view_runs_no_inference(open_viewer):
    with open_viewer() as harness:
        for _ in range(60):
            harness.draw_frame()
            assert set(harness.timer.stages).isdisjoint({"canvas", "net", "merge"})


def test_a_hand_is_visible_and_changes_only_the_pixels_that_it_covers(open_viewer, tmp_path):
    styles = [write_unstable_net(tmp_path / "unstable.onnx")]
    heads = [HEAD_PATHS["slow"](frame / 90) for frame in range(30)]
    with open_viewer(styles=styles, style_scale=1) as harness:
        without_hand = [harness.draw_frame(head) for head in heads]
    with open_viewer(styles=styles, style_scale=1) as harness:
        for frame, head in enumerate(heads):
            pose = head @ create_look_pose((0.02 * frame - 0.2, 0, -0.25)) if frame < 20 else None
            # The left hand has no palm display.
            change = np.abs(harness.draw_frame(head, hands=(Hand(pose), Hand())) - without_hand[frame]).max(-1)
            hand = np.array([image.read_depth_and_object_ids()[1] == LEFT_HAND for image in harness.viewer.images])
            outside_hand = binary_erosion(~hand, np.ones((1, 5, 5)), border_value=1)
            assert change[outside_hand].max() <= 1
            assert frame >= 20 or (hand.mean() > 0.02 and np.median(change[hand]) > 60)


@pytest.mark.parametrize(
    "options",
    [
        {"start_disabled": True},
        {"style_scale": 1},
        {"style_scale": 0.5},
        {"target": "marked", "mark_patterns": ["wall"]},
    ],
)
def test_pixels_under_the_visibility_mask_are_black_and_the_others_are_unchanged(open_viewer, options):
    left_eye, right_eye = OPTICS.compute_eyes(FORWARD_POSE)
    left, nasal, bottom, _ = left_eye.fov
    _, right, _, top = right_eye.fov
    visibility_mask = (
        np.float32([(left, bottom), (left + 1, bottom), (left, bottom + 1)]),
        np.float32([(right, top), (right - 1, top), (right, top - 1)]),
    )
    x, y = np.meshgrid(np.arange(0.5, SIZE.width), np.arange(0.5, SIZE.height)[::-1])
    from_corner = x * (nasal - left) / SIZE.width + y * (top - bottom) / SIZE.height
    from_corner = np.array([from_corner, from_corner[::-1, ::-1]])
    with open_viewer(**options) as harness:
        unmasked = harness.draw_frame()
        masked = harness.draw_frame(visibility_mask=visibility_mask)
        assert np.array_equal(harness.draw_frame(), unmasked)
    assert unmasked[..., 1].min() > 0
    assert not masked[from_corner < 1].any()
    # At a low net resolution the pixels near a silhouette are filtered differently, and the mask's edge is one.
    outside_mask = from_corner > (1.25 if options.get("style_scale") == 0.5 else 1.03)
    assert np.array_equal(masked[outside_mask], unmasked[outside_mask])


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_realtime_styles_share_the_queue_through_switches_jumps_and_a_panorama(
    open_viewer, tmp_path, monkeypatch, backend
):
    monkeypatch.setattr(panorama, "_PASS_COUNT", 1)  # the second pass changes only a recurrent net's output
    tint_paths = [write_affine_net(tmp_path / f"{n}.onnx", (0.1 * n, 1, 0)) for n in range(10)]
    style_overrides = [
        ("post", str(write_affine_net(tmp_path / "override.onnx", (0, 1, 1)))),
        ("wall", str(tint_paths[3])),
    ]
    random = np.random.default_rng(0)
    actions = ["next", "previous", "left", "right", "stabiliser", *[None] * 9]
    with open_viewer(
        backend, HEAD_MOUNTED, styles=tint_paths, style_overrides=style_overrides, export_directory=tmp_path / "shared"
    ) as harness:
        harness.draw_frame(keyboard_mouse=KeyboardMouseInput(actions=("panorama",)))
        for action in random.choice(actions, 60):
            harness.draw_frame(
                HEAD_PATHS["look-about"](harness.time_s),
                keyboard_mouse=KeyboardMouseInput(actions=(action,) if action else ()),
            )
        for _ in harness.draw_until(
            lambda: list(tmp_path.glob("shared/*.jpg")), lambda time_s: HEAD_PATHS["slow"](time_s % 2)
        ):
            harness.time_s += 0.1  # so that an eye is always due
        harness.draw_frame(keyboard_mouse=KeyboardMouseInput(actions=("home",)))
        for _ in harness.draw_until(lambda: {"override", "3"} <= get_displayed_style_names(harness.pipeline)):
            pass
        eyes = harness.draw_frame()
        ids = np.array([image.read_depth_and_object_ids()[1] for image in harness.viewer.images])
        is_post = ids == [scene_object.name for scene_object in harness.viewer.assets.scene.objects].index("post")
    assert np.median(eyes[is_post], axis=0)[NO_RED] < 20 and np.median(eyes[~is_post], axis=0)[NO_BLUE] == 0
    assert eyes[..., 1].min() > 0
