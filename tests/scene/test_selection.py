import logging
import threading

import numpy as np
import pytest

from tests.render.stage import FIRST_OBJECT_ID, RED, create_blended_quad, create_object, create_quad, create_scene
from viewer.benchmark.touch import create_sphere
from viewer.core.errors import UserError
from viewer.core.geometry import create_look_pose
from viewer.scene import selection as selection_module
from viewer.scene.collision import CollisionIndex
from viewer.scene.data import FIRST_SPIN_TRANSFORM, RIGHT_HAND, SKY, Spin
from viewer.scene.hand import GRIP_FROM_HAND, build_hand_mesh
from viewer.scene.selection import Selection

FURNISHED_SCENE = create_scene(
    create_object(create_quad(), name="teapot", ancestors=("table",)),
    create_object(create_quad(), name="teacup", ancestors=("table", "tray")),
    create_object(create_quad(), name="Chair [2]"),
    create_object(create_quad(), name="globe", marked=True),
)
REST_TRANSFORMS = FURNISHED_SCENE.compute_group_transforms(0, (None, None))


def get_selected_names(scene, mask):
    return [scene.objects[object_id].name for object_id in np.flatnonzero(mask)]


def apply_hand_poses(scene, left=None, right=None, time_s=0.0, selection=None):
    """Returns whether each hand touched a new object, and the selection."""
    selection = selection or Selection(scene)
    selection.wait_for_collision_index()
    return selection.touch_with_hands(
        time_s, (left, right), scene.compute_group_transforms(time_s, (left, right))
    ), selection


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ([], ["globe"]),
        (["tea*"], ["teapot", "teacup", "globe"]),
        (["table"], ["teapot", "teacup", "globe"]),
        (["tray", "Chair [2]"], ["teacup", "Chair [2]", "globe"]),
        (["*"], ["teapot", "teacup", "Chair [2]", "globe"]),
    ],
)
def test_mark_patterns_add_objects_and_descendants_to_the_files_marks(patterns, expected):
    assert get_selected_names(FURNISHED_SCENE, Selection(FURNISHED_SCENE, patterns).marked) == expected


@pytest.mark.parametrize(("pattern", "nearest"), [("teapto", "teapot"), ("chair", "Chair [2]"), ("GLO*", "globe")])
def test_unmatched_pattern_error_lists_similar_names(pattern, nearest):
    with pytest.raises(UserError) as raised:
        Selection(FURNISHED_SCENE, ["tray", pattern])
    cause, fix_hint = str(raised.value).splitlines()
    assert f"{pattern!r} matches no object" in cause
    assert f": {nearest!r}, " in fix_hint


def test_target_is_empty_until_an_object_is_selected():
    selection = Selection(create_scene(create_object(create_quad())))
    assert [selection.is_empty(target) for target in ("all", "marked", "touched")] == [False, True, True]
    selection.touch_object(FIRST_OBJECT_ID, (0, 0, -1), 0, REST_TRANSFORMS)
    assert not selection.is_empty("touched")
    selection.clear_touched()
    assert selection.is_empty("touched")
    assert not Selection(FURNISHED_SCENE).is_empty("marked")


def test_clicks_on_sky_hands_and_backdrops_do_nothing():
    selection = Selection(create_scene(create_object(create_quad(), is_backdrop=True)))
    assert not any(
        selection.touch_object(object_id, (0, 0, 0), 0, REST_TRANSFORMS)
        for object_id in (SKY, RIGHT_HAND, FIRST_OBJECT_ID)
    )
    assert selection.is_empty("touched")


def test_only_the_touching_hand_reports_a_contact_and_only_once():
    scene = create_scene(
        create_object(create_quad(), name="near"), create_object(create_quad(), (0, 0, -2), name="far")
    )
    near = create_look_pose((0.2, 0.1, -1))
    far = create_look_pose((0, 0, -2))
    away = np.eye(4)
    has_touched, selection = apply_hand_poses(scene, away, near, time_s=3)
    assert (has_touched, get_selected_names(scene, selection.touched)) == ((False, True), ["near"])
    assert selection.touched_points[FIRST_OBJECT_ID] == pytest.approx((0.2, 0.1, -1), abs=0.03)
    assert apply_hand_poses(scene, near, near, 4, selection)[0] == (False, False)
    assert selection.touched_at_s[FIRST_OBJECT_ID] == 3
    assert apply_hand_poses(scene, far, None, 5, selection)[0] == (True, False)
    selection.clear_touched()
    assert apply_hand_poses(scene, None, near, 6, selection)[0] == (False, True)


