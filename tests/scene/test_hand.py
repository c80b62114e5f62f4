import numpy as np
import pytest

from viewer.core.geometry import create_look_pose
from viewer.scene.hand import GRIP_FROM_HAND, TOUCH_SPHERES

# A Touch controller's aim pose is its grip pose pitched down by 60 degrees.
AIM = create_look_pose((0, 0, 0), 0, -60)[:3, :3] @ (0, 0, -1)


@pytest.mark.parametrize("hand", [0, 1])
def test_index_finger_points_along_the_aim_pose_in_the_palm_plane(hand):
    tip, joint = TOUCH_SPHERES[[1, 6], :3]
    _, y, z = GRIP_FROM_HAND[hand, :3, :3] @ (tip - joint)
    assert np.degrees(np.arctan2(z, y) - np.arctan2(AIM[2], AIM[1])) == pytest.approx(0, abs=4)
