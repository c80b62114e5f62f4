"""The headset display, on OpenXR 1.0 with OpenGL.

Set-up uses pyopenxr's wrappers. Per-frame calls use its raw functions on preallocated structures,
which is several times cheaper and does not raise on results that are not errors.
"""

import importlib
import os

from viewer.core.errors import UserError

# Silence the loader's and Monado's output on each headset search; the viewer's messages give the cause.
os.environ.setdefault("XR_LOADER_DEBUG", "none")
os.environ.setdefault("OXR_NO_PRINTING", "1")


def require_openxr() -> None:
    """Call before importing any module of this package."""
    try:
        importlib.import_module("xr")
    except Exception as error:  # the import loads native libraries, which can raise any exception
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"OpenXR's library does not load ({cause}).\nDelete .venv and install again.") from error
