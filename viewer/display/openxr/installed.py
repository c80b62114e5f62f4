"""Identifies the active OpenXR runtime from its manifest. The API reports it only after the runtime has started."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class InstalledRuntime:
    name: str
    fix_hint: str = "Connect the headset and start its PC software, or make that software the active OpenXR runtime."
    service_name: str = ""  # a process that must be running before a connection is retried

    def is_service_ready(self) -> bool:
        """Without this check, each retry would restart a closed SteamVR or fill the terminal with Monado's output."""
        names = (process.info["name"] or "" for process in psutil.process_iter(["name"]))
        return not self.service_name or any(name.startswith(self.service_name) for name in names)


_SWITCH_HINT = "If the headset uses other software, make that the active OpenXR runtime."
# Keyed by a substring of the manifest's path or text. WiVRn's manifest mentions Monado, so it comes first.
_KNOWN_RUNTIMES = {
    "steamxr": InstalledRuntime("SteamVR", f"Connect the headset and start SteamVR. {_SWITCH_HINT}", "vrserver"),
    "virtualdesktop": InstalledRuntime(
        "Virtual Desktop", f"Connect from Virtual Desktop in the headset. {_SWITCH_HINT}"
    ),
    "oculus": InstalledRuntime("Meta Quest Link", f"Connect the headset and start Link inside it. {_SWITCH_HINT}"),
    "wivrn": InstalledRuntime("WiVRn", "Start the WiVRn server and connect from the headset.", "wivrn-server"),
    "monado": InstalledRuntime("Monado", "Connect the headset and start monado-service.", "monado-service"),
}


def find_active_runtime() -> InstalledRuntime | None:
    manifest = next((path for path in _list_manifest_paths() if path.is_file()), None)
    if manifest is None:
        return None
    try:
        runtime = json.loads(manifest.read_bytes())["runtime"]
        name = runtime.get("name", manifest.stem)
        library = runtime["library_path"]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return InstalledRuntime(
            f"The runtime of {manifest}", "That file cannot be read. Reinstall the headset's PC software."
        )
    search_text = f"{manifest.resolve().name} {Path(library).name} {name}".lower()
    return next(
        (known_runtime for keyword, known_runtime in _KNOWN_RUNTIMES.items() if keyword in search_text),
        InstalledRuntime(name),
    )


def _list_manifest_paths() -> list[Path]:
    """Returns the OpenXR loader's search paths, in priority order."""
    if override := os.environ.get("XR_RUNTIME_JSON"):
        return [Path(override)]
    if sys.platform == "win32":
        import winreg

        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SOFTWARE\Khronos\OpenXR\1") as key:
                return [Path(winreg.QueryValueEx(key, "ActiveRuntime")[0])]
        except OSError:
            return []
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    directories = [config_home, *(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    names = (f"active_runtime.{os.uname().machine}.json", "active_runtime.json")
    return [Path(directory, "openxr/1", name) for directory in directories for name in names]
