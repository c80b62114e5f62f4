"""Result handling for raw OpenXR calls."""

import xr


def check_result(result: xr.Result) -> xr.Result:
    """Raises for an error code. Returns any success code."""
    if result < 0:
        raise xr.check_result(result)
    return result


def get_error_name(error: Exception) -> str:
    """Returns the XR_ERROR_... name, which a user can search for."""
    result = error.get_result_enum() if isinstance(error, xr.exception.ResultException) else None
    return f"XR_{result.name}" if result else type(error).__name__
