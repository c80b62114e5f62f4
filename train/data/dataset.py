"""Training batches: crops of photos and rendered clips. A batch depends only on the seed and its index."""

import logging
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from train.data.clips import Clip, render_clips
from train.data.photos import READER_THREAD_COUNT, PhotoSet, find_photos
from train.data.replay_buffer import (
    augment_confidence,
    get_buffer_indices,
    get_episode_step,
    perturb_flow,
    sample_view_sequence,
)
from train.settings import GREY, STORED_GRAIN, TrainingSettings
from viewer.inference.colour_transform import LUMA_WEIGHTS

log = logging.getLogger(__name__)

HELD_OUT_PHOTO_COUNT = 48
MAX_CLIP_PIXELS = 160 * 192**2  # 500 MB in total
VIEWS_PER_CLIP = 12
PREVIEW_SIDE = 512
MAX_SHIFT_PX = 16
_MOTIF_TILE_PX = 1040  # the side of the surface motifs in the net's input, on average


class BatchSpec(NamedTuple):
    """A recipe's requirements for its batches."""

    side: int
    photo_side: int  # photos are scaled to this short side before they are cropped
    rendered_fraction: float  # applies only if there are also photos


class Batch(NamedTuple):
    crops: Tensor  # (N, side, side, 4) uint8: colour and stored grain
    colour_transforms: Tensor  # (N, 3, 4) affine colour transforms
    grain: Tensor  # (N,) standard deviations, as a fraction of the value range
    shift: Tensor  # (2,) integer offset (down, right) of the net's input window, in pixels
    random_offset: Tensor  # a random integer that selects the features that a loss subsamples
    buffer_indices: Tensor  # (N,) replay buffer index of each crop's previous output
    flow: Tensor  # (N, side, side, 2) each pixel's position in the previous output, from -1 to 1
    confidence: Tensor  # (N, side, side) from 0, where the pixel was not visible, to 1
    aligned_mask: Tensor  # (N, side, side) 1 where the flow is unperturbed, so that the temporal loss applies
    motif_coordinates: Tensor  # (N, side, side, 2) in tiles of the surface motifs, fixed to the scene

    def copy_to_device(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device) for tensor in self))

    def get_images(self) -> tuple[Tensor, Tensor]:
        """Returns NCHW images in 0..255: (without grain, with grain added as the scale pass adds it)."""
        crops = self.crops.permute(0, 3, 1, 2).float()
        clean = apply_colour_transforms(crops[:, :3], self.colour_transforms)
        grain = (crops[:, 3:] - GREY) * (self.grain / STORED_GRAIN).view(-1, 1, 1, 1)
        return clean, (clean + grain).clamp(0, 255)


def apply_colour_transforms(images: Tensor, colour_transforms: Tensor) -> Tensor:
    """Applies one (3, 4) affine transform to all `images`, or one transform to each."""
    result = colour_transforms[..., 3, None, None]
    for channel in range(3):
        result = torch.addcmul(result, colour_transforms[..., channel, None, None], images[:, channel, None])
    return result.clamp(0, 255)


