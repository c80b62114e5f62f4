from itertools import product

import numpy as np
import pytest

from tests.render.stage import (
    CENTRE_PIXEL,
    FIRST_OBJECT_ID,
    RED,
    SQUARE_FOV,
    Camera,
    create_blended_quad,
    create_object,
    create_quad,
    create_scene,
    create_texture,
    render_scene,
)
from viewer.benchmark.touch import create_sphere
from viewer.core.geometry import Eye, Fov, Size, create_look_pose
from viewer.scene.data import FIRST_SPIN_TRANSFORM, Lighting, Spin

pytestmark = pytest.mark.usefixtures("gl")

GREY = (0.5, 0.5, 0.5, 1)
FLOOR = create_object(create_quad(4, colour=GREY), (0, 0, 0), pitch=-90)
DOWNWARD_EYE = Eye(create_look_pose((0, 0.9, 0), 0, -90), SQUARE_FOV)
OVERHEAD_SUN = Lighting((0, 1, 0))


def render_floor_under(mesh, lighting=OVERHEAD_SUN, eye=DOWNWARD_EYE, **fields):
    """Returns the green channel of the floor, with `mesh` as a shadow caster above the eye."""
    roof = create_object(mesh, (0, 1, 0), pitch=-90, **fields)
    return render_scene(create_scene(FLOOR, roof, lighting=lighting, spins=(Spin(np.eye(4), 10),)), eye).colour[..., 1]


def create_room(lighting):
    """A closed cube of 4 m whose walls face inward and have no thickness."""
    poses = [
        create_look_pose((0, 0, 0), *angles) for angles in ((0, 0), (90, 0), (180, 0), (270, 0), (0, 90), (0, -90))
    ]
    orientations = zip(poses, (0, 90, 180, 270, 0, 0), (0, 0, 0, 0, 90, -90), strict=True)
    walls = [
        create_object(create_quad(4, colour=GREY), -2 * pose[:3, 2], yaw, pitch) for pose, yaw, pitch in orientations
    ]
    return create_scene(*walls, lighting=lighting)


def test_a_shadow_falls_away_from_the_sun():
    floor = render_floor_under(create_quad(0.4), Lighting((0.5, 1, 0)))
    rows, columns = np.nonzero(floor < floor[0, 0] - 20)
    assert (rows.mean(), columns.mean()) == pytest.approx((31.5, 31.5 - 32 * 0.5 / 0.9), abs=1)
    assert len(rows) == pytest.approx((32 * 0.4 / 0.9) ** 2, rel=0.15)


def test_a_shadow_has_a_soft_edge():
    close_eye = Eye(create_look_pose((0.2, 0.05, 0), 0, -90), SQUARE_FOV)
    edge = render_floor_under(create_quad(0.4), eye=close_eye)[32]
    assert edge[-1] - edge[0] > 40
    assert np.diff(edge).min() >= 0
    assert np.diff(edge).max() < 16


@pytest.mark.parametrize(
    ("mesh", "fields"),
    [
        (create_quad(), {"transform_index": FIRST_SPIN_TRANSFORM}),
        (create_quad(), {"is_backdrop": True}),
        (create_blended_quad(RED, 0.3), {}),
    ],
    ids=["moving", "backdrop", "transparent"],
)
def test_moving_backdrop_and_transparent_objects_cast_no_shadow(mesh, fields):
    assert np.array_equal(
        render_floor_under(mesh, **fields),
        render_scene(create_scene(FLOOR, lighting=OVERHEAD_SUN), DOWNWARD_EYE).colour[..., 1],
    )


def test_sunlight_passes_through_an_alpha_mask():
    half_transparent = create_texture([[(0, 0, 0, 0), (0, 0, 0, 255)]], use_nearest_filter=True)
    floor = render_floor_under(create_quad(1, colour_texture=half_transparent, alpha_mode="MASK"))
    assert floor[32, 24] >= floor[0, 0] > floor[32, 40] + 40


@pytest.mark.parametrize("towards_sun", [(0, 1, 0), (0.45, 0.75, 0.48), (1, 1, 0), (1, 0.15, 0.3)])
def test_open_ground_has_no_acne(towards_sun):
    floor = render_scene(create_scene(FLOOR, lighting=Lighting(towards_sun)), DOWNWARD_EYE).colour
    unshadowed = create_object(FLOOR.meshes[0], (0, 0, 0), pitch=-90, is_backdrop=True)
    assert np.array_equal(
        floor, render_scene(create_scene(unshadowed, lighting=Lighting(towards_sun)), DOWNWARD_EYE).colour
    )


