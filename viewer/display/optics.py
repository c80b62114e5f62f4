"""Simulated headsets. The values are from the public captures in risa2000/hmdgdb."""

from dataclasses import dataclass, replace
from functools import cached_property

from viewer.core.geometry import Eye, Fov, Matrix, Size, create_look_pose


@dataclass(frozen=True)
class Optics:
    eye_size: Size
    left_fov: Fov  # the right eye's is its mirror image
    ipd_m: float
    cant_deg: float = 0.0  # each eye's outward rotation

    @cached_property
    def _head_space_eyes(self) -> tuple[Eye, Eye]:
        left, right, bottom, top = self.left_fov
        return (
            Eye(create_look_pose((-self.ipd_m / 2, 0, 0), self.cant_deg), self.left_fov),
            Eye(create_look_pose((self.ipd_m / 2, 0, 0), -self.cant_deg), Fov(-right, -left, bottom, top)),
        )

    def resize_eyes(self, size: Size | None) -> "Optics":
        """Returns optics for images of `size`. Another aspect ratio extends the FOV, so that pixels stay square."""
        native_size = self.eye_size
        # The same aspect ratio, to within a pixel.
        if not size or abs(size.width * native_size.height - size.height * native_size.width) <= max(native_size):
            return self
        left, right, bottom, top = self.left_fov
        aspect_scale = size.width / size.height * (top - bottom) / (right - left)
        x_scale = max(aspect_scale, 1)
        y_scale = max(1 / aspect_scale, 1)
        return replace(
            self, eye_size=size, left_fov=Fov(left * x_scale, right * x_scale, bottom * y_scale, top * y_scale)
        )

    def compute_eyes(self, head: Matrix) -> tuple[Eye, Eye]:
        left, right = self._head_space_eyes
        return left.transform_by(head), right.transform_by(head)


HEADSETS = {
    "quest3": Optics(Size(2064, 2240), Fov(-1.376, 0.839, -1.428, 0.966), 0.0683),
    "quest2": Optics(Size(2352, 2368), Fov(-1.280, 1.000, -1.192, 1.111), 0.0635),
    "rift-s": Optics(Size(1648, 1776), Fov(-0.966, 1.036, -1.150, 1.000), 0.0630),
    "index": Optics(Size(2468, 2740), Fov(-1.279, 1.259, -1.409, 1.414), 0.0580, cant_deg=5.0),
}
