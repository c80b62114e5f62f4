"""Runs inside start.sh: starts Monado and the installed commands, sends window input, and grabs the screen."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import ImageGrab
from Xlib import XK, X, display, error
from Xlib.ext import xtest
from Xlib.protocol.event import ClientMessage

from tests.monado import stage
from tests.monado.remote import Remote
from tests.monado.stage import find_colour_centroid
from viewer.core.resource_scope import ResourceScope

TIMEOUT_S = 240
COMPOSITOR_BOUNDS = (0, 0, 960, 540)


class Testbed(ResourceScope):
    def __init__(self, directory):
        self.directory = directory
        self.scene = stage.write_scene(directory / "stage.gltf")
        self._style_options = [argument for path in stage.write_styles(directory) for argument in ("--style", path)]
        self._x = display.Display()
        self.viewer = None

    def close(self):
        ImageGrab.grab().save(self.directory / "last_screen.png")
        super().close()

    def _start_process(self, command, log_name, **environment):
        with (self.directory / log_name).open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)
        self.on_close(process.wait)
        self.on_close(process.kill)
        return process

    def start_monado(self):
        socket = Path(os.environ["XDG_RUNTIME_DIR"], "monado_comp_ipc")
        # Without sys_nice it cannot take real-time priority, and starve the viewer on a small machine.
        self._monado = self._start_process(["setpriv", "--bounding-set", "-sys_nice", "monado-service"], "monado.log")
        self.wait_until(socket.exists, "Monado's socket")
        self.remote = self.wait_until(_connect_remote, "Monado's simulated headset")
        self.on_close(self.remote.close)

    def kill_monado(self):
        self._monado.kill()
        self._monado.wait()
        self.remote.close()
        for stale_name in ("monado_comp_ipc", "monado.pid"):
            Path(os.environ["XDG_RUNTIME_DIR"], stale_name).unlink(missing_ok=True)

    def start_command(self, command, *options, **environment):
        self._log_path = Path(os.environ["STYLEVR_STATE"], "log", f"{command}.log")
        self.viewer = self._start_process(
            [Path(sys.executable).with_name(command), *options], "output.txt", **environment
        )

    def start_viewer(self, *options, **environment):
        """Starts the viewer on the test scene, with options that keep flat colours flat."""
        environment = {"STYLEVR_CONTROLLERS": "oculus/touch_controller"} | environment
        flat_colour_options = ("--grain", "0", "--shape-cues", "0", "--view", "stereo")
        self.start_command(
            "stylevr-view", "--scene", self.scene, *self._style_options, *flat_colour_options, *options, **environment
        )

    def start_viewer_in_window(self, *options, **environment):
        self.start_viewer(*options, **environment)
        self.manage_window()

    def manage_window(self):
        """Acts as a window manager: moves the window beside the compositor's, and focuses it."""
        self._window = self.wait_until(self._find_window, "the viewer's window")
        self._window.configure(x=COMPOSITOR_BOUNDS[2], y=0)
        self._window.set_input_focus(X.RevertToParent, X.CurrentTime)
        self._x.sync()

    def _find_window(self):
        try:
            for window in self._x.screen().root.query_tree().children:
                is_viewable = window.get_attributes().map_state == X.IsViewable
                if is_viewable and str(window.get_wm_name()).startswith("StyleVR"):
                    return window
        except error.BadWindow:
            pass
        return None

    @property
    def title(self):
        return str(self._window.get_wm_name())

    @property
    def output(self):
        return (self.directory / "output.txt").read_text("utf-8", "replace")

    @property
    def log(self):
        return self._log_path.read_text() if self._log_path.exists() else ""

    def send_interrupt(self):
        self.viewer.send_signal(signal.SIGINT)

    def wait_for_exit(self):
        """Waits for the command to exit and returns its status."""
        status = self.viewer.wait(TIMEOUT_S)
        assert "Traceback" not in self.output, self.output
        return status

    def wait_until(self, condition, description, timeout_s=TIMEOUT_S):
        deadline = time.monotonic() + timeout_s
        while (result := condition()) is None or result is False or result is np.False_:
            has_exited = self.viewer is not None and self.viewer.poll() is not None
            assert not has_exited, f"the viewer exited while waiting for {description}\n{self.output}"
            assert time.monotonic() < deadline, f"timed out waiting for {description}\n{self.viewer and self.output}"
            time.sleep(0.05)
        return result

    def grab_headset(self):
        """Returns the two eye images in the compositor's window."""
        return _grab_eyes(COMPOSITOR_BOUNDS)

    def grab_window(self):
        geometry = self._window.get_geometry()
        return _grab_eyes((geometry.x, geometry.y, geometry.x + geometry.width, geometry.y + geometry.height))

    def grab_single_view(self):
        return [np.hstack(self.grab_window())]

    def wait_for_colours(self, grab_eyes, *colours, excluded=(), tolerance=3):
        """Waits until both eyes show all `colours` and none in `excluded`. Returns the left eye's centroids."""

        def find_centroids():
            eyes = grab_eyes()
            centroids = [[find_colour_centroid(eye, colour, tolerance) for colour in colours] for eye in eyes]
            has_excluded = any(
                find_colour_centroid(eye, colour, tolerance) is not None for eye in eyes for colour in excluded
            )
            if has_excluded or any(centroid is None for eye in centroids for centroid in eye):
                return None
            return centroids[0]

        return self.wait_until(find_centroids, f"{colours} excluding {excluded}")

    def send_keys(self, *names, events=(X.KeyPress, X.KeyRelease)):
        for name in names:
            for event in events:
                code = self._x.keysym_to_keycode(XK.string_to_keysym(name))
                xtest.fake_input(self._x, event, code, time=2)  # glfw merges presses within one millisecond
        self._x.sync()

    def hold_key(self, name):
        self.send_keys(name, events=[X.KeyPress])

    def send_mouse_drag(self, button, start, end=None):
        """Presses at `start` and releases at `end`: (x, y) in 0..1 from the top left of the window's left eye."""
        geometry = self._window.get_geometry()
        for (x, y), event in ((start, X.ButtonPress), (start if end is None else end, X.ButtonRelease)):
            xtest.fake_input(
                self._x, X.MotionNotify, x=geometry.x + int(x * geometry.width / 2), y=int(y * geometry.height)
            )
            xtest.fake_input(self._x, event, button)
        self._x.sync()

    def close_window(self):
        protocols, delete = (self._x.intern_atom(name) for name in ("WM_PROTOCOLS", "WM_DELETE_WINDOW"))
        message = ClientMessage(window=self._window, client_type=protocols, data=(32, [delete, 0, 0, 0, 0]))
        self._window.send_event(message)
        self._x.sync()


def _connect_remote():
    try:
        return Remote()
    except ConnectionRefusedError:
        return None


def _grab_eyes(bounds):
    return np.array_split(np.asarray(ImageGrab.grab(bounds).convert("RGB"), np.int16), 2, axis=1)
