"""The viewer's and the doctor's messages on misconfigured machines, and on a working one."""

import re

import pytest

pytestmark = pytest.mark.monado

NO_RUNTIME = {"XR_RUNTIME_JSON": "/run/xr/absent.json"}
OLD_OPENGL = {"MESA_GL_VERSION_OVERRIDE": "3.3"}


def test_missing_runtime_missing_headset_and_old_opengl_each_report_the_cause_and_the_fix(xr_environment):
    for environment, cause, fix_hint in [
        (NO_RUNTIME, "No OpenXR runtime is active", "Install Meta Quest Link, SteamVR or Monado"),
        ({}, "Monado, is not running or has no headset", "start monado-service"),
        (OLD_OPENGL, "needs OpenGL 4.5, and this machine offers llvmpipe.*3.3", "Install the newest driver"),
    ]:
        xr_environment.start_viewer("--display", "headset", **environment)
        assert xr_environment.wait_for_exit() == 1
        *_, first, second = xr_environment.output.splitlines()
        assert re.search(cause, first) and fix_hint in second and "stylevr-view.log" in second, xr_environment.output


def test_the_doctor_tests_the_headset_and_styles_a_frame(xr_environment):
    xr_environment.start_monado()
    xr_environment.start_command("stylevr-doctor")
    assert xr_environment.wait_for_exit() == 1  # a software renderer fails the OpenGL check
    for line in [
        r"FAIL +OpenGL +llvmpipe.*\n +This draws on the CPU",
        r"ok +OpenXR +Monado.*XR_KHR_opengl_enable",
        r"ok +Headset +.*Remote HMD, 240x270 an eye at 60 Hz \(GL_SRGB8_ALPHA8",
        r"ok +Controllers +left valve/index_controller",
        r"ok +Styling +.* on the CPU: \d+ ms",
    ]:
        assert re.search(f"^{line}", xr_environment.output, re.MULTILINE), xr_environment.output


@pytest.mark.only_on("linux")  # Windows always has a screen
def test_the_doctor_continues_after_each_failure(xr_environment):
    xr_environment.start_command("stylevr-doctor", DISPLAY="", **NO_RUNTIME, **OLD_OPENGL)
    assert xr_environment.wait_for_exit() == 1
    failed_checks = re.findall(r"^FAIL +(\w+) .*\n +\w", xr_environment.output, re.MULTILINE)
    assert failed_checks == ["Window", "OpenGL", "OpenXR"], xr_environment.output
