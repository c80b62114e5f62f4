"""Loss terms and image operations for the recipes. Images are NCHW."""

import math

import torch
from torch import Tensor
from torch.nn import functional

STEREO_STRETCH = 0.1  # fraction of the height
MIN_CONTRAST_LEVELS = 7.0  # strokes may replace a structure with less contrast than this


def compute_covariance(features: Tensor) -> Tensor:
    """Returns Gram matrices of the mean-centred `features`, which excludes each image's mean colour."""
    return compute_gram(features - features.mean((2, 3), keepdim=True))


def compute_coverage_loss(matrices: Tensor, target: Tensor) -> Tensor:
    """Returns the mean squared deficit of the projection of each matrix onto `target`.

    It is 1 for zero matrices, and 0 if each projection reaches `target`.
    """
    return (1 - (matrices * target).sum((1, 2)) / target.square().sum()).clamp(min=0).square().mean()


def compute_mse(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).square().mean(dtype=torch.float32)


def compute_gram(features: Tensor) -> Tensor:
    """Returns (N, C, C) in float32: the mean over positions of the product of each pair of channels."""
    batch_size, channels, height, width = features.shape
    # Splitting into strips raises GPU occupancy when there are few channels, and averages out bfloat16 rounding.
    strip_count = math.gcd(height, max(1, 1024 // channels))
    rows = features.permute(0, 2, 3, 1).reshape(batch_size * strip_count, -1, channels)
    return (rows.mT @ rows).unflatten(0, (batch_size, strip_count)).sum(1, dtype=torch.float32) / (height * width)


def warp_stereo_pair(images: Tensor) -> Tensor:
    """Returns 2N perspective warps: N with the left edge stretched about its centre, then N with the right edge."""
    batch_size, _, height, width = images.shape
    y, x = torch.meshgrid(
        *((2 * torch.arange(side, device=images.device) + 1) / side - 1 for side in (height, width)), indexing="ij"
    )
    warps = []
    for side in (-1, 1):
        # The homography that fixes the opposite edge and shrinks this edge's source by 1 + STEREO_STRETCH.
        towards_edge = STEREO_STRETCH * (1 + side * x) / 2
        grid = torch.stack([x + side * towards_edge, y], -1) / (1 + towards_edge)[..., None]
        grid = grid.expand(batch_size, -1, -1, -1)
        warps.append(functional.grid_sample(images, grid, padding_mode="border", align_corners=False))
    return torch.cat(warps)


def extract_window(images: Tensor, offset: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Returns the square window with top left at `offset` (down, right), and a mask of its in-bounds pixels."""
    indices = offset[:, None] + torch.arange(side, device=images.device)
    clamped_indices = indices.clamp(0, images.shape[-1] - 1)
    is_inside = indices == clamped_indices
    return images.index_select(2, clamped_indices[0]).index_select(3, clamped_indices[1]), is_inside[
        0, :, None
    ] & is_inside[1]


def compute_tile_pattern(images: Tensor, side: int) -> Tensor:
    """Returns (C, side, side): the mean of all tiles of `images`, minus its mean colour."""
    tile = images.unflatten(3, (-1, side)).unflatten(2, (-1, side)).mean((0, 2, 4))
    return tile - tile.mean((1, 2), keepdim=True)


def crop_margin(images: Tensor, margin: int) -> Tensor:
    return images[..., margin:-margin, margin:-margin]


def compute_matrix_power(symmetric: Tensor, power: float, eigenvalue_offset: float = 0.0) -> Tensor:
    """Adds `eigenvalue_offset` to every eigenvalue before raising it to `power`."""
    values, vectors = torch.linalg.eigh(symmetric.double().cpu())
    return ((vectors * (values.clamp(min=0) + eigenvalue_offset) ** power) @ vectors.T).to(symmetric)


def apply_low_pass_filter(images: Tensor, cell_px: int) -> Tensor:
    """Removes detail smaller than `cell_px`, such as strokes."""
    return functional.interpolate(functional.avg_pool2d(images, cell_px), images.shape[2:], mode="bilinear")


def compute_local_contrast(images: Tensor) -> Tensor:
    """Returns the mean absolute difference between pixels two apart, in each 8x8 cell."""
    differences = (images[..., 2:, 2:] - images[..., :-2, 2:]).abs() + (
        images[..., 2:, 2:] - images[..., 2:, :-2]
    ).abs()
    return functional.avg_pool2d(differences.mean(1, keepdim=True) / 2, 8, ceil_mode=True)


def compute_structure_loss(stylized: Tensor, scene: Tensor) -> Tensor:
    """Returns the mean squared fraction of the local detail of `scene` that `stylized` lacks.

    Only the component that correlates with the scene's detail counts, so strokes on a plain wall are not penalised.
    """
    half_size_images = [functional.avg_pool2d(images, 2) for images in (stylized, scene)]
    stylized_detail, scene_detail = (
        image - functional.avg_pool2d(image, 5, 1, 2, count_include_pad=False) for image in half_size_images
    )
    correlation, energy = (
        functional.avg_pool2d((scene_detail * detail).mean(1, keepdim=True), 4)
        for detail in (stylized_detail, scene_detail)
    )
    return ((energy - correlation).clamp(min=0) / (energy + MIN_CONTRAST_LEVELS**2)).square().mean()


def compute_chroma_loss(stylized: Tensor, scene: Tensor) -> Tensor:
    """Returns the variance of the chroma of `stylized` among neighbouring strokes, where `scene` is plain."""
    stylized_deviation, scene_deviation = (
        cells - functional.avg_pool2d(cells, 5, 1, 2, count_include_pad=False)
        for cells in (functional.avg_pool2d(images, 8) for images in (stylized, scene))
    )
    chroma_deviation = stylized_deviation - stylized_deviation.mean(1, keepdim=True)
    plainness = 1 / (1 + scene_deviation.square().mean(1, keepdim=True) / MIN_CONTRAST_LEVELS**2)
    return (plainness * chroma_deviation.square()).mean()


def compute_orientations(images: Tensor, radius: int) -> Tensor:
    """Returns (N, 2, H / 4, W / 4): the dominant orientation within `radius` cells, as a double-angle vector.

    Its length is the orientation's coherence.
    """
    grey = functional.pad(functional.avg_pool2d(images.mean(1, keepdim=True), 2), [1] * 4, "replicate")
    gradient_x, gradient_y = (3 * taps[0] + 10 * taps[1] + 3 * taps[2] for taps in _compute_differences(grey))
    structure_tensor = functional.avg_pool2d(
        torch.cat([gradient_x**2 - gradient_y**2, 2 * gradient_x * gradient_y, gradient_x**2 + gradient_y**2], 1), 2
    )
    for _ in range(2):
        structure_tensor = functional.avg_pool2d(structure_tensor, 2 * radius + 1, 1, radius, count_include_pad=False)
    return structure_tensor[:, :2] / (structure_tensor[:, 2:] + 32**2)


def _compute_differences(grey: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the horizontal differences of three adjacent rows, and the vertical differences of three columns.

    They are the taps of the Scharr filter, which is nearly isotropic.
    """
    gradient_x = grey[..., 2:] - grey[..., :-2]
    gradient_y = grey[..., 2:, :] - grey[..., :-2, :]
    height = gradient_y.shape[2]
    width = gradient_x.shape[3]
    return [gradient_x.narrow(2, offset, height) for offset in range(3)], [
        gradient_y.narrow(3, offset, width) for offset in range(3)
    ]


def compute_orientation_loss(stylized: Tensor, scene: Tensor) -> Tensor:
    """Returns 0 if strokes are parallel to the contours of `scene`, and 2 if they are perpendicular."""
    target = compute_orientations(scene, radius=2)
    coherence = target.norm(dim=1, keepdim=True)
    return (
        (coherence - (target * compute_orientations(stylized, radius=1)).sum(1, keepdim=True)) / (coherence + 0.15)
    ).mean()
