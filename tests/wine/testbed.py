"""Runs inside the Wine environment: Monado's Testbed, with the Windows commands instead of the Linux ones."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.monado.testbed import Testbed
from tests.wine.environment import CLONE, DRIVE, VENV_PYTHON

LAYERS_KEY = r"HKLM\SOFTWARE\Khronos\OpenXR\1\ApiLayers\Explicit"
PRINT_LAYER_PATH_SCRIPT = "import os, viewer.display.openxr.runtime; print(os.environ['XR_API_LAYER_PATH'])"


class WindowsTestbed(Testbed):
    def start_command(self, command, *options, **environment):
        if "XR_ENABLE_API_LAYERS" in environment:
            self._register_layers()
        self._log_path = Path(os.environ["STYLEVR_STATE"], "log", f"{command}.log")
        self.start_program(CLONE / ".venv/Scripts" / f"{command}.exe", *options, **environment)

    def start_program(self, program, *options, **environment):
        options = [f"Z:{option}" if isinstance(option, Path) else option for option in options]
        environment |= {"STYLEVR_STATE": f"Z:{os.environ['STYLEVR_STATE']}"}
        command = ["env", "--chdir", CLONE, "setsid", "wine", program, *options]
        self.viewer = self._start_process(command, "output.txt", **environment)

    def send_interrupt(self):
        """Sends Ctrl-C to the launchers and to the Python process that they start."""
        with suppress(ProcessLookupError):
            os.killpg(self.viewer.pid, signal.SIGINT)

    def start_monado(self):
        """The viewer retries only while it sees a process of this name, and Windows cannot see Linux's."""
        super().start_monado()
        self._start_process(
            ["wine", DRIVE / "Python/monado-service.exe", "-c", "import time; time.sleep(9999)"], "name.log"
        )

    def _find_window(self):
        """Wine tracks a window's position only after a window manager has set its WM_STATE."""
        if window := super()._find_window():
            state = self._x.intern_atom("WM_STATE")
            window.change_property(state, state, 32, [1, 0])
            self._x.sync()
            time.sleep(1)
        return window

    def _register_layers(self):
        """Registers the validation layer: Wine's user is elevated, so the loader ignores XR_API_LAYER_PATH."""
        layer_directory = subprocess.check_output(
            ["wine", VENV_PYTHON, "-c", PRINT_LAYER_PATH_SCRIPT], cwd=CLONE, encoding="cp1252"
        )
        manifest = layer_directory.strip() + r"\XrApiLayer_core_validation.json"
        subprocess.run(["wine", "reg", "delete", LAYERS_KEY, "/f"], check=False)
        subprocess.run(["wine", "reg", "add", LAYERS_KEY, "/v", manifest, "/t", "REG_DWORD", "/d", "0"], check=True)
