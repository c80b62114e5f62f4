"""The window and its two threads: events on the main one; GL, OpenXR and the frame loop on the other.

Windows blocks the event thread while a window is dragged, which would otherwise freeze the headset.
glfw and its dependants are imported lazily, so that a machine without a display can import this module.
"""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from viewer.core.geometry import Size
from viewer.display.optics import Optics
from viewer.display.protocol import STEREO, Display, MirrorOptions
from viewer.display.spectator_camera import CROP_ASPECT_RATIO
from viewer.gl.context import describe_gl
from viewer.gl.window import create_window, make_context_current

log = logging.getLogger(__name__)

DisplayMode = Literal["auto", "headset", "desktop"]

_SIGNAL_POLL_INTERVAL_S = 0.1  # Python runs signal handlers only between two waits for events


def run_in_window(
    display_mode: DisplayMode,
    optics: Optics,
    eye_size: Size | None,
    run_frame_loop: Callable[[Display], None],
    mirror_options: MirrorOptions = STEREO,
) -> None:
    """Runs `run_frame_loop` on a render thread with a current GL context, and re-raises its exception.

    Closing the window ends the display's frames. So does Ctrl-C, which is raised after `run_frame_loop` returns.
    """
    aspect_ratio = (
        CROP_ASPECT_RATIO if mirror_options.is_single_view else 2 * optics.eye_size.width / optics.eye_size.height
    )
    with create_window(aspect_ratio) as handle:
        import glfw

        from viewer.display.realtime import RealtimeDisplay
        from viewer.display.screen import MirrorWindow

        window = MirrorWindow(handle)
        errors: list[BaseException] = []

        def run_render_thread() -> None:
            try:
                with (
                    make_context_current(handle),
                    window.create_gl_resources(),
                    RealtimeDisplay(display_mode, window, optics, eye_size, mirror_options) as display,
                ):
                    log.debug("Window on %s", describe_gl())
                    run_frame_loop(display)
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=run_render_thread, name="render", daemon=True)
        with _intercept_interrupts(window.close_requested) as received_signals:
            glfw.show_window(handle)
            thread.start()
            try:
                while thread.is_alive():
                    window.handle_events(_SIGNAL_POLL_INTERVAL_S)
            finally:  # the window must outlive the OpenXR session
                window.close_requested.set()
                thread.join()
    if errors:
        raise errors[0]
    if received_signals:
        raise KeyboardInterrupt


@contextmanager
def _intercept_interrupts(close_requested: threading.Event) -> Iterator[list[int]]:
    """Sets `close_requested` on Ctrl-C. A KeyboardInterrupt raised inside a glfw callback would be discarded."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        if received_signals:  # a second signal: the render thread is blocked in a driver or a long load
            os._exit(128 + signal_number)
        received_signals.append(signal_number)
        close_requested.set()

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[signal_number] = signal.signal(signal_number, handle_signal)
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
