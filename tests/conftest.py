import functools
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["PYOPENGL_ERROR_CHECKING"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core, and the idle threads of OpenBLAS and torch would spin on the other worker's.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

from viewer.bootstrap import ROOT
from viewer.core.errors import UserError
from viewer.gl import program_cache
from viewer.gl.headless import create_headless_context

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

# The modules of `-m quick`, by directory: glob patterns of the name after "test_". They take under a minute in total.
QUICK_MODULES = {
    "tests": ["layout"],
    "app": ["apply", "apply_images", "reloading", "targets_and_replay"],
    "benchmark": ["comfort"],
    "brush": ["canvas", "strokes"],
    "display": ["*"],
    "doctor": ["*"],
    "gl": ["*"],
    "inference": ["cuda_libraries", "partition", "unit_ranges"],
    "io": ["*"],
    "live_training": ["image_styles"],
    "openxr": ["*"],
    "recording": ["*"],
    "render": ["scene_*"],
    "scene": ["cache", "framing", "hand", "load_gltf", "material_colours", "obj_parser", "selection", "texture_lookup"],
    "stylize": ["governor", "scheduler"],
    "train": ["discriminator", "downloads", "losses", "networks", "optimiser", "style_image"],
    "ui": ["actions", "controller"],
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.path.match(f"test_{pattern}.py") for pattern in QUICK_MODULES.get(item.path.parent.name, ())):
            item.add_marker("quick")


def pytest_collection_finish():
    gc.freeze()  # full collections then skip the objects of torch, scipy and the other imported modules


def skip_or_fail_in_ci(reason):
    """Skips a test that this machine cannot run. A CI machine must be able to run it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def _isolate_state_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("STYLEVR_STATE", str(tmp_path_factory.mktemp("state")))


@functools.cache
def get_shared_context_factory():
    """An `eglCreateContext` that returns the same context at every call."""
    from OpenGL import EGL

    create_context = EGL.eglCreateContext
    contexts = []

    def get_context(*arguments):
        if not any(contexts):
            contexts[:] = [create_context(*arguments)]
        return contexts[0]

    return get_context


@pytest.fixture(autouse=True)
def _share_gl_context(request, tmp_path_factory, monkeypatch):
    """All tests of a process share one context and one program cache, which makes a short viewer run 3x as fast."""
    if request.node.get_closest_marker("fresh_gl_context"):
        return
    monkeypatch.setattr(program_cache, "get_cache_directory", tmp_path_factory.getbasetemp)
    monkeypatch.setattr("viewer.motifs.store.get_cache_directory", tmp_path_factory.getbasetemp)
    monkeypatch.setattr("viewer.scene.cache.get_cache_directory", tmp_path_factory.getbasetemp)
    if sys.platform == "linux":
        monkeypatch.setattr("OpenGL.EGL.eglCreateContext", get_shared_context_factory())
        monkeypatch.setattr("OpenGL.EGL.eglDestroyContext", lambda display, context: None)


@pytest.fixture
def gl():
    """A current OpenGL context."""
    with create_headless_context():
        yield


@pytest.fixture
def cuda_device():
    from viewer.inference.backends.interop_cuda import initialise_driver

    try:
        initialise_driver()
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def third_party_data():
    """Scenes, nets, paintings and photos that the project does not ship."""
    if not os.environ.get("STYLEVR_TEST_DATA"):
        pytest.skip("set STYLEVR_TEST_DATA to a directory of third-party scenes, nets, paintings and photos")
    return Path(os.environ["STYLEVR_TEST_DATA"])


def copy_working_tree(output_directory):
    """Copies every file that a commit made now would contain."""
    listing = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for name in os.fsdecode(listing).split("\0"):
        if (ROOT / name).is_file():
            (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, output_directory / name)
