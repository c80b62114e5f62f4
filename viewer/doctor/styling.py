"""The checks of inference and stylization. They need a current GL context."""

import time
from collections.abc import Iterator
from importlib import metadata

import onnxruntime as ort
from PIL import Image

from viewer.benchmark.report import format_table
from viewer.benchmark.speed import SpeedBenchmark
from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.core.settings import DEFAULT_GRAIN, Settings
from viewer.display.optics import HEADSETS
from viewer.doctor.findings import CheckResult
from viewer.gl.context import is_software_renderer
from viewer.inference.backends import interop_cuda
from viewer.inference.backends.registry import BACKENDS
from viewer.inference.crash_marker import describe_previous_crash
from viewer.inference.session_cache import SessionCache
from viewer.inference.style_files import DEFAULT_STYLE_NAME, find_styles
from viewer.stylize.image_stylizer import ImageStylizer
from viewer.stylize.lens_warp import LENS_WARP, compute_warped_size
from viewer.stylize.scale_pass import compute_default_style_scale
from viewer.stylize.stylizer import Stylizer

_RUNTIME_PACKAGES = ("onnxruntime-gpu", "onnxruntime", "onnxruntime-directml", "onnxruntime-openvino")


def check_compute_stack() -> Iterator[CheckResult]:
    """Tests CUDA even after a previous crash in it, as `--backend cuda` does."""
    yield check_runtime_packages()
    yield CheckResult("ONNX Runtime", True, ", ".join(ort.get_available_providers()))
    for name in BACKENDS:
        if crash := describe_previous_crash(name):
            yield CheckResult("Last start", False, f"{name}: {crash}")
    checks = {
        "NVIDIA driver": interop_cuda.initialise_driver,
        "Same GPU": lambda: f"OpenGL and CUDA both use the {interop_cuda.get_gl_device()[1]}",
        "CUDA backend": _run_cuda_self_test,
    }
    for topic, run_check in checks.items():
        try:
            yield CheckResult(topic, True, run_check())
        except UserError as error:
            yield CheckResult(topic, False, str(error))
            return


def check_runtime_packages() -> CheckResult:
    """ONNX Runtime's packages all install into the same directory, so a second one breaks the first."""
    installed = [
        f"{name} {distribution.version}"
        for name in _RUNTIME_PACKAGES
        for distribution in metadata.distributions(name=name)
    ]
    if len(installed) == 1 and installed[0].startswith("onnxruntime-gpu "):
        return CheckResult("Packages", True, installed[0])
    fix_hint = f"Run `pip uninstall {' '.join(_RUNTIME_PACKAGES)}`, then install StyleVR again."
    return CheckResult(
        "Packages", False, f"Only onnxruntime-gpu should be installed; found {', '.join(installed)}.\n{fix_hint}"
    )


def _run_cuda_self_test() -> str:
    with SessionCache("cuda") as session_cache, Stylizer(session_cache) as stylizer:
        stylizer.prepare_sessions(wait=True)
    return str(session_cache.self_test_result)


def check_stylization() -> CheckResult:
    optics = HEADSETS["quest3"]
    planar_size = optics.eye_size.scale_by(compute_default_style_scale(optics.left_fov, optics.eye_size))
    size = compute_warped_size(optics.left_fov, planar_size, LENS_WARP)
    image = Image.radial_gradient("L").resize(size).convert("RGB")
    try:
        style = find_styles(())[0]
        with ImageStylizer(style, "auto", 1.0, DEFAULT_GRAIN) as stylizer:
            stylizer.stylize_image(image)
            start_s = time.perf_counter()
            stylizer.stylize_image(image)
            elapsed_ms = 1000 * (time.perf_counter() - start_s)
            backend_name = stylizer.session_cache.backend.name
            self_test_result = stylizer.session_cache.self_test_result
    except UserError as error:
        return CheckResult("Styling", False, str(error))
    text = f"{style.name} at {size} on {backend_name}: {elapsed_ms:.0f} ms with upload and read-back"
    return CheckResult(
        "Styling", True, f"{text}\n{self_test_result}" if self_test_result and "CUDA" not in backend_name else text
    )


def measure_stage_times(eye_size: Size | None) -> CheckResult:
    """Times the test room at `eye_size` (a Quest 3's if None), with the job schedule of a GTX 1660 Ti."""
    optics = HEADSETS["quest3"]
    frame_count = 64
    if is_software_renderer():  # the full measurement would take minutes
        eye_size = optics.eye_size.scale_by(0.1)
        frame_count = 8
    benchmark = SpeedBenchmark(Settings(styles=[DEFAULT_STYLE_NAME]), optics, eye_size, frame_count, "look-about")
    description, rows = benchmark.measure_stages()
    return CheckResult("Stages", True, f"{description}\n{format_table(rows)}")
