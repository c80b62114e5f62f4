"""Nothing blocks the render thread: no compilation or allocation in a frame, no timed wait, and no console write."""

import ctypes
import json
import queue
import sys
import threading
from types import SimpleNamespace

import pytest
from OpenGL import GL

from tests.app.skinned_scene import STYLE_OVERRIDE_OPTIONS, build_interaction_script, write_skinned_scene
from tests.painting import write_studio, write_tints
from tests.viewing import run_viewer, write_boxes
from viewer.app.viewer import Viewer
from viewer.core import timer_resolution
from viewer.core.gc_controller import GcController
from viewer.gl import video_memory
from viewer.gl.program import Program
from viewer.gl.task_queue import GlTaskQueue

STALLING_CALLS = [
    "glCompileShader",
    "glLinkProgram",
    "glProgramBinary",
    "glGetProgramiv",
    "glNamedBufferStorage",
    "glTextureStorage2D",
    "glTextureStorage3D",
    "glTextureStorage2DMultisample",
    "glCreateFramebuffers",
]


def record_calls(monkeypatch, owner, name, calls):
    function = getattr(owner, name)

    def call_and_record(*arguments):
        calls.append(name)
        return function(*arguments)

    monkeypatch.setattr(owner, name, call_and_record)


@pytest.mark.parametrize("is_animated", [False, True], ids=["static", "skinned"])
def test_no_frame_after_the_first_compiles_or_allocates(tmp_path, monkeypatch, is_animated):
    calls = []
    for name in STALLING_CALLS:
        record_calls(monkeypatch, GL, name, calls)
    record_calls(monkeypatch, Viewer, "draw_frame", calls)
    if is_animated:
        scene_options = ["--scene", write_skinned_scene(tmp_path / "room.glb"), *STYLE_OVERRIDE_OPTIONS]
    else:
        scene_options = ["--scene", write_studio(tmp_path / "room.glb")]
    script = build_interaction_script()
    (tmp_path / "script.jsonl").write_text("\n".join(map(json.dumps, script)))
    options = [*scene_options, "--start", "0,0,0", *write_tints(tmp_path), "--backend", "cpu"]
    options += ["--script", tmp_path / "script.jsonl", "--canvas", tmp_path / "work.canvas", "--target", "all"]
    assert run_viewer(*options, "--eye-size", "64x64", "--style-scale", 0.5) == 0
    second_frame_index = calls.index("draw_frame", calls.index("draw_frame") + 1)
    assert {"glNamedBufferStorage", "glTextureStorage3D", "glGetProgramiv"} <= set(calls[:second_frame_index])
    assert calls[second_frame_index:] == ["draw_frame"] * (len(script) - 1)


def test_frames_are_drawn_while_standard_error_is_blocked(tmp_path, monkeypatch):
    all_frames_drawn = threading.Event()
    was_released_by_frames = []
    frames = []
    draw_frame = Viewer.draw_frame

    def draw_and_count(*arguments):
        frames.append(draw_frame(*arguments))
        if len(frames) == 3:
            all_frames_drawn.set()

    def write_when_released(text):
        was_released_by_frames.append(all_frames_drawn.wait(timeout=60))
        all_frames_drawn.set()

    monkeypatch.setattr(Viewer, "draw_frame", draw_and_count)
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=write_when_released, flush=lambda: None))
    assert run_viewer(*write_boxes(tmp_path / "room.glb"), "--style", "ink", "--eye-size", "32x32", "--frames", 3) == 0
    assert was_released_by_frames and all(was_released_by_frames)


def test_the_task_queue_never_uses_a_timed_wait():
    class PolledQueue(queue.Queue):
        def get(self, block=True, timeout=None):
            assert not block, "on Windows a timeout lasts until the next timer tick"
            return super().get(block)

    with GlTaskQueue() as tasks:
        tasks._pending = PolledQueue()
        results = []
        worker = threading.Thread(target=lambda: results.extend(tasks.run_task(abs, -index) for index in range(3)))
        worker.start()
        while worker.is_alive():
            tasks.run_pending_tasks(0.002)
    assert results == [0, 1, 2]


def test_a_worker_waits_for_its_programs_without_blocking_the_render_thread(gl, monkeypatch):
    polls = iter([False, False, True])
    events = []
    monkeypatch.setattr(Program, "is_build_complete", lambda _: next(polls))
    record_calls(monkeypatch, Program, "is_build_complete", events)
    record_calls(monkeypatch, Program, "finish_linking", events)
    with GlTaskQueue() as tasks:
        tasks.create_resource(Program, "fade.comp")
        worker = threading.Thread(target=tasks.wait_for_programs)
        worker.start()
        while worker.is_alive():
            tasks.run_pending_tasks(0.002)
    assert events == ["is_build_complete"] * 3 + ["finish_linking"]


def test_on_windows_the_viewer_requests_a_1_ms_tick_and_no_power_throttling(monkeypatch):
    calls = []
    winmm = SimpleNamespace(timeBeginPeriod=calls.append, timeEndPeriod=lambda period_ms: calls.append(-period_ms))
    kernel = SimpleNamespace(
        SetProcessInformation=lambda _, info_class, state, size: calls.append((info_class, *state, size))
    )
    monkeypatch.setattr(timer_resolution, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(winmm=winmm, kernel32=kernel), raising=False)
    with GcController():
        assert calls[-2:] == [(4, 1, 5, 0, 12), 1]
    assert calls[-1] == -1


@pytest.mark.parametrize(("free_mb", "warning_count"), [([900, 800], 0), ([900, 100, 90], 1), ([100, 900, 100], 2)])
def test_low_video_memory_is_reported_each_time_that_it_begins(monkeypatch, caplog, free_mb, warning_count):
    readings = iter(free_mb)
    monkeypatch.setattr(video_memory, "get_free_video_memory_bytes", lambda: next(readings) << 20)
    monitor = video_memory.VideoMemoryMonitor()
    for time_s in range(2 * len(free_mb)):
        monitor.check_free_memory(time_s)
    assert caplog.text.count("Only 100 MB of video memory is free") == warning_count
