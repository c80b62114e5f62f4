"""Error messages for media that cannot be displayed as a panorama, each with the conversion that fixes it."""

from viewer.core.errors import UserError
from viewer.core.settings import PROJECTIONS


class UnsupportedProjection(UserError):
    """The file is a panorama, but it is not equirectangular."""


def _format_conversion(v360_options: str, projection: str) -> str:
    return (
        f"`ffmpeg -i INPUT -vf v360={v360_options} OUTPUT` (.mp4 or .jpg), and open that with --projection {projection}"
    )


_FISHEYE_OPTIONS = "fisheye:he:ih_fov=180:iv_fov=180"
_STEREO_FISHEYE_CONVERSION = _format_conversion(f"{_FISHEYE_OPTIONS}:in_stereo=sbs:out_stereo=sbs", "180-sbs")
_EXPORT_HINT = "Export it as equirectangular from the camera's software"

DUAL_FISHEYE = (
    f"it has two unstitched fisheye views. {_EXPORT_HINT}, or convert it.\n"
    f"From a 360° camera: {_format_conversion('dfisheye:e:ih_fov=190:iv_fov=190:yaw=180', '360')}.\n"
    f"From a VR180 camera: {_STEREO_FISHEYE_CONVERSION}."
)
FISHEYE = f"it is a fisheye view. {_EXPORT_HINT}.\nOr run {_format_conversion(_FISHEYE_OPTIONS, '180')}."
CUBE_MAP = f"it has cube faces, and must be equirectangular.\nRun {_format_conversion('c3x2:e', '360')}."
EQUI_ANGULAR_CUBE_MAP = (
    "it is an equi-angular cube map (EAC), as YouTube serves, and must be equirectangular.\n"
    f"Run {_format_conversion('eac:e', '360')}."
)
MESH = (
    f"its metadata declares a mesh projection, which VR180 cameras use for fisheye views. {_EXPORT_HINT}.\n"
    f"Or run {_STEREO_FISHEYE_CONVERSION}."
)
SPATIAL_VIDEO = "it is a flat spatial video, with an ordinary lens's field of view. To stylize it, use stylevr-apply."

_PROJECTION_HINT = f"If it is a 360° or 180° panorama, specify --projection ({', '.join(PROJECTIONS)})."
FLAT_VIDEO = f"it looks like a flat video. To stylize it, use stylevr-apply.\n{_PROJECTION_HINT}"
FLAT_IMAGE = (
    "it looks like a flat picture. To paint the world with it, use --style; to stylize it, stylevr-apply.\n"
    + _PROJECTION_HINT
)