class TrainingSet:
    """Batches in which `rendered_count` of the `batch_size` crops come from clips, and the rest from photos.

    If `is_recurrent`, rendered crops advance through their clips from batch to batch, independently for each of the
    `worker_count` processes.
    """

    def __init__(
        self,
        photos: PhotoSet,
        clips: Sequence[Clip],
        *,
        batch_size: int,
        rendered_count: int,
        side: int,
        grain: float,
        seed: int,
        is_recurrent: bool = False,
        worker_count: int = 1,
    ) -> None:
        self.photos = photos
        self.clips = clips
        self._batch_size = batch_size
        self._rendered_count = rendered_count if len(photos) else batch_size
        self._side = side
        self._grain = grain
        self._seed = seed
        self._is_recurrent = is_recurrent
        self._worker_count = worker_count
        self._epoch_order = lru_cache(2)(lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(photos)))

    def get_batch(self, batch_index: int) -> Batch:
        rng = np.random.default_rng([self._seed, batch_index, 1])
        side = self._side
        crops = np.full((self._batch_size, side, side, 4), GREY, np.uint8)
        colour_transforms = np.tile(np.eye(3, 4, dtype=np.float32), (self._batch_size, 1, 1))
        grain = (self._grain * rng.uniform(0.8, 1.2, self._batch_size)).astype(np.float32)
        flow = np.zeros((self._batch_size, side, side, 2), np.float32)
        confidence = np.zeros((self._batch_size, side, side), np.float32)
        aligned_mask = np.ones_like(confidence)
        motif_coordinates = np.zeros_like(flow)
        step, rank = divmod(batch_index, self._worker_count)
        for batch_slot, crop in enumerate(crops):
            episode_id, episode_step = (
                get_episode_step(step, batch_slot)
                if self._is_recurrent and batch_slot < self._rendered_count
                else (step, 0)
            )
            episode_rng = np.random.default_rng([self._seed, rank, batch_slot, episode_id, 2])
            if self.clips:
                clip = self.clips[int(episode_rng.integers(len(self.clips)))]
                colour_transform = _sample_colour_transform(episode_rng)
                motif_offset = episode_rng.random(2)
                view_indices = sample_view_sequence(len(clip.images), episode_step, episode_rng)
                crop[:] = self._sample_crop(clip.images[view_indices[-1]], rng)
                positions_px = clip.compute_anchored_positions(view_indices[-1])[:side, :side]
                motif_coordinates[batch_slot] = positions_px / _MOTIF_TILE_PX + motif_offset
                if batch_slot < self._rendered_count:
                    colour_transforms[batch_slot] = colour_transform
                if episode_step:
                    flow[batch_slot], clip_confidence = clip.compute_flow(view_indices[-1], view_indices[-2])
                    confidence[batch_slot] = augment_confidence(clip_confidence, rng)
                    aligned_mask[batch_slot] = perturb_flow(flow[batch_slot], rng)
            if batch_slot >= self._rendered_count:  # a photo keeps the grain of the view that it replaces
                epoch, photo_index = divmod(
                    batch_index * (self._batch_size - self._rendered_count) + batch_slot - self._rendered_count,
                    len(self.photos),
                )
                crop[..., :3] = self._sample_crop(self.photos[self._epoch_order(epoch)[photo_index]], rng)
                if rng.random() >= 0.75:
                    grain[batch_slot] = 0  # the net must also handle images without grain
        shift = rng.integers(-MAX_SHIFT_PX, MAX_SHIFT_PX + 1, 2)
        arrays = (
            crops,
            colour_transforms,
            grain,
            shift,
            rng.integers(2**31),
            get_buffer_indices(step, self._batch_size),
            flow,
            confidence,
            aligned_mask,
            motif_coordinates,
        )
        return Batch(*map(torch.as_tensor, arrays))

    def get_preview_images(self) -> list[Tensor]:
        """Returns up to two views and two photos, uncropped, each (1, 3, height, width)."""
        template = self.get_batch(0)._replace(colour_transforms=torch.eye(3, 4), grain=torch.tensor([self._grain]))
        batches = [template._replace(crops=torch.tensor(clip.images[:1])) for clip in self.clips[:2]]
        photos = [torch.tensor(self.photos[index]) for index in range(min(2, len(self.photos)))]
        return [batch.get_images()[1] for batch in batches] + [photo.permute(2, 0, 1)[None].float() for photo in photos]

    def stream_batches(self, batch_indices: range) -> Generator[Batch, None, None]:
        """Yields the batches in order, prefetched on worker threads."""
        with ThreadPoolExecutor(READER_THREAD_COUNT) as pool:
            futures = (pool.submit(self.get_batch, index) for index in batch_indices)
            pending = deque(islice(futures, READER_THREAD_COUNT))
            while pending:
                pending.extend(islice(futures, 1))
                yield pending.popleft().result()

    def _sample_crop(self, image: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
        top, left = (rng.integers(length - self._side + 1) for length in image.shape[:2])
        return image[top : top + self._side, left : left + self._side]


def build_datasets(
    photo_directory: Path | None, settings: TrainingSettings, batch_spec: BatchSpec, worker_count: int
) -> tuple[TrainingSet, TrainingSet]:
    """Returns (training set, held-out set). The latter has photos, or rendered views if there are too few photos."""
    photos = find_photos(photo_directory, batch_spec.photo_side)
    held_out_photos = photos.split_readable(HELD_OUT_PHOTO_COUNT)
    if photos.paths:
        photos[0]  # raises UserError if no photo is readable
    clips: list[Clip] = []
    held_out_clips: list[Clip] = []
    if settings.grain or batch_spec.rendered_fraction or not photos.paths:
        log.info("Rendering scenes to train on")
        # A run with a small batch or crop is a trial, and gets fewer clips. The clip count cannot depend on the step
        # count, which may change on resume.
        clip_count = min(MAX_CLIP_PIXELS // batch_spec.side**2, max(2, settings.batch * (settings.crop // 32) ** 3))
        view_count = VIEWS_PER_CLIP if settings.memory else 1
        clips = render_clips(clip_count, view_count, batch_spec.side, settings.seed)
        held_out_clips = render_clips(2, 1, max(batch_spec.side, PREVIEW_SIDE), settings.seed + 1)
    elif not held_out_photos.paths:
        held_out_photos = photos
    create_dataset = partial(
        TrainingSet, batch_size=settings.batch, side=batch_spec.side, grain=settings.grain, seed=settings.seed
    )
    rendered_count = min(round(batch_spec.rendered_fraction * settings.batch), settings.batch - 1)
    training_set = create_dataset(
        photos, clips, rendered_count=rendered_count, is_recurrent=settings.memory, worker_count=worker_count
    )
    return training_set, create_dataset(held_out_photos, held_out_clips, rendered_count=0)


def _sample_colour_transform(rng: np.random.Generator) -> NDArray[np.float64]:
    """Returns a colour augmentation, which is the identity with probability 0.5.

    Otherwise it changes hue, saturation, tint and exposure, and sometimes reduces the contrast to a nearly flat colour.
    """
    if rng.random() < 0.5:
        return np.eye(3, 4)
    grey = np.tile(LUMA_WEIGHTS, (3, 1))
    colour_matrix = grey + rng.uniform(0.5, 1.5) * (np.eye(3) - grey) @ np.eye(3)[rng.permutation(3)]
    gains = rng.uniform(0.45, 1.25) * rng.uniform(0.85, 1.15, (3, 1))
    transform = np.column_stack([gains * colour_matrix, np.full(3, rng.uniform(-20, 20))])
    if rng.random() < 0.15:
        flat_colour = np.column_stack([np.zeros((3, 3)), rng.uniform(30, 240) + rng.normal(0, 25, 3)])
        return flat_colour + rng.uniform(0, 0.5) ** 2 * (transform - flat_colour)
    return transform
