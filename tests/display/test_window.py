import os
import subprocess
import sys

import pytest

OPEN_WINDOW_SCRIPT = """
import sys
{prelude}
from viewer.display.optics import HEADSETS
from viewer.gl.window import NoDisplayError
from viewer.display.window import run_in_window
try:
    run_in_window("auto", HEADSETS["quest3"], None, print)
except NoDisplayError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Windows always has a screen")
@pytest.mark.parametrize(("prelude", "cause"), [("", "X11"), ("sys.modules['glfw'] = None", "glfw")])
def test_a_missing_display_reports_the_cause_and_the_fix(prelude, cause):
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    command = [sys.executable, "-c", OPEN_WINDOW_SCRIPT.format(prelude=prelude)]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert cause in result.stdout and "--display offscreen" in result.stdout and not result.stderr
