"""Loads NVIDIA's libraries for ONNX Runtime's CUDA provider, all from one installation."""

import contextlib
import ctypes
import io
import logging
import platform
from pathlib import Path

import onnxruntime as ort

log = logging.getLogger(__name__)

WHEEL_DIRECTORY = Path(ort.__file__).parents[1] / "nvidia"


def load_cuda_libraries(wheel_directory: Path = WHEEL_DIRECTORY) -> None:
    """Prefers NVIDIA's wheels in `wheel_directory`. A failure is only logged: creating a session then reports it."""
    cudnn_directory = wheel_directory / "cudnn" / "bin"
    has_windows_wheels = platform.system() == "Windows" and cudnn_directory.is_dir()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        # With directory=None, an installed CUDA torch supplies part of cuDNN, in another version than the wheel's.
        ort.preload_dlls(directory="" if has_windows_wheels else None)
    log.debug("CUDA libraries: %s", output.getvalue() or "all loaded")
    if not has_windows_wheels:
        return
    # cuDNN loads its sublibraries and NVRTC by name, and Microsoft Store Python does not search PATH.
    # A module that is already loaded is found first in every search order.
    toolkit_paths = (wheel_directory / "cu13" / "bin" / "x86_64").glob("*.dll")
    for path in sorted([*toolkit_paths, *cudnn_directory.glob("*.dll")]):
        try:
            ctypes.CDLL(str(path))
        except OSError as error:
            log.debug("Cannot load %s: %s", path, error)
