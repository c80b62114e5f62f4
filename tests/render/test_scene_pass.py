import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from OpenGL import GL
from scipy.ndimage import binary_erosion

from tests.render.stage import (
    BLACK,
    BLUE,
    CENTRE_PIXEL,
    FIRST_OBJECT_ID,
    GREEN,
    RED,
    SQUARE_FOV,
    WHITE,
    Camera,
    create_blended_quad,
    create_object,
    create_quad,
    create_scene,
    create_texture,
    create_unlit_quad,
    encode_srgb,
    render_scene,
)
from viewer.core.frame import MAX_TRANSFORM_GROUPS
from viewer.core.geometry import Eye, Size, create_look_pose
from viewer.display.optics import HEADSETS
from viewer.render.eye_pass import EyePass
from viewer.scene.data import FIRST_SPIN_TRANSFORM, LEFT_HAND, RIGHT_HAND, Lighting, Spin

pytestmark = pytest.mark.usefixtures("gl")


def get_grid_position(index):
    """Returns the position at which a quad 1/8 wide fills cell `index` of a 16 x 16 grid of 4 x 4 pixels."""
    return (index % 16 - 7.5) / 8, (7.5 - index // 16) / 8, -1


def test_an_empty_scene_is_blue_sky_over_haze_with_no_surface():
    view = render_scene(create_scene())
    assert not view.depth_id.any()
    assert (view.style_coverage == 255).all()
    sky, ground = np.median(view.colour[:16], (0, 1)), np.median(view.colour[48:], (0, 1))
    assert sky[2] > sky[0] + 30
    assert np.ptp(ground) < 20


def test_every_unlit_srgb_level_is_reproduced_exactly():
    levels = np.column_stack([np.arange(256), np.arange(256)[::-1], np.arange(256) * 7 % 256])
    linear = np.where(levels < 10.4, levels / 255 / 12.92, ((levels / 255 + 0.055) / 1.055) ** 2.4)
    view = render_scene(
        create_scene(
            *(
                create_object(create_unlit_quad((*linear[index], 1), 1 / 8), get_grid_position(index))
                for index in range(256)
            )
        )
    )
    assert np.array_equal(view.colour, levels.reshape(16, 16, 3).repeat(4, 0).repeat(4, 1))
    assert np.array_equal(view.object_ids[::4, ::4].ravel(), FIRST_OBJECT_ID + np.arange(256))


def test_an_unlit_texture_is_reproduced_exactly_and_upright():
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 4))
    view = render_scene(
        create_scene(
            create_object(create_unlit_quad(width=2, colour_texture=create_texture(pixels, use_nearest_filter=True)))
        )
    )
    assert np.array_equal(view.colour[::4, ::4], pixels[..., :3])


def test_hundreds_of_textures_of_any_size_use_few_draw_calls_and_keep_their_colours(monkeypatch):
    colours = np.random.default_rng(0).integers(0, 256, (256, 4))
    colours[::2, 3] = 0  # opaque materials ignore it
    quads = [
        create_unlit_quad(width=1 / 8, colour_texture=create_texture(np.tile(colours[index], (3 + index, 40, 1))))
        for index in range(256)
    ]
    with Camera(
        create_scene(*(create_object(quads[index], get_grid_position(index)) for index in range(256)))
    ) as camera:
        calls = []
        draw = GL.glMultiDrawElementsIndirect
        monkeypatch.setattr(GL, "glMultiDrawElementsIndirect", lambda *arguments: calls.append(draw(*arguments)))
        view = camera.render_view()
    assert 1 <= len(calls) <= 3
    assert np.abs(view.colour[1::4, 1::4].reshape(-1, 3) - colours[:, :3]).max() <= 2


