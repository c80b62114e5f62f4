"""Uncommon session state transitions, and the contents of the swapchains."""

import ctypes
import logging
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import xr
from OpenGL import GL
from OpenGL.platform import PLATFORM

from tests.display.openxr.fake_runtime import EYE_SIZE, Result, State
from viewer.core.errors import UserError
from viewer.core.frame import DESKTOP, HEADSET
from viewer.core.geometry import Size
from viewer.display import screen
from viewer.display.openxr import headset, projection_layer


def test_swapchains_get_each_eyes_pixels_unchanged_and_depth_that_decodes_to_metres(runtime, harness):
    colours = np.random.default_rng(0).integers(0, 256, (2, 20, 40, 4), np.uint8)
    depths_m = np.geomspace(0.1, 50, 20 * 40).reshape(20, 40)

    def draw_images(images):
        for image, colour in zip(images, colours, strict=True):
            image.colour.write_pixels(colour)
            image.depth_id.write_pixels(np.dstack([1 / depths_m, 0 * depths_m]))

    assert harness.open_display(eye_size=Size(40, 20)).present_next_frame(draw_images).eye_size == (40, 20)
    for colour, texture, (depth, near, far) in zip(colours, runtime.colours, runtime.depths, strict=True):
        assert texture.format == GL.GL_SRGB8_ALPHA8  # although a linear format was listed first
        assert (texture.read_pixels()[..., :3] == colour[..., :3]).all() and (
            texture.read_pixels()[..., 3] == 255
        ).all()
        stored = np.empty((20, 40), np.float32)
        GL.glGetTextureImage(depth.name, 0, GL.GL_DEPTH_COMPONENT, GL.GL_FLOAT, stored.nbytes, stored)
        assert np.allclose(near * far / (far - stored[::-1].astype(float) * (far - near)), depths_m, rtol=1e-3)
    assert harness.vsync is False


@pytest.mark.parametrize("cause", ["no extension", "no format", "uncreatable", "unrenderable", "rejected", "disabled"])
def test_frames_are_shown_without_depth_where_depth_does_not_work(runtime, harness, monkeypatch, cause):
    match cause:
        case "no extension":
            runtime.extensions.remove("XR_KHR_composition_layer_depth")
        case "no format":
            runtime.formats.pop()
        case "uncreatable":
            runtime.uncreatable_formats = [GL.GL_DEPTH_COMPONENT32F]
        case "unrenderable":
            runtime.unrenderable_formats = [GL.GL_DEPTH_COMPONENT32F]
        case "rejected":
            runtime.get_end_frame_result = lambda depth: Result.ERROR_VALIDATION_FAILURE if depth else Result.SUCCESS
        case "disabled":
            monkeypatch.setenv("STYLEVR_DEPTH", "off")
    harness.open_display().present_next_frame()
    assert harness.present_next_frame().eye_size == EYE_SIZE
    assert runtime.depths == [] and runtime.layer_counts[-1] == 1


def test_on_drawn_is_called_after_the_copy_and_before_the_frame_ends(runtime, harness):
    observations = []
    harness.open_display().present_next_frame(
        on_drawn=lambda: observations.append(
            (runtime.in_frame, {swapchain.stage for swapchain in runtime.swapchains[1:]})
        )
    )
    assert observations == [(True, {"free"})] and runtime.layer_counts == [1]


def test_a_headset_taken_off_idles_and_resumes_with_the_clock_stopped(runtime, harness):
    before = harness.open_display().present_next_frame()
    runtime.queue_states(State.VISIBLE, State.SYNCHRONIZED, State.STOPPING, State.IDLE)
    observations = []

    def resume_session():
        observations.append((harness.status, runtime.running, len(runtime.layer_counts)))
        runtime.time_ns += 3600 * 10**9
        runtime.queue_states(State.READY)

    harness.on_blank = resume_session
    assert 0 < harness.present_next_frame().time_s - before.time_s <= 0.5
    assert observations == [("put the headset on", False, 1)] and runtime.session_count == 1


@pytest.mark.parametrize(
    ("field", "invalid_value"), [("should_render", False), ("view_flags", 1), ("eye_w", 0), ("eye_w", np.nan)]
)
def test_frames_that_cannot_be_drawn_are_ended_with_no_layer(runtime, harness, field, invalid_value):
    harness.open_display().present_next_frame()
    valid_value = getattr(runtime, field)
    setattr(runtime, field, invalid_value)
    harness.on_blank = lambda: setattr(runtime, field, valid_value)
    harness.present_next_frame()
    first, *skipped, last = runtime.layer_counts
    assert (first, set(skipped), last) == (1, {0}, 1)


def test_quitting_from_the_runtimes_menu_ends_the_frames(runtime, harness):
    harness.open_display("auto").present_until(HEADSET)
    runtime.queue_states(State.STOPPING, State.IDLE, State.EXITING)
    assert list(harness.frames) == [] and not harness.close_requested.is_set()


