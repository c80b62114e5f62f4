"""A large mesh is split into compact clusters with the same triangles, and keeps its identity."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.scene.fixtures import use_default_lighting  # noqa: F401
from tests.scene.gltf_files import GltfBuilder, get_file_objects, get_only_mesh
from viewer.scene import clusters
from viewer.scene.identity import get_fingerprint, is_revision_of

SIDE = 40  # quads
CLUSTER_TRIANGLE_COUNT = 100


def add_grid(gltf, spacing=1.0, **properties):
    """Adds a mesh whose triangles are in random order, with random attributes."""
    random = np.random.default_rng(0)
    x, z = np.mgrid[: SIDE + 1, : SIDE + 1].reshape(2, -1)
    corners = np.flatnonzero((x < SIDE) & (z < SIDE))[:, None] + [0, 1, SIDE + 1, 1, SIDE + 2, SIDE + 1]
    normals, colours = random.random((2, len(x), 3), np.float32)
    return gltf.add_mesh(
        np.float32(np.column_stack([x, random.random(len(x)), z]) * spacing),
        random.permutation(corners.reshape(-1, 3)),
        NORMAL=normals,
        COLOR_0=colours,
        **properties,
    )


def get_sorted_triangles(meshes):
    attributes = [np.hstack([mesh.positions, mesh.normals, mesh.uvs, mesh.colours])[mesh.triangles] for mesh in meshes]
    rows = np.concatenate([corners.reshape(len(corners), -1) for corners in attributes])
    return rows[np.lexsort(rows.T)]


@pytest.mark.parametrize("spacing", [1.0, 0.0])
def test_clusters_are_compact_and_hold_the_same_triangles(tmp_path, monkeypatch, spacing):
    gltf = GltfBuilder()
    gltf.add_item("nodes", mesh=add_grid(gltf, spacing))
    whole_mesh = get_only_mesh(gltf.save_and_load(tmp_path))
    monkeypatch.setattr(clusters, "MAX_CLUSTER_TRIANGLES", CLUSTER_TRIANGLE_COUNT)
    (scene_object,) = get_file_objects(gltf.save_and_load(tmp_path))
    assert_array_equal(get_sorted_triangles(scene_object.meshes), get_sorted_triangles([whole_mesh]))
    for mesh in scene_object.meshes:
        assert len(mesh.triangles) <= CLUSTER_TRIANGLE_COUNT
        assert np.ptp(mesh.positions, axis=0).max() < SIDE / 3
        assert len(mesh.positions) == len(np.unique(mesh.triangles))


def test_instanced_and_blended_meshes_stay_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "MAX_CLUSTER_TRIANGLES", CLUSTER_TRIANGLE_COUNT)
    gltf = GltfBuilder(materials=[{"alphaMode": "BLEND"}])
    for mesh in [add_grid(gltf)] * 2 + [add_grid(gltf, material=0)]:
        gltf.add_item("nodes", mesh=mesh)
    assert [len(item.meshes) for item in get_file_objects(gltf.save_and_load(tmp_path))] == [1, 1, 1]


def test_a_split_scene_keeps_its_identity_and_may_lose_its_dense_object(tmp_path, monkeypatch):
    gltf = GltfBuilder()
    for x in (1, 2, 3):
        gltf.add_item("nodes", mesh=gltf.add_mesh(), translation=[x, 5, 0])
    edited_scene = gltf.save_and_load(tmp_path)
    gltf.add_item("nodes", mesh=add_grid(gltf))
    whole_fingerprint = get_fingerprint(gltf.save_and_load(tmp_path))
    monkeypatch.setattr(clusters, "MAX_CLUSTER_TRIANGLES", CLUSTER_TRIANGLE_COUNT)
    split_scene = gltf.save_and_load(tmp_path)
    assert get_fingerprint(split_scene).is_same_content(whole_fingerprint)
    assert is_revision_of(split_scene, whole_fingerprint)
    assert is_revision_of(edited_scene, get_fingerprint(split_scene))
