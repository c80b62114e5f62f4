"""The OBJ parser gives each corner its own attributes, wherever the block boundaries fall."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.scene.gltf_files import get_file_objects, load_at_origin
from viewer.scene.formats import obj_parser


@pytest.mark.parametrize("block_length", [1, 150, 1 << 20])
def test_interleaved_statements_keep_their_indices_and_objects(tmp_path, monkeypatch, block_length):
    monkeypatch.setattr(obj_parser, "BLOCK_LENGTH", block_length)
    random = np.random.default_rng(0)
    vertices = []
    lines = []
    expected = {}
    for face_index in range(40):
        if face_index % 7 == 0:
            name = f"object {face_index % 3}"
            lines.append(f"o {name}")
        for _ in range(3):
            position, uv, normal = random.random((3, 3))
            vertices.append((position, uv[:2], normal / np.linalg.norm(normal)))
            for keyword, values in zip(("v", "vt", "vn"), vertices[-1], strict=True):
                lines.append(" ".join([keyword, *map(str, values)]))
        indices = random.integers(len(vertices), size=(3, 3))
        obj_indices = np.where(random.random((3, 3)) < 0.5, indices + 1, indices - len(vertices))
        lines.append("f " + " ".join("/".join(map(str, corner)) for corner in obj_indices))
        for corner in indices:
            attributes = [vertices[index][column] for column, index in enumerate(corner)]
            expected.setdefault(name, []).append(np.concatenate(attributes))
    (tmp_path / "a.obj").write_text("\n".join(lines))

    objects = get_file_objects(load_at_origin(tmp_path / "a.obj"))
    assert [item.name for item in objects] == list(expected)
    for item in objects:
        (mesh,) = item.meshes
        actual = np.hstack([mesh.positions, mesh.uvs[:, :2], mesh.normals])[mesh.triangles.ravel()]
        assert_allclose(actual, expected[item.name], atol=1e-6)