def test_each_texture_uses_its_own_wrap_mode():
    stripes = [[(255, 0, 0, 255), (0, 0, 255, 255)]]
    objects = [
        create_object(
            create_unlit_quad(
                width=2,
                height=0.5,
                uv=(-1, 3),
                colour_texture=create_texture(stripes, wrap=(wrap, "repeat"), use_nearest_filter=True),
            ),
            (0, y, -1),
        )
        for wrap, y in (("repeat", 0.5), ("clamp", 0), ("mirror", -0.5))
    ]
    blue = render_scene(create_scene(*objects)).colour[16:49:16, 4::8, 2] // 255
    assert blue.tolist() == [[0, 1, 0, 1, 0, 1, 0, 1], [0, 0, 0, 1, 1, 1, 1, 1], [1, 0, 0, 1, 1, 0, 0, 1]]


def test_a_minified_chequerboard_averages_in_linear_light():
    chequer = create_texture(np.indices((256, 256)).sum(0)[..., None] % 2 * np.full(4, 255))
    view = render_scene(create_scene(create_object(create_unlit_quad(width=2.3, colour_texture=chequer))))
    assert np.abs(view.colour - encode_srgb(0.5)).max() < 3


def test_material_texture_and_vertex_colours_multiply():
    mesh = create_unlit_quad(
        (1, 0.5, 1, 1), vertex_colours=(0.25, 1, 1, 1), colour_texture=create_texture([[(255, 255, 99, 255)]])
    )
    assert render_scene(create_scene(create_object(mesh))).colour[CENTRE_PIXEL] == pytest.approx(
        [*encode_srgb((0.25, 0.5)), 99], abs=1
    )


def test_an_emissive_texture_needs_no_light_and_uses_its_own_uv_set():
    emissive_texture = create_texture([[(255, 0, 0, 255), (0, 255, 0, 255)]], use_nearest_filter=True)
    mesh = create_quad(2, emissive=(0.25, 1, 1), emissive_texture=emissive_texture)
    mesh.uvs[:, 2] = 1 - mesh.uvs[:, 2]
    view = render_scene(create_scene(create_object(mesh), lighting=Lighting(sun_intensity=0, ambient=0)))
    assert view.colour[32, [8, 56]].tolist() == [[0, 255, 0], [137, 0, 0]]


def test_edges_are_averaged_in_linear_light_while_depth_and_id_stay_consistent():
    slanted = create_unlit_quad(WHITE)
    slanted.positions[2, 0] += 0.13
    view = render_scene(create_scene(create_object(slanted), create_object(create_unlit_quad(BLACK, 9), (0, 0, -3))))
    assert np.unique(view.colour) == pytest.approx(encode_srgb([0, 0.25, 0.5, 0.75, 1]), abs=1)
    assert np.allclose(view.depth, np.where(view.object_ids == FIRST_OBJECT_ID, 1, 3))


def test_depth_unprojects_floor_pixels_onto_the_floor_from_any_pose():
    with Camera(create_scene(create_object(create_unlit_quad(width=20), (0, 0, 0), pitch=-90))) as camera:

        @given(st.sampled_from(sorted(HEADSETS)), st.floats(0.3, 3), st.floats(0, 360), st.floats(-80, 10))
        def check_floor_depth(headset, height, yaw, pitch):
            eyes = HEADSETS[headset].compute_eyes(create_look_pose((1, height, 2), yaw, pitch))
            for eye, view in zip(eyes, camera.render_views(eyes), strict=True):
                errors = np.abs(
                    view.compute_world_points(eye)[binary_erosion(view.object_ids == FIRST_OBJECT_ID, iterations=2), 1]
                )
                assert np.median(errors) < 1e-3
                assert errors.max() < 0.15  # where two triangles share a pixel, its depth is a sample's

        check_floor_depth()


def test_depth_resolves_one_metre_at_twenty_kilometres():
    view = render_scene(
        create_scene(
            create_object(create_unlit_quad(RED, 3e4), (0, 0, -20_000)),
            create_object(create_unlit_quad(BLUE, 9e4), (0, 0, -20_001)),
        )
    )
    assert view.object_ids[CENTRE_PIXEL] == FIRST_OBJECT_ID
    assert view.depth[CENTRE_PIXEL] == pytest.approx(20_000)
    assert (view.colour[12:52, 12:52] == (255, 0, 0)).all()


