"""Animation samplers that share accessors share their memory, and the total has a limit."""

import numpy as np
import pytest

from tests.scene.gltf_files import GltfBuilder
from viewer.core.errors import UserError
from viewer.render.skinning import _pack_tracks
from viewer.scene.formats import limits

KEY_COUNT = 1000
NODE_COUNT = 50


def build_animation(share_accessors):
    """Every node has its own sampler, and all samplers read the same bytes."""
    gltf = GltfBuilder()
    mesh = gltf.add_mesh()
    times = gltf.add_accessor(np.arange(KEY_COUNT, dtype=np.float32))
    values = gltf.add_accessor(np.ones((KEY_COUNT, 3), np.float32))
    samplers = []
    channels = []
    for index in range(NODE_COUNT):
        output = values if share_accessors else gltf.add_item("accessors", **gltf.tree["accessors"][values])
        samplers.append({"input": times, "output": output})
        channels.append(
            {"sampler": index, "target": {"node": gltf.add_item("nodes", mesh=mesh), "path": "translation"}}
        )
    gltf.add_item("animations", name="slide", samplers=samplers, channels=channels)
    return gltf


def test_shared_accessors_are_stored_once_in_memory_and_for_the_gpu(tmp_path):
    rig = build_animation(share_accessors=True).save_and_load(tmp_path).rig
    assert all(np.shares_memory(track.keys, rig.tracks[0].keys) for track in rig.tracks)
    tracks, keyframes = _pack_tracks(rig)
    assert len(tracks) == NODE_COUNT
    assert len(keyframes) == 4 * KEY_COUNT


def test_the_keyframe_limit_counts_shared_accessors_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(limits, "MAX_KEYFRAME_FLOATS", 4 * KEY_COUNT)
    assert build_animation(share_accessors=True).save_and_load(tmp_path).rig is not None
    gltf = build_animation(share_accessors=False)
    assert gltf.save_and_load(tmp_path).rig is None
    expected = "200,000 floats of keyframe data, and the limit is 4,000"
    assert expected in caplog.text
    with pytest.raises(UserError, match=expected):
        gltf.save_and_load(tmp_path, animation="slide")
