"""Which DLLs are loaded on Windows. ONNX Runtime's real `preload_dlls` runs on generated, empty libraries."""

import ctypes
import platform
import sys
from pathlib import Path

import onnxruntime as ort
import pytest

from viewer.inference.backends.cuda_libraries import load_cuda_libraries

CUDNN_NAMES = ["cudnn64_9.dll", "cudnn_graph64_9.dll", "cudnn_cnn64_9.dll", "cudnn_ext64_9.dll"]
WHEEL_FILES = [*(f"cudnn/bin/{name}" for name in CUDNN_NAMES), "cu13/bin/x86_64/nvrtc64_130_0.dll"]


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return {directory / name for name in names}


@pytest.fixture
def loaded_paths(tmp_path, monkeypatch):
    """The absolute paths that are loaded, with a CUDA build of torch installed in `tmp_path`."""
    torch_files = [f"torch/lib/{name}" for name in CUDNN_NAMES]
    create_files(tmp_path, [*torch_files, "torch/__init__.py", "torch-2.13.0+cu130.dist-info/METADATA"])
    metadata_directory = tmp_path / "torch-2.13.0+cu130.dist-info"
    (metadata_directory / "METADATA").write_text("Name: torch\nVersion: 2.13.0+cu130\n")
    (metadata_directory / "RECORD").write_text("torch/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setattr(ort, "__file__", str(tmp_path / "onnxruntime" / "__init__.py"))
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    paths = set()
    monkeypatch.setattr(ctypes, "CDLL", lambda name: paths.add(Path(name)) if Path(name).is_absolute() else None)
    return paths


def test_every_library_of_the_wheels_is_loaded_by_absolute_path_and_none_from_torch(tmp_path, loaded_paths):
    expected = create_files(tmp_path / "nvidia", WHEEL_FILES)
    load_cuda_libraries(tmp_path / "nvidia")
    assert loaded_paths == expected


def test_without_the_wheels_torch_supplies_cudnn(tmp_path, loaded_paths):
    load_cuda_libraries(tmp_path / "nvidia")
    assert {path.parent for path in loaded_paths} == {tmp_path / "torch" / "lib"}
