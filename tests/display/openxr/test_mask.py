"""XR_KHR_visibility_mask: from the runtime's mesh to the frame."""

import numpy as np
import pytest
import xr

from tests.display.openxr.fake_runtime import Result

SQUARE = [(-1, -1), (-0.5, -1), (-0.5, -0.5), (-1, -0.5)], [0, 1, 2, 0, 2, 3]
CORNER = [(0.5, 0.75), (0.75, 0.5), (0.75, 0.75)], [2, 0, 1]
EMPTY = [], []


def expand_indices(mask):
    vertices, indices = mask
    return np.take(vertices, indices, axis=0).tolist()


@pytest.fixture
def masked_runtime(runtime):
    runtime.extensions.append("XR_KHR_visibility_mask")
    runtime.masks = [SQUARE, CORNER]
    return runtime


def test_each_eyes_mesh_is_read_once_by_the_two_call_idiom(masked_runtime, harness):
    first = harness.open_display().present_next_frame()
    second = harness.present_next_frame()
    assert [mesh.tolist() for mesh in first.visibility_mask] == [expand_indices(SQUARE), expand_indices(CORNER)]
    assert second.visibility_mask is first.visibility_mask  # else it would be uploaded in every frame
    assert masked_runtime.mask_calls == [(0, 0, 0), (0, 4, 6), (1, 0, 0), (1, 3, 3)]


@pytest.mark.parametrize("cause", ["no extension", "no function", "empty", "one eye empty", "error", "bad index"])
def test_without_a_usable_mask_whole_frames_are_shown(masked_runtime, harness, cause):
    match cause:
        case "no extension":
            masked_runtime.extensions.remove("XR_KHR_visibility_mask")
        case "no function":
            masked_runtime.errors["get_instance_proc_addr"] = xr.FunctionUnsupportedError()
        case "empty":
            masked_runtime.masks = [EMPTY, EMPTY]
        case "one eye empty":
            masked_runtime.masks = [SQUARE, EMPTY]
        case "error":
            masked_runtime.mask_result = Result.ERROR_RUNTIME_FAILURE
        case "bad index":
            masked_runtime.masks = [SQUARE, (CORNER[0], [0, 1, 3])]
    assert harness.open_display().present_next_frame().visibility_mask is None
    assert masked_runtime.layer_counts == [1] and "invalid" not in masked_runtime.mask_calls


def test_mask_changed_events_update_the_visibility_mask(masked_runtime, harness):
    masked_runtime.masks = [EMPTY, EMPTY]
    assert harness.open_display().present_next_frame().visibility_mask is None

    def change_mask(eye, mask):
        masked_runtime.masks[eye] = mask
        masked_runtime.events.append(xr.EventDataVisibilityMaskChangedKHR(view_index=eye))

    change_mask(0, SQUARE)
    change_mask(1, CORNER)
    assert [mesh.tolist() for mesh in harness.present_next_frame().visibility_mask] == [
        expand_indices(SQUARE),
        expand_indices(CORNER),
    ]
    change_mask(1, SQUARE)
    assert [mesh.tolist() for mesh in harness.present_next_frame().visibility_mask] == [expand_indices(SQUARE)] * 2
    change_mask(0, EMPTY)
    assert harness.present_next_frame().visibility_mask is None and masked_runtime.session_count == 1
