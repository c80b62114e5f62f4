"""Trains a recurrent net without unrolling: each crop's output is stored, and is an input of a later step.

Each batch slot cycles through several clips. A clip advances by one view each time it is used, until its episode ends.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from train.losses.terms import crop_margin, extract_window

CLIPS_PER_BATCH_SLOT = 8
# In episode steps, by batch slot. Short episodes train the start from an empty history, and long ones train long-term
# stability.
EPISODE_LENGTHS = (12, 6, 48, 2)
HISTORY_WEIGHT = 0.65  # weight of the history in the stored output; the viewer's accumulation pass uses a higher one
FLOW_PERTURBATION_PROBABILITY = 0.3
_BORDER_PX = 10  # output this close to a border is not stored


def append_memory_channels(images: Tensor, history: Tensor, confidence: Tensor) -> Tensor:
    """Returns the seven input channels of a recurrent net, as the viewer's scale pass computes them."""
    return torch.cat([images, confidence * (history - images), 255 * confidence], 1)


def get_buffer_indices(step: int, batch_size: int) -> NDArray[np.int64]:
    return step % CLIPS_PER_BATCH_SLOT * batch_size + np.arange(batch_size)


def get_episode_step(step: int, batch_slot: int) -> tuple[int, int]:
    """Returns (episode_id, step_in_episode) for `batch_slot` at training step `step`."""
    cycle, clip_index = divmod(step, CLIPS_PER_BATCH_SLOT)
    episode_length = EPISODE_LENGTHS[batch_slot % len(EPISODE_LENGTHS)]
    phase = clip_index * episode_length // CLIPS_PER_BATCH_SLOT  # staggers the ends of the episodes
    episode, episode_step = divmod(cycle + phase, episode_length)
    return episode * CLIPS_PER_BATCH_SLOT + clip_index, min(episode_step, cycle)


def sample_view_sequence(view_count: int, episode_step: int, rng: np.random.Generator) -> list[int]:
    """Returns an episode's view indices up to `episode_step`: back and forth along the clip, with pauses.

    Most episodes start at the first view, so that a walk continues in one direction for as long as possible.
    """
    if view_count == 1:
        return [0] * (episode_step + 1)
    period = 2 * view_count - 2
    start = 0 if rng.random() < 0.7 else rng.integers(period)
    positions = start + np.cumsum([0, *(rng.random(episode_step) > 0.1)])
    return (view_count - 1 - np.abs(positions % period - view_count + 1)).tolist()


def augment_confidence(confidence: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """Sometimes reduces `confidence`, or zeroes it beyond an edge (head rotation) or in a strip (disocclusion)."""
    confidence = confidence * np.float32(rng.uniform(0.3, 1) if rng.random() < 0.1 else 1)
    if rng.random() < 0.2:
        y, x = np.ogrid[: len(confidence), : len(confidence)]
        angle = rng.uniform(0, 2 * np.pi)
        edge_distance = (
            (x - len(confidence) / 2) * np.cos(angle) + (y - len(confidence) / 2) * np.sin(angle) - rng.uniform(-20, 50)
        )
        width = rng.uniform(4, 24) if rng.random() < 0.4 else np.inf
        confidence = confidence * np.clip(np.maximum(-edge_distance, edge_distance - width) / rng.uniform(1, 12), 0, 1)
    return confidence.astype(np.float32)


def perturb_flow(flow: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """Sometimes displaces a patch of `flow` in place, to simulate stretched strokes and ghosting.

    Returns a mask that is 1 where `flow` is unchanged. The mask is not an input of the net, which learns to keep
    displaced history on a plain wall and to discard it where it contradicts the scene.
    """
    side = len(flow)
    if rng.random() > FLOW_PERTURBATION_PROBABILITY:
        return np.ones((side, side), np.float32)
    y, x = (axis - rng.uniform(0.25, 0.75) * side for axis in np.ogrid[:side, :side])
    patch = np.clip((rng.uniform(0.1, 0.25) * side - np.hypot(x, y)) / 10, 0, 1).astype(np.float32)
    flow += patch[..., None] * rng.normal(0, 4, 2).astype(np.float32) * 2 / side
    return (patch == 0).astype(np.float32)


class ReplayBuffer:
    """The latest output for each buffer index, with a validity mask in the fourth channel."""

    def __init__(self, batch_size: int, side: int, device: torch.device) -> None:
        self.outputs = torch.zeros(CLIPS_PER_BATCH_SLOT * batch_size, 4, side, side, dtype=torch.uint8, device=device)

    def reproject_history(self, buffer_indices: Tensor, flow: Tensor, confidence: Tensor) -> Tensor:
        """Returns the stored outputs warped by `flow`, with their confidence in the fourth channel."""
        stored = self.outputs.index_select(0, buffer_indices).float()
        reprojected = functional.grid_sample(stored, flow, "bicubic", align_corners=False).clamp(0, 255)
        return torch.cat(
            [reprojected[:, :3], (reprojected[:, 3:] / 64 - 3).clamp(min=0) * confidence[:, None] / (255 / 64 - 3)], 1
        )

    def store_outputs(
        self, buffer_indices: Tensor, stylized: Tensor, history: Tensor, confidence: Tensor, corner: Tensor
    ) -> None:
        """Blends `stylized` with `history` and stores it. Both are windows of the crops, with top left at `corner`."""
        blended = crop_margin(torch.lerp(stylized, history, HISTORY_WEIGHT * confidence), _BORDER_PX)
        uncropped, is_valid = extract_window(blended, -corner - _BORDER_PX, self.outputs.shape[-1])
        stored = torch.cat([uncropped, 255 * is_valid.expand_as(uncropped[:, :1])], 1)
        self.outputs.index_copy_(0, buffer_indices, stored.round().to(torch.uint8))