def test_back_faces_are_drawn_only_when_double_sided_and_are_lit_as_front_faces():
    objects = create_object(create_quad(0.5), (-0.6, 0, -1)), create_object(create_quad(0.5), yaw=180)
    view = render_scene(
        create_scene(*objects, create_object(create_quad(0.5, double_sided=True), (0.6, 0, -1), yaw=180))
    )
    assert view.object_ids[32, [12, 32, 52]].tolist() == [FIRST_OBJECT_ID, 0, FIRST_OBJECT_ID + 2]
    assert np.array_equal(view.colour[32, 12], view.colour[32, 52])


def test_mirrored_and_flattened_instances_face_and_shade_like_the_original():
    mesh = create_quad(0.4)
    scales = (1, 1, 1), (-1, 1, 1), (1, -0.5, 3), (1, 1, 0)
    view = render_scene(
        create_scene(
            *(create_object(mesh, (index / 2 - 0.75, 0, -1), scale=scale) for index, scale in enumerate(scales))
        )
    )
    assert view.object_ids[32, 8::16].tolist() == [FIRST_OBJECT_ID + index for index in range(4)]
    assert (view.colour[32, 8::16] == view.colour[32, 8]).all()


def test_an_alpha_mask_discards_colour_depth_and_id_below_its_cutoff():
    alphas = create_texture([[(255, 0, 0, 60), (255, 0, 0, 100)]], use_nearest_filter=True)
    mesh = create_unlit_quad(width=2, colour_texture=alphas, alpha_mode="MASK", alpha_cutoff=0.3)
    view = render_scene(create_scene(create_object(mesh), create_object(create_unlit_quad(BLUE, 9), (0, 0, -2))))
    assert view.colour[32, [16, 48]].tolist() == [[0, 0, 255], [255, 0, 0]]
    assert view.object_ids[32, [16, 48]].tolist() == [FIRST_OBJECT_ID + 1, FIRST_OBJECT_ID]
    assert view.depth[32, [16, 48]] == pytest.approx([2, 1])


@pytest.mark.parametrize("alpha", [0, 0.3, 0.5, 0.8, 1])
def test_a_blended_quad_blends_in_linear_light_and_writes_depth_from_half_opacity(alpha):
    view = render_scene(
        create_scene(
            create_object(create_blended_quad(RED, alpha)), create_object(create_unlit_quad(BLUE, 9), (0, 0, -2))
        )
    )
    assert view.colour[CENTRE_PIXEL] == pytest.approx(encode_srgb((alpha, 0, 1 - alpha)), abs=1.5)
    assert (view.object_ids[CENTRE_PIXEL], view.depth[CENTRE_PIXEL]) == pytest.approx(
        (FIRST_OBJECT_ID, 1) if alpha >= 0.5 else (FIRST_OBJECT_ID + 1, 2)
    )
    assert (view.style_coverage == 255).all()


def test_two_blended_quads_are_depth_sorted_from_either_side():
    white = create_texture([[(255, 255, 255, 255)]])
    red, green = (
        create_blended_quad(RED, 0.6, double_sided=True, colour_texture=white),
        create_blended_quad(GREEN, 0.6, double_sided=True),
    )
    walls = (
        create_object(create_unlit_quad(BLACK, 9), (0, 0, -4)),
        create_object(create_unlit_quad(BLACK, 9), (0, 0, 1), yaw=180),
    )
    with Camera(create_scene(create_object(red), create_object(green, (0, 0, -2)), *walls)) as camera:
        front, back = camera.render_view(), camera.render_view(Eye(create_look_pose((0, 0, -3), 180), SQUARE_FOV))
    assert front.colour[CENTRE_PIXEL] == pytest.approx(encode_srgb((0.6, 0.24, 0)), abs=1.5)
    assert back.colour[CENTRE_PIXEL] == pytest.approx(encode_srgb((0.24, 0.6, 0)), abs=1.5)
    assert (front.object_ids[CENTRE_PIXEL], back.object_ids[CENTRE_PIXEL]) == (FIRST_OBJECT_ID, FIRST_OBJECT_ID + 1)


