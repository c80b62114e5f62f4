from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from train.data.clips import render_clips
from train.data.procedural_scenes import generate_scene
from train.data.replay_buffer import (
    CLIPS_PER_BATCH_SLOT,
    EPISODE_LENGTHS,
    ReplayBuffer,
    get_buffer_indices,
    get_episode_step,
    perturb_flow,
    sample_view_sequence,
)


@given(st.integers(0, 10_000), st.integers(0, 7))
def test_a_buffer_index_is_next_used_by_the_next_episode_step_or_a_new_episode(step, batch_slot):
    (episode_id, episode_step) = get_episode_step(step, batch_slot)
    (next_episode_id, next_episode_step) = get_episode_step(step + CLIPS_PER_BATCH_SLOT, batch_slot)
    assert (
        get_buffer_indices(step, 8)[batch_slot]
        == get_buffer_indices(step + CLIPS_PER_BATCH_SLOT, 8)[batch_slot]
        != get_buffer_indices(step + 1, 8)[batch_slot]
    )
    assert next_episode_step == (episode_step + 1 if next_episode_id == episode_id else 0)
    assert episode_step < EPISODE_LENGTHS[batch_slot % len(EPISODE_LENGTHS)]
    assert get_episode_step(step % CLIPS_PER_BATCH_SLOT, batch_slot)[1] == 0


@given(st.integers(1, 9), st.integers(0, 50), st.integers(0, 99))
def test_a_view_sequence_extends_its_prefix_by_at_most_one_view(view_count, episode_step, seed):
    prefix, sequence = (
        sample_view_sequence(view_count, length, np.random.default_rng(seed))
        for length in (episode_step, episode_step + 1)
    )
    assert sequence[:-1] == prefix
    assert np.abs(np.diff(sequence)).max() <= 1
    assert set(sequence) <= set(range(view_count))


@given(st.integers(0, 99))
def test_the_aligned_mask_excludes_exactly_the_perturbed_flow(seed):
    flow = np.zeros((96, 96, 2), np.float32)
    aligned_mask = perturb_flow(flow, np.random.default_rng(seed))
    assert np.array_equal(aligned_mask == 0, flow.any(2))
    assert aligned_mask.mean() > 0.7


def test_reprojected_history_aligns_with_the_next_view():
    errors = []
    for clip in render_clips(6, 2, 96, seed=3):
        before, after = torch.tensor(clip.images[..., :3]).permute(0, 3, 1, 2).float().split(1)
        replay_buffer = ReplayBuffer(1, 96, torch.device("cpu"))
        buffer_indices = torch.tensor([0])
        replay_buffer.store_outputs(buffer_indices, before, before, torch.zeros(1, 1, 96, 96), torch.tensor([0, 0]))
        flow, visibility = (torch.tensor(array)[None].float() for array in clip.compute_flow(1, 0))
        history, confidence = replay_buffer.reproject_history(buffer_indices, flow, visibility).split(3, 1)
        errors.append(
            [confidence.mean(), *((confidence * (image - after)).abs().mean() for image in (history, before))]
        )
    mean_confidence, reprojected_error, baseline_error = np.mean(errors, 0)
    assert mean_confidence > 0.4
    assert reprojected_error < 0.5 * baseline_error


def test_motif_coordinates_follow_the_surfaces_from_view_to_view():
    for clip in render_clips(3, 3, 48, seed=3):
        flow, confidence = clip.compute_flow(0, 1)
        errors_px = np.abs(clip.compute_anchored_positions(0) - (flow + 1) * 24)[confidence > 0]
        assert errors_px.max(initial=0) < 0.01
        assert clip.compute_anchored_positions(1)[2, 5].tolist() == [5.5, 2.5]


def generate_vertices(scene_index, seed):
    scene = generate_scene(scene_index, np.random.default_rng(seed))
    return np.concatenate([mesh.positions for scene_object in scene.objects for mesh in scene_object.meshes])


get_cached_vertices = cache(generate_vertices)


@pytest.mark.parametrize("scene_index", range(6))
def test_a_generated_scene_is_finite(scene_index):
    assert np.isfinite(get_cached_vertices(scene_index, 0)).all()


@pytest.mark.parametrize("scene_index", [0, 1], ids=["indoors", "outdoors"])
def test_a_generated_scene_depends_only_on_its_seed(scene_index):
    expected = get_cached_vertices(scene_index, 0)
    assert np.array_equal(generate_vertices(scene_index, 0), expected)
    assert not np.array_equal(generate_vertices(scene_index, 1), expected)
