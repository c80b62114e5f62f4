"""Windows' CPython and wheels under Wine, in a clone whose path has spaces and non-ASCII letters."""

import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from tests.wine.environment import CLONE, DRIVE, HOME, VENV_PYTHON, WINE_ROOT, create_installed_clone, run_in_wine
from viewer.bootstrap import ROOT

pytestmark = pytest.mark.wine

SYSTEM_DIRECTORY = DRIVE / "windows/system32"
# The tests that use Windows' files, threads, libraries or consoles. Arithmetic, parsers, and shaders on the same
# software renderer give the same results on Linux. In any other file, `windows_relevant` selects single tests.
WINDOWS_TEST_PATHS = [
    "tests/app/test_apply.py",
    "tests/app/test_reloading.py",
    "tests/app/test_stalls.py",
    "tests/brush/test_canvas.py",
    "tests/doctor",
    "tests/gl/test_program_cache.py",
    "tests/inference/test_cuda_libraries.py",
    "tests/io/test_media_decoding.py",
    "tests/io/test_outputs.py",
    "tests/live_training/test_download_consent.py",
    "tests/live_training/test_image_styles.py",
    "tests/live_training/test_library.py",
    "tests/recording",
    "tests/scene/test_files.py",
    "tests/scene/test_texture_lookup.py",
    "tests/test_package.py",
    "tests/train/test_processes.py",
]
MIN_PASSED_COUNT = 150


@pytest.fixture(autouse=True)
def _install_clone(_isolate_state_directory):
    create_installed_clone()


@pytest.fixture
def remove_redistributable():
    """Moves the DLLs to a directory from which setup.sh restores them if this process is killed."""
    (backup_directory := WINE_ROOT / "removed-dlls").mkdir(exist_ok=True)
    for path in SYSTEM_DIRECTORY.glob("msvcp140*.dll"):
        path.rename(backup_directory / path.name)
    yield
    for path in backup_directory.iterdir():
        path.replace(SYSTEM_DIRECTORY / path.name)


@pytest.mark.parametrize(("version", "cause"), [(None, "is not installed"), ("14.29", r"is too old: .*14\.29")])
def test_a_missing_or_old_redistributable_is_reported_once_with_its_download_url(
    remove_redistributable, version, cause
):
    if version:
        for path in (WINE_ROOT / "old-runtime").glob("msvcp140*.dll"):
            shutil.copy(path, SYSTEM_DIRECTORY)
    for command in [
        ("python", "-m", "viewer"),
        (".venv/Scripts/stylevr-view.exe",),
        (".venv/Scripts/stylevr-apply.exe", "--style", "ink", "models/ink.jpg", "out.png"),
        (".venv/Scripts/stylevr-bench.exe", "speed"),
        (".venv/Scripts/stylevr-train.exe", "--style-image", "models/ink.jpg", "--out", "out.onnx"),
        (".venv/Scripts/stylevr-doctor.exe",),
    ]:
        result = run_in_wine(*command)
        output = result.stdout + result.stderr
        assert result.returncode == 1, (command, output)
        assert len(re.findall(rf"Visual C\+\+ redistributable {cause}.*\n.*vc_redist\.x64\.exe", output)) == 1, output
        assert len(output.splitlines()) == 2 or output.count("FAIL") == 1, output


def test_redirected_output_preserves_non_ascii_file_names(tmp_path):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (40, 30)).save(tmp_path / "in" / "Łódź 日本.jpg")
    result = run_in_wine(".venv/Scripts/stylevr-apply.exe", "--style", "ink", f"Z:{tmp_path}/in", f"Z:{tmp_path}/out")
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip().endswith("out\\Łódź 日本.jpg")


def test_every_gpu_library_loads():
    result = run_in_wine(VENV_PYTHON, "-m", "tests.wine.libraries")
    assert re.fullmatch(r"\d\d NVIDIA libraries; failed: \[\]\n", result.stdout), result.stdout + result.stderr


def collect_marked_tests():
    """Returns the node IDs of the tests marked `windows_relevant`."""
    paths = [path for path in ROOT.glob("tests/**/test_*.py") if "windows_relevant" in path.read_text("utf-8")]
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "windows_relevant", *paths]
    listing = subprocess.check_output(command, cwd=ROOT, text=True)
    return list(dict.fromkeys(re.findall(r"^tests/\S+\.py::\w+", listing, re.MULTILINE)))


def test_the_platform_dependent_tests_pass_and_write_nothing_to_the_user_directory():
    user_directory = HOME / "AppData/Local/stylevr"
    shutil.rmtree(user_directory, ignore_errors=True)
    result = run_in_wine("python", "-m", "tests", "-q", *WINDOWS_TEST_PATHS, *collect_marked_tests())
    print(result.stdout)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= MIN_PASSED_COUNT
    assert not user_directory.exists() and not (CLONE / "stylevr-preview.png").exists()