def test_a_sphere_does_not_shadow_itself():
    with_shadow, without_shadow = (
        render_scene(create_scene(create_object(create_sphere(0.6, 24), is_backdrop=is_backdrop))).colour
        for is_backdrop in (False, True)
    )
    assert np.abs(with_shadow - without_shadow).max() <= 4  # facets shade each other a little where the sun grazes


def test_no_sunlight_leaks_under_the_zero_thickness_walls_of_a_closed_room():
    with (
        Camera(create_room(Lighting()), Size(96, 96)) as sunlit_camera,
        Camera(create_room(Lighting(sun_intensity=0)), Size(96, 96)) as sunless_camera,
    ):
        for yaw, pitch in product((0, 90, 180, 270), (-45, 45)):
            zoomed_eye = Eye(create_look_pose((0, 0, 0), yaw, pitch), Fov(-0.02, 0.02, -0.02, 0.02))
            assert (
                np.abs(
                    sunlit_camera.render_view(zoomed_eye).colour - sunless_camera.render_view(zoomed_eye).colour
                ).max()
                <= 3
            )


def test_every_wall_of_a_sunless_room_is_bright_and_differs_from_its_neighbours():
    view = render_scene(create_room(Lighting()), Eye(create_look_pose((0, 0, 1.5)), Fov(-2, 2, -2, 2)))
    far, left, right, ceiling, floor = (
        np.median(view.colour[view.object_ids == FIRST_OBJECT_ID + n, 1]) for n in (0, 1, 3, 4, 5)
    )
    assert min(far, left, right, floor, ceiling) > 100
    assert min(abs(wall - far) for wall in (left, right, floor, ceiling)) >= 3
    assert min(abs(wall - other_wall) for wall in (left, right) for other_wall in (floor, ceiling)) >= 3


def test_a_large_ground_plane_does_not_blur_nearby_shadows():
    ground = create_object(create_quad(5000, colour=GREY), (0, 0, 0), pitch=-90)
    floor = render_scene(
        create_scene(ground, create_object(create_quad(0.3), (0, 1, 0), pitch=-90), lighting=OVERHEAD_SUN), DOWNWARD_EYE
    ).colour[..., 1]
    assert floor[CENTRE_PIXEL] < floor[0, 0] - 40


def create_street():
    ground = create_object(create_quad(5000, colour=GREY), (0, 0, 0), pitch=-90)
    return create_scene(
        ground, *(create_object(create_quad(3), (x, 1, 0), pitch=-90) for x in (0, 60, 1500)), lighting=OVERHEAD_SUN
    )


def test_shadows_are_sharp_at_any_head_position_and_visible_at_a_distance():
    with Camera(create_street()) as camera:
        for x in (0, 60, 1500):
            edge = camera.render_view(Eye(create_look_pose((x + 1.5, 0.9, 0), 0, -90), SQUARE_FOV)).colour[32, :, 1]
            assert edge[29] < edge[34] - 40
        distant_view = camera.render_view(
            Eye(create_look_pose((0, 0.5, 0), -90, np.degrees(-0.5 / 60)), Fov(-0.05, 0.05, -1e-3, 1e-3))
        )
        assert distant_view.colour[32, 32, 1] < distant_view.colour[32, 0, 1] - 30


def test_the_image_does_not_change_when_the_shadow_maps_are_recentred():
    forward_eye = Eye(create_look_pose((31, 0.5, 0), -90, -1), Fov(-0.1, 0.1, -0.01, 0.01))
    views = []
    with Camera(create_street()) as camera:
        for map_centre_x in (-200, 24, 200, 38):
            camera.render_view(Eye(create_look_pose((map_centre_x, 0.5, 0)), SQUARE_FOV))
            views.append(camera.render_view(forward_eye).colour)
    assert np.ptp(views[0][..., 1]) > 30
    assert np.ptp(views, axis=0).max() <= 1


def test_shading_is_independent_of_the_view_direction():
    with Camera(
        create_scene(create_object(create_sphere(0.5, 32), (0, 0, -0.5)), lighting=Lighting((0.2, 0.3, 1))),
        Size(65, 65),
    ) as camera:
        poses = [
            create_look_pose((0, 0, 0), *angles) @ create_look_pose((0, 0, 0.3))
            for angles in ((0, 0), (50, 0), (-30, 40))
        ]
        colours = [view.colour[CENTRE_PIXEL] for view in camera.render_views([Eye(pose, SQUARE_FOV) for pose in poses])]
    assert np.ptp(colours, axis=0).max() <= 1
