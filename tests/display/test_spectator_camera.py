import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viewer.core.frame import DESKTOP, HEADSET, Frame
from viewer.core.geometry import Size, create_pose_matrix
from viewer.display.optics import HEADSETS
from viewer.display.placement import map_cursor_through_crop
from viewer.display.presence import PresenceDetector
from viewer.display.spectator_camera import SpectatorCamera, exclude_crop_triangles

ROTATIONS = st.lists(st.tuples(*[st.floats(-1, 1)] * 3, st.floats(0.1, 1)), min_size=1, max_size=6)


def create_frame(time_s, rotation=(0, 0, 0, 1), headset="quest3", capabilities=HEADSET):
    head = create_pose_matrix([0, 1.6, 0, *rotation])
    optics = HEADSETS[headset]
    return Frame(time_s, head, optics.compute_eyes(head), optics.eye_size, capabilities=capabilities)


@given(ROTATIONS, st.sampled_from(list(HEADSETS)))
def test_the_crop_never_leaves_the_eye(rotations, headset):
    camera = SpectatorCamera()
    for index, rotation in enumerate(rotations):
        crop = camera.update_crop(create_frame(index / 90, rotation, headset))
        corners = np.array([crop.map_to_eye_uv(x, y) for x in (0, 1) for y in (0, 1)])
        assert np.abs(corners - 0.5).max() < 0.5001 and np.ptp(corners, axis=0).min() > 0.2


def test_the_window_centre_maps_to_the_forward_direction():
    frame = create_frame(0, capabilities=DESKTOP)
    eye, u, v = map_cursor_through_crop(Size(801, 601), SpectatorCamera().update_crop(frame), 400, 300)
    assert frame.eyes[eye].compute_ray(u, v).direction == pytest.approx((0, 0, -1), abs=0.003)


def test_removal_is_detected_once_when_the_headset_is_stationary_stalled_or_lost():
    detector = PresenceDetector()
    moving_frames = [create_frame(n, (0, 0.01 * (n % 2), 0, 1)) for n in range(10)]
    frames = [
        *moving_frames,
        *map(create_frame, range(10, 30)),
        moving_frames[1],
        create_frame(9),
        create_frame(10, capabilities=DESKTOP),
        create_frame(11, capabilities=DESKTOP),
    ]
    assert [index for index, frame in enumerate(frames) if detector.detect_removal(frame)] == [17, 31, 32]


def test_mask_triangles_that_can_overlap_the_crop_are_excluded():
    outer = [(-1.4, -1.4), (-0.9, -1.4), (-1.4, 0)]
    nose = [(0.84, 0.3), (0.84, 0.97), (0.5, 0.97)]
    assert exclude_crop_triangles(np.array([*outer, *nose]), HEADSETS["quest3"].left_fov).tolist() == list(
        map(list, outer)
    )