@pytest.mark.parametrize("cause", ["session event", "instance event", "while presenting"])
def test_a_lost_headset_is_reconnected(runtime, harness, caplog, cause):
    caplog.set_level(logging.INFO, "viewer")
    before = harness.open_display().present_next_frame()
    match cause:
        case "session event":
            runtime.queue_states(State.LOSS_PENDING)
        case "instance event":
            runtime.events.append(xr.EventDataInstanceLossPending())
        case "while presenting":
            runtime.get_end_frame_result = lambda _: (
                Result.ERROR_SESSION_LOST if runtime.session_count == 1 else Result.SUCCESS
            )
            harness.present_next_frame()
    runtime.time_ns = runtime.time_ns if cause == "while presenting" else 10**9  # a new runtime has a new clock
    after = harness.present_next_frame()
    assert runtime.session_count == 2 and after.recentred and after.time_s > before.time_s and runtime.depths
    assert "The headset was lost" in caplog.text


def test_one_late_frame_does_not_end_the_session(runtime, harness):
    harness.open_display().present_next_frame()
    runtime.get_end_frame_result = lambda _: Result.ERROR_TIME_INVALID
    assert (
        not harness.present_next_frame().recentred
        and not harness.present_next_frame().recentred
        and runtime.session_count == 1
    )


def test_a_runtime_that_rejects_every_frame_raises_a_user_error(runtime, harness):
    runtime.get_end_frame_result = lambda _: Result.ERROR_RUNTIME_FAILURE
    with pytest.raises(UserError, match=r"keeps refusing.*XR_ERROR_RUNTIME_FAILURE"):
        harness.open_display().present_until("never")


def inject_failure_after_first_frame(runtime, only_with_depth):
    started_sessions = set()

    def end_frame(depth):
        should_fail = runtime.session_count in started_sessions and (depth or not only_with_depth)
        started_sessions.add(runtime.session_count)
        return Result.ERROR_RUNTIME_FAILURE if should_fail else Result.SUCCESS

    runtime.get_end_frame_result = end_frame


def test_depth_is_disabled_if_the_runtime_rejects_it_after_the_first_frame(runtime, harness, caplog):
    caplog.set_level(logging.INFO, "viewer")
    inject_failure_after_first_frame(runtime, only_with_depth=True)
    harness.open_display()
    for _ in range(10):
        harness.present_next_frame()
    assert (runtime.session_count, runtime.depths) == (2, [])
    assert "without depth" in caplog.text and "cable" not in caplog.text


def test_a_runtime_that_fails_after_each_first_frame_raises_a_user_error(runtime, harness, caplog):
    caplog.set_level(logging.INFO, "viewer")
    inject_failure_after_first_frame(runtime, only_with_depth=False)
    harness.open_display()
    with pytest.raises(UserError, match=r"keeps refusing.*XR_ERROR_RUNTIME_FAILURE"):
        for _ in range(10):
            harness.present_next_frame()
    assert "cable" not in caplog.text


def test_failures_of_stable_sessions_are_retried_with_depth_enabled(runtime, harness):
    failure_interval = headset.STABLE_FRAME_COUNT + 1
    runtime.get_end_frame_result = lambda _: (
        Result.SUCCESS if len(runtime.layer_counts) % failure_interval else Result.ERROR_RUNTIME_FAILURE
    )
    harness.open_display()
    while runtime.session_count < 5:
        harness.present_next_frame()
    assert runtime.depths


@pytest.mark.parametrize(
    ("name", "states"), [(b"Any", []), (b"VirtualDesktopXR", [State.VISIBLE, State.SYNCHRONIZED])], ids=str
)
def test_an_idle_runtime_falls_back_to_the_desktop_and_is_retried(runtime, harness, caplog, name, states):
    caplog.set_level(logging.INFO, "viewer")
    runtime.name = name
    harness.open_display("auto").present_until(HEADSET)
    runtime.should_render = False
    runtime.queue_states(*states)
    assert harness.present_next_frame().capabilities == DESKTOP
    while runtime.session_count < 3:
        assert harness.present_next_frame().capabilities == DESKTOP
    assert caplog.text.count("The headset takes no frames") == caplog.text.count("Headset: ") == 1
    runtime.should_render = True
    assert harness.present_until(HEADSET).recentred


def test_a_session_that_is_not_visible_stays_open(runtime, harness):
    harness.open_display().present_next_frame()
    runtime.should_render = False
    runtime.queue_states(State.VISIBLE, State.SYNCHRONIZED)
    harness.on_blank = lambda: setattr(runtime, "should_render", len(runtime.layer_counts) > 900)
    harness.present_next_frame()
    assert runtime.session_count == 1