@pytest.mark.parametrize("hand", [0, 1])
@pytest.mark.parametrize("pitch", [90, 60, 120, 20], ids=["fingers", "index first", "little first", "thumb"])
def test_collision_spheres_match_the_visible_hand_mesh(hand, pitch):
    grip = create_look_pose((0, 0, 0), 20 - 40 * hand, pitch)
    front = (build_hand_mesh().positions @ (grip @ GRIP_FROM_HAND[hand])[:3, :3].T)[:, 2].min()
    for gap, expected in ((0.012, False), (-0.002, True)):
        grips = {("left", "right")[hand]: grip}
        assert (
            apply_hand_poses(create_scene(create_object(create_quad(), (0, 0, front - gap))), **grips)[0][hand]
            == expected
        )


def test_a_palm_touches_a_bead_that_no_finger_reaches():
    assert apply_hand_poses(
        create_scene(create_object(create_sphere(0.005, 4), (0.015, 0.035, 0.01))), right=np.eye(4)
    )[0] == (
        False,
        True,
    )


def test_a_hand_inside_the_bounding_box_but_off_the_surface_touches_nothing():
    scene = create_scene(create_object(create_sphere(1, 16), (0, 0, 0)))
    assert apply_hand_poses(scene, create_look_pose((0.85, 0.85, 0.85)), create_look_pose((0, 0, 0)))[1].is_empty(
        "touched"
    )


def test_moving_object_is_touched_at_its_current_pose():
    scene = create_scene(
        create_object(create_quad(0.3), transform_index=FIRST_SPIN_TRANSFORM), spins=(Spin(np.eye(4), 90),)
    )
    has_touched, selection = apply_hand_poses(
        scene, create_look_pose((0, 0, -1)), create_look_pose((-1, 0, 0)), time_s=1
    )
    assert has_touched == (False, True)
    assert selection.touched_points[FIRST_OBJECT_ID] == pytest.approx((0, 0, -1), abs=0.05)


def test_hands_pass_through_backdrops_clear_glass_and_empty_scenes():
    for scene in (
        create_scene(),
        create_scene(create_object(create_quad(), is_backdrop=True), create_object(create_blended_quad(RED, 0.2))),
    ):
        assert apply_hand_poses(scene, right=create_look_pose((0, 0, -1)))[0] == (False, False)


def test_frames_do_not_wait_for_the_index(monkeypatch):
    can_build = threading.Event()
    monkeypatch.setattr(selection_module, "CollisionIndex", lambda scene: can_build.wait(10) and CollisionIndex(scene))
    selection = Selection(FURNISHED_SCENE)
    grip = create_look_pose((0, 0, -1))
    assert selection.touch_with_hands(0, (grip, None), REST_TRANSFORMS) == (False, False)
    can_build.set()
    assert apply_hand_poses(FURNISHED_SCENE, grip, selection=selection)[0] == (True, False)


def test_a_reload_keeps_marks_and_touches_by_name(caplog):
    selection = Selection(FURNISHED_SCENE, ["Chair*", "teapot"])
    for object_id in (FIRST_OBJECT_ID, FIRST_OBJECT_ID + 1):
        selection.touch_object(object_id, (0, 0, -1), 2, REST_TRANSFORMS)
    edited = create_scene(create_object(create_quad(), name="lamp"), *FURNISHED_SCENE.objects[:FIRST_OBJECT_ID:-1])
    with caplog.at_level(logging.INFO):
        transferred = selection.transfer_to_scene(edited)
    assert get_selected_names(edited, transferred.touched) == ["teacup"]
    assert get_selected_names(edited, transferred.marked) == ["globe", "Chair [2]"]
    assert "'teapot' matches no object" in caplog.text
    assert "teapot" in get_selected_names(FURNISHED_SCENE, transferred.transfer_to_scene(FURNISHED_SCENE).marked)
