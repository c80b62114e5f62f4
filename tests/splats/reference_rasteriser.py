"""A CPU rasteriser for splats, written from Kerbl et al. (2023) in float64. It shares no code with the viewer's."""

import numpy as np


def convert_quaternions(quaternions):
    x, y, z, w = quaternions.astype(float).T
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    return np.transpose(rows, (2, 0, 1))


def compute_covariances(splats):
    axes = convert_quaternions(splats.rotations) * splats.scales[:, None]
    return axes @ axes.mT


def rasterise_splats(splats, camera_from_splats, half_tangent, side_px):
    """Returns premultiplied colour in 0..255, and opacity, top row first. The camera looks along -Z.

    As in the paper, splats reach 3 standard deviations. Unlike there, they are sorted by distance and not by depth.
    """
    linear = camera_from_splats[:3, :3]
    centres = splats.positions @ linear.T + camera_from_splats[:3, 3]
    covariances = linear @ compute_covariances(splats) @ linear.T
    focal_px = side_px / (2 * half_tangent)
    colour = np.zeros((side_px, side_px, 3))
    transmittance = np.ones((side_px, side_px))
    pixel_centres = np.arange(side_px) + 0.5

    depths = np.maximum(-centres[:, 2], 1e-9)
    tangents = centres[:, :2] / depths[:, None]
    jacobians = np.dstack(
        [np.tile(np.eye(2), (len(depths), 1, 1)), tangents.clip(-1.3 * half_tangent, 1.3 * half_tangent)]
    )
    jacobians *= (focal_px / depths)[:, None, None]
    projected = jacobians @ covariances @ jacobians.mT + 0.3 * np.eye(2)
    means = side_px / 2 + focal_px * tangents
    extents = 3 * np.sqrt(projected[:, (0, 1), (0, 1)])
    lows, highs = (np.clip(bound, 0, side_px).astype(int) for bound in (means - extents, means + extents + 1))
    indices = np.flatnonzero((depths > 0.05) & (lows < highs).all(1))
    indices = indices[np.argsort(np.linalg.norm(centres[indices], axis=1))]
    for index, conic in zip(indices, np.linalg.inv(projected[indices]), strict=True):
        columns, rows = map(slice, lows[index], highs[index])
        dx = pixel_centres[columns] - means[index, 0]
        dy = pixel_centres[rows, None] - means[index, 1]
        alpha = splats.opacities[index] * np.exp(
            -0.5 * (conic[0, 0] * dx**2 + conic[1, 1] * dy**2) - conic[0, 1] * dx * dy
        )
        weights = transmittance[rows, columns] * np.where(alpha < 1 / 255, 0, alpha)
        colour[rows, columns] += weights[..., None] * splats.colours[index]
        transmittance[rows, columns] -= weights
    return 255 * colour[::-1], 1 - transmittance[::-1]