def test_the_nearest_of_many_blended_quads_with_alternating_states_stay_sorted():
    quads = (
        create_blended_quad(RED, 0.5, 9, colour_texture=create_texture([[(255, 255, 255, 255)]])),
        create_blended_quad(GREEN, 0.5, 9),
    )
    view = render_scene(
        create_scene(*(create_object(quads[index % 2], (0, 0, -1 - index / 10)) for index in range(40)))
    )
    assert view.colour[CENTRE_PIXEL] == pytest.approx(encode_srgb((2 / 3, 1 / 3, 0)), abs=2)


def test_a_spinning_object_rotates_and_its_surface_id_has_its_transform_index():
    scene = create_scene(
        create_object(create_unlit_quad(width=0.4), transform_index=FIRST_SPIN_TRANSFORM), spins=(Spin(np.eye(4), 90),)
    )
    with Camera(scene) as camera:
        assert not camera.render_view(time_s=1).object_ids.any()
        view = camera.render_view(Eye(create_look_pose((0, 0, 0), 90), SQUARE_FOV), time_s=1)
    assert view.depth_id[CENTRE_PIXEL] == pytest.approx(
        (1, FIRST_OBJECT_ID * MAX_TRANSFORM_GROUPS + FIRST_SPIN_TRANSFORM)
    )


def test_tracked_hands_show_at_life_size_with_fingers_down_and_thumbs_forward():
    grip = create_look_pose((0, 0, -0.2), 90)  # the right palm faces the eye, and grip -Z points left
    eye = Eye(np.eye(4), SQUARE_FOV)
    with Camera(create_scene(), Size(128, 128)) as camera:
        assert not camera.render_view(Eye(create_look_pose((0, 0, 0.3)), SQUARE_FOV)).object_ids.any()
        for hand, grips in ((LEFT_HAND, (grip, None)), (RIGHT_HAND, (None, grip))):
            view = camera.render_view(eye, grips=grips)
            assert np.unique(view.object_ids).tolist() == [0, hand]
            x, y, z = (view.compute_world_points(eye)[view.object_ids == hand] - grip[:3, 3]).T
            assert 0.2 < np.ptp(y) < 0.25
            assert -x.min() > x.max() + 0.015
            assert np.median(z) < -0.01 if hand == RIGHT_HAND else np.median(z) > 0.01
            across_fingers = (view.object_ids == hand) & (
                np.abs(view.compute_world_points(eye)[..., 1] + 0.078) < 0.003
            )
            assert np.count_nonzero(np.diff(across_fingers.any(0))) == 2 * 4


def test_a_resized_pass_renders_the_same_as_a_new_one():
    scene = create_scene(create_object(create_quad(), yaw=30))
    with Camera(scene) as camera:
        camera.size = Size(37, 91)
        camera.eye_pass.resize(camera.size)
        assert np.array_equal(camera.render_view().colour, render_scene(scene, size=camera.size).colour)


def test_the_pass_restores_the_default_gl_state():
    render_scene(create_scene(create_object(create_blended_quad(RED, 0.7))))
    assert not any(map(GL.glIsEnabled, (GL.GL_BLEND, GL.GL_DEPTH_TEST, GL.GL_CULL_FACE, GL.GL_FRAMEBUFFER_SRGB)))
    assert GL.glGetIntegerv(GL.GL_CLIP_DEPTH_MODE) == GL.GL_NEGATIVE_ONE_TO_ONE
    assert all(GL.glGetBooleanv(GL.GL_COLOR_WRITEMASK))


@pytest.mark.fresh_gl_context
def test_a_closed_pass_leaks_no_texture_or_buffer():
    def count_gl_objects():
        return sum(bool(GL.glIsTexture(name)) + bool(GL.glIsBuffer(name)) for name in range(1, 60))

    with EyePass(
        create_scene(create_object(create_unlit_quad(colour_texture=create_texture([[(1, 2, 3, 4)]])))), Size(8, 8)
    ):
        assert count_gl_objects() > 5
    assert count_gl_objects() == 0
