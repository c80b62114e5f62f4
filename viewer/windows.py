"""Windows-specific code. It runs before anything is installed, so it uses only the standard library."""

from __future__ import annotations

import ctypes
import errno
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from viewer.core.errors import UserError

MIN_REDISTRIBUTABLE_VERSION = (14, 38)  # with 14.29, importing ONNX Runtime terminates the process without a message
_REDISTRIBUTABLE_FIX_HINT = "Install https://aka.ms/vs/17/release/vc_redist.x64.exe from Microsoft, and run this again."
_MAX_PATH_LENGTH = 32768
_MAX_DIRECTORY_LENGTH = 247  # unless LongPathsEnabled is set
_TORCH_DIRECTORY_LENGTH = 156  # of the deepest directory in torch 2.13.0's wheel
_CTRL_CLOSE_EVENT = 2  # the log-off and shutdown events have higher values


def require_redistributable() -> None:
    """Raises UserError without a recent Visual C++ runtime: ONNX Runtime needs it, and Windows and Python lack it."""
    if sys.platform != "win32":
        return
    try:
        library, _ = (ctypes.WinDLL(name) for name in ("msvcp140.dll", "msvcp140_1.dll"))
    except OSError:
        raise UserError(
            f"Microsoft's Visual C++ redistributable is not installed.\n{_REDISTRIBUTABLE_FIX_HINT}"
        ) from None
    path = ctypes.create_unicode_buffer(_MAX_PATH_LENGTH)
    version_info = ctypes.create_string_buffer(1 << 16)
    ctypes.windll.kernel32.GetModuleFileNameW(ctypes.c_void_p(library._handle), path, len(path))
    ctypes.windll.version.GetFileVersionInfoW(path, 0, len(version_info), version_info)
    fixed_info = ctypes.POINTER(ctypes.c_uint32)()  # VS_FIXEDFILEINFO, whose third word is the major and minor version
    if ctypes.windll.version.VerQueryValueW(
        version_info, "\\", ctypes.byref(fixed_info), ctypes.byref(ctypes.c_uint())
    ):
        major, minor = divmod(fixed_info[2], 1 << 16)
        if (major, minor) < MIN_REDISTRIBUTABLE_VERSION:
            raise UserError(
                f"Microsoft's Visual C++ redistributable is too old: {path.value} is version {major}.{minor}.\n"
                + _REDISTRIBUTABLE_FIX_HINT
            )


def get_ascii_path(path: str) -> str:
    """Returns the 8.3 form of a non-ASCII `path`, if the drive has one, for libraries that misread such paths."""
    if sys.platform != "win32" or path.isascii():
        return path
    short_path = ctypes.create_unicode_buffer(_MAX_PATH_LENGTH)
    return short_path.value if ctypes.windll.kernel32.GetShortPathNameW(path, short_path, len(short_path)) else path


def get_extended_path(path: Path) -> str:
    """Returns absolute `path` in the form that is exempt from MAX_PATH, if it is on a Windows drive."""
    return f"\\\\?\\{path}" if path.drive.endswith(":") else str(path)


def require_torch_path_length(
    directory: Path, subdirectory: str, fix_hint: str = "Move StyleVR's clone to a path"
) -> None:
    """Raises UserError if torch's paths would be too long below `directory / subdirectory`.

    It creates and removes a directory of that length in `directory`, which must exist, so the system decides.
    """
    probe_path = directory / ("x" * (len(subdirectory) + len("/") + _TORCH_DIRECTORY_LENGTH))
    excess_length = len(str(probe_path)) - _MAX_DIRECTORY_LENGTH
    if excess_length <= 0:
        return
    try:
        probe_path.mkdir(exist_ok=True)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):  # Python maps WinError 206 to ENOENT
            raise
        raise UserError(
            f"torch cannot be installed below {directory}: its paths would exceed Windows' length limit.\n"
            f"{fix_hint} at least {excess_length} characters shorter, or set LongPathsEnabled to 1 in the registry key "
            r"HKLM\SYSTEM\CurrentControlSet\Control\FileSystem."
        ) from error
    with suppress(OSError):
        probe_path.rmdir()


@contextmanager
def handle_console_close(on_close: Callable[[], Any]) -> Iterator[None]:
    """Calls `on_close` if the console is closed, which terminates the process without running `finally` blocks."""
    if sys.platform != "win32":
        yield
        return

    @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)
    def handle_event(event: int) -> bool:
        if event >= _CTRL_CLOSE_EVENT:
            on_close()
        return False

    ctypes.windll.kernel32.SetConsoleCtrlHandler(handle_event, True)
    try:
        yield
    finally:
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handle_event, False)
