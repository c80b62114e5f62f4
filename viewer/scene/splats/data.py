"""A set of 3D Gaussians (Kerbl et al., 2023), with one colour each: higher spherical harmonics are not stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix

_ARRAY_FIELDS = ("positions", "scales", "rotations", "colours", "opacities")
_SIMILARITY_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Splats:
    positions: NDArray[np.floating]  # (N, 3); float64 where a file's map coordinates need it
    scales: NDArray[np.float32]  # (N, 3): the standard deviation along each local axis
    rotations: NDArray[np.float32]  # (N, 4): unit quaternions, x, y, z, w
    colours: NDArray[np.float32]  # (N, 3): sRGB-encoded, and blended in that space; may exceed 1
    opacities: NDArray[np.float32]  # (N,): at the centre
    is_antialiased: bool = False  # trained with a low-pass filter that preserves each splat's total opacity
    expected_up: tuple[float, float, float] = (0.0, -1.0, 0.0)  # the format's convention, which many files violate

    def __len__(self) -> int:
        return len(self.positions)

    def select_rows(self, indices: NDArray) -> "Splats":
        return replace(self, **{name: getattr(self, name).take(indices, 0) for name in _ARRAY_FIELDS})

    def compute_axes(self) -> NDArray[np.float32]:
        """Returns (N, 3, 3) matrices whose columns are the principal axes, scaled by their standard deviations."""
        from scipy.spatial.transform import Rotation

        return Rotation.from_quat(self.rotations).as_matrix().astype(np.float32) * self.scales[:, None]

    def compute_coverage_areas(self) -> NDArray[np.float32]:
        """Returns the integral of each splat's opacity over the plane of its two longest axes."""
        x, y, z = self.scales.T
        return np.float32(2 * np.pi) * self.opacities * np.maximum(np.maximum(x * y, y * z), x * z)

    def transform_by(self, matrix: Matrix) -> "Splats":
        """Applies an affine transform, which may mirror or shear."""
        from scipy.spatial.transform import Rotation

        linear = matrix[:3, :3]
        positions = self.positions @ linear.T + matrix[:3, 3]
        largest, _, smallest = np.linalg.svd(linear, compute_uv=False)
        # A Gaussian is symmetric, so negating all three axes turns a reflection into an equivalent rotation.
        if largest - smallest < _SIMILARITY_TOLERANCE * largest:
            rotation = Rotation.from_matrix(linear / np.cbrt(np.linalg.det(linear)))
            # Multiplying by one quaternion is a linear map, given by its products with the basis quaternions.
            rotations = self.rotations @ (rotation * Rotation.from_quat(np.eye(4))).as_quat().astype(np.float32)
            scales = self.scales * np.float32(largest)
        else:
            axes, scales, _ = np.linalg.svd(linear.astype(np.float32) @ self.compute_axes())
            rotations = Rotation.from_matrix(axes * np.linalg.det(axes)[:, None, None]).as_quat().astype(np.float32)
        return replace(self, positions=positions, scales=scales, rotations=rotations)


def concatenate_splats(parts: Sequence[Splats]) -> Splats:
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAY_FIELDS}
    return replace(parts[0], **arrays)


@dataclass(frozen=True, eq=False)
class SplatScan:
    """The splats of a loaded scene, in world space."""

    splats: Splats
    digest: str  # of the file's splats, independent of the placement
    ground_colour: tuple[float, float, float]  # sRGB-encoded; of the generated ground around the scan
    enclosure_colour: tuple[float, float, float] | None  # sRGB-encoded; replaces the sky behind a closed room