def test_virtual_desktop_is_sent_no_depth_which_it_would_ignore(runtime, harness):
    runtime.name = b"VirtualDesktopXR"
    harness.open_display().present_next_frame()
    assert runtime.depths == []


@pytest.mark.parametrize("is_rejected", [False, True])
def test_the_colour_space_is_set_to_rec709_if_supported(runtime, harness, is_rejected):
    runtime.extensions.append("XR_FB_color_space")
    if is_rejected:
        runtime.errors["set_color_space_fb"] = xr.FeatureUnsupportedError()
    harness.open_display().present_next_frame()
    assert runtime.colour_space == (None if is_rejected else xr.ColorSpaceFB.REC709)


def test_on_windows_no_gl_error_is_pending_in_a_swapchain_call(runtime, harness, monkeypatch):
    def cause_errors(*_):
        ctypes.CFUNCTYPE(None, ctypes.c_uint)(ctypes.cast(PLATFORM.GL.glEnable, ctypes.c_void_p).value)(0)

    copy_image = projection_layer.ProjectionLayer._copy_image
    monkeypatch.setattr(
        projection_layer.ProjectionLayer, "_copy_image", lambda *arguments: cause_errors(copy_image(*arguments))
    )
    monkeypatch.setattr(screen, "sys", SimpleNamespace(platform="win32"))
    harness.reclaim_context = lambda: screen.reclaim_context(None)
    cause_errors()
    assert GL.glGetError() == GL.GL_INVALID_ENUM
    harness.open_display().present_next_frame(cause_errors)
    assert runtime.layer_counts == [1] and runtime.gl_errors == []


def test_auto_mode_logs_an_openxr_import_failure_and_shows_the_desktop(harness, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "viewer")
    monkeypatch.setitem(sys.modules, "xr", None)
    assert harness.open_display("auto").present_next_frame().capabilities == DESKTOP
    assert "OpenXR's library does not load" in caplog.text
    with pytest.raises(UserError, match="does not load"):
        harness.open_display("headset")


def test_auto_mode_logs_a_missing_headset_once_and_follows_its_availability(runtime, harness, caplog):
    caplog.set_level(logging.INFO, "viewer")
    runtime.errors["get_system"] = xr.FormFactorUnavailableError()
    harness.open_display("auto")
    assert {harness.present_next_frame().capabilities for _ in range(30)} == {DESKTOP}
    assert caplog.text.count("Fake 1, finds no headset") == 1 and "finds no headset" in harness.status
    del runtime.errors["get_system"]
    assert harness.present_until(HEADSET).recentred
    runtime.errors["get_system"] = xr.FormFactorUnavailableError()
    runtime.queue_states(State.LOSS_PENDING)
    assert harness.present_next_frame().capabilities == DESKTOP


def test_auto_shows_the_desktop_until_a_connected_headset_is_first_put_on(runtime, harness, monkeypatch):
    monkeypatch.setattr("viewer.display.realtime._HEADSET_GRACE_PERIOD_S", 0)
    runtime.initial_states = [State.IDLE]
    harness.open_display("auto")
    while not runtime.session_count:
        harness.present_next_frame()
    assert harness.present_next_frame().capabilities == DESKTOP
    runtime.queue_states(State.READY)
    assert harness.present_next_frame().capabilities == HEADSET


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda runtime: runtime.extensions.pop(0), "does not support OpenGL"),
        (lambda runtime: runtime.formats.pop(1), "no sRGB"),
        (lambda runtime: runtime.errors.update(get_system=xr.FormFactorUnavailableError()), "finds no headset"),
        (lambda runtime: runtime.errors.update(create_session=xr.GraphicsDeviceInvalidError()), "another GPU"),
        (lambda runtime: runtime.errors.update(create_session=xr.LimitReachedError()), "XR_ERROR_LIMIT_REACHED"),
    ],
)
def test_a_start_up_failure_reports_the_cause_and_the_fix(runtime, harness, fault, message):
    fault(runtime)
    with pytest.raises(UserError, match=message) as raised:
        harness.open_display().present_next_frame()
    assert len(str(raised.value).splitlines()) == 2


def test_an_eye_size_above_the_headset_limit_is_rejected(harness):
    with pytest.raises(UserError, match="up to 64x64, not 65x10"):
        harness.open_display(eye_size=Size(65, 10)).present_next_frame()


def test_the_period_follows_the_runtime_unless_it_is_out_of_range(runtime, harness):
    harness.open_display()
    for reported_ns, period_s in [(0, 1 / 90), (22_222_222, 1 / 45), (-5, 1 / 45), (10**13, 1 / 45)]:
        runtime.period_ns = reported_ns
        frame = harness.present_next_frame()
        assert frame.period_s == pytest.approx(period_s) and frame.refresh_hz == 90
    runtime.refresh_hz = 120
    runtime.events.append(xr.EventDataDisplayRefreshRateChangedFB())
    assert harness.present_next_frame().refresh_hz == 120
