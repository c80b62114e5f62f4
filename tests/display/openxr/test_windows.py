"""Runtime lookup in a fake Windows registry."""

import json
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from viewer.display.openxr import installed


@pytest.mark.parametrize(
    ("file", "runtime", "name"),
    [
        ("oculus_openxr_64.json", {"library_path": ".\\LibOVRRTImpl64_1.dll"}, "Meta Quest Link"),
        ("steamxr_win64.json", {"library_path": "bin\\vrclient_x64.dll", "name": "SteamVR"}, "SteamVR"),
        ("other.json", {"library_path": "other.dll", "name": "Another"}, "Another"),
        ("broken.json", None, "broken.json"),
    ],
)
def test_the_active_runtime_is_named_from_the_registry(monkeypatch, tmp_path, file, runtime, name):
    (tmp_path / file).write_text(json.dumps({"runtime": runtime}), encoding="utf-8-sig")
    keys = {(r"SOFTWARE\Khronos\OpenXR\1", "ActiveRuntime"): (str(tmp_path / file), 1)}
    winreg = SimpleNamespace(
        HKEY_LOCAL_MACHINE=0, OpenKey=lambda _, key: nullcontext(key), QueryValueEx=lambda *key: keys[key]
    )
    monkeypatch.setitem(sys.modules, "winreg", winreg)
    monkeypatch.setattr(installed, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.delenv("XR_RUNTIME_JSON", raising=False)
    assert installed.find_active_runtime().name.endswith(name)
