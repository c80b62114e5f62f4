import itertools
import threading
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from viewer.core.frame import DESKTOP, HEADSET, MAX_TRANSFORM_GROUPS, OFFSCREEN, Frame, Hand, State, TrainingProgress
from viewer.core.geometry import Fov, Size, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.display.optics import HEADSETS, Optics
from viewer.inference.style_files import Style
from viewer.render.gbuffer import GBuffer
from viewer.scene.data import HELP, LEFT_HAND, PALM, RIGHT_HAND
from viewer.ui import thumbnails
from viewer.ui.overlays import Overlays
from viewer.ui.text import measure_text_width, sanitise_text, wrap_text

CAPABILITIES = {"offscreen": OFFSCREEN, "desktop": DESKTOP, "headset": HEADSET}
HEAD = create_look_pose((0, 1.6, 0))
SIZE = Size(256, 256)
WALL = (150, 130, 110)
NARROW_OPTICS = Optics(SIZE, Fov(-0.7, 0.7, -0.7, 0.7), 0.064)
RED, GREEN, BLUE, YELLOW = QUADRANT_COLOURS = (230, 20, 20), (20, 200, 40), (30, 40, 220), (240, 220, 10)
# The right palm towards the face, with the fingers up and the thumb to the right.
PALM_TO_FACE = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1.0]])


def create_palm_pose(position=(0.08, 1.6, -0.41), yaw=0, pitch=0, roll=0):
    cos = np.cos(np.radians(roll))
    sin = np.sin(np.radians(roll))
    rolled = np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    return create_look_pose(position, yaw, pitch) @ rolled @ PALM_TO_FACE


def write_quadrant_image(path, width=300, height=200):
    colours = np.array(QUADRANT_COLOURS, np.uint8).reshape(2, 2, 3)
    Image.fromarray(colours).resize((width, height), Image.Resampling.NEAREST).save(path)
    return path


def find_colour(image, colour):
    """Returns the (row, column) of each pixel that matches `colour`."""
    return np.argwhere(np.abs(image.astype(int) - colour).max(axis=-1) <= 2)


class OverlayHarness(ResourceScope):
    """Draws the overlays on a uniform background: one object id at one depth."""

    def __init__(self, *image_paths):
        self.overlays = self.own(Overlays([]))
        self.image_paths = image_paths
        self.images = [GBuffer.allocate(self, SIZE) for _ in range(2)]
        self.time_s = 0.0

    def draw_frame(
        self,
        grip=None,
        display="offscreen",
        head=HEAD,
        optics=NARROW_OPTICS,
        background=(9, 5.0),
        toggle_help=False,
        title="",
        credit="",
        message="",
        progress=None,
        **state_fields,
    ):
        object_id, depth_m = background
        for image in self.images:
            image.colour.write_pixels(np.full((*SIZE, 4), (*WALL, 255)))
            image.depth_id.write_pixels(np.full((*SIZE, 2), (1 / depth_m, object_id * MAX_TRANSFORM_GROUPS)))
        frame = Frame(self.time_s, head, optics.compute_eyes(head), SIZE, (Hand(), Hand(grip)), CAPABILITIES[display])
        state = State(**state_fields)
        self.overlays.set_styles([Style(Path(), title, path, credit=credit) for path in self.image_paths])
        self.overlays.thumbnails.is_blocking = not frame.capabilities.is_realtime
        self.overlays.draw_palm(self.images, frame, state, message, progress)
        self.overlays.draw_panels(self.images, frame, state, ["help"] if toggle_help else [])
        self.depths, self.ids = map(
            np.array, zip(*(image.read_depth_and_object_ids() for image in self.images), strict=True)
        )
        return np.array([image.read_colour() for image in self.images])

    def get_help_mask_after(self, duration_s, display="headset", toggle_help=False, **options):
        """Draws frames for `duration_s`, and returns the help panel's mask in both eyes."""
        for index in range(round(duration_s / 0.5)):
            self.time_s += 0.5
            self.draw_frame(display=display, toggle_help=toggle_help and index == 0, **options)
        return self.ids == HELP


@pytest.fixture
def harness(gl, tmp_path):
    with OverlayHarness(write_quadrant_image(tmp_path / "quadrants.png"), None) as harness:
        yield harness


def test_the_thumbnail_is_upright_and_unmirrored_at_any_palm_rotation(harness):
    looking_down = create_look_pose((0, 1.6, 0), 0, -50)
    poses = [(create_palm_pose(roll=roll), HEAD) for roll in (0, 45, 90, 180, -30)]
    poses += [
        (create_palm_pose(yaw=-45, roll=90), HEAD),
        (create_palm_pose((0.05, 1.25, -0.3), pitch=-90), looking_down),
    ]
    for grip, head in poses:
        for eye in harness.draw_frame(grip, head=head):
            red, green, blue, yellow = (find_colour(eye, colour).mean(axis=0) for colour in QUADRANT_COLOURS)
            for down, right in [(blue - red, green - red), (yellow - green, yellow - blue)]:
                assert down[0] > 3 * abs(down[1]) and right[1] > 3 * abs(right[0])


@pytest.mark.parametrize("shape", [(300, 200), (200, 500), (900, 300)])
def test_the_thumbnail_keeps_its_aspect_and_is_at_least_10_cm_wide(gl, tmp_path, shape):
    with OverlayHarness(write_quadrant_image(tmp_path / "quadrants.png", *shape)) as harness:
        eye = harness.draw_frame(create_palm_pose())[0]
    covered = np.concatenate([find_colour(eye, colour) for colour in QUADRANT_COLOURS])
    height_m, width_m = (np.ptp(covered, axis=0) + 2) * 0.4 / NARROW_OPTICS.left_fov.compute_focal_px(SIZE)
    assert width_m >= 0.1
    assert width_m / height_m == pytest.approx(shape[0] / shape[1], rel=0.06)


def test_depth_and_id_are_written_wherever_the_palm_display_covers(harness):
    changed = (harness.draw_frame(create_palm_pose()) != WALL).any(axis=-1)
    covered = harness.ids == PALM
    assert covered[changed].all() and covered.sum() < 1.03 * changed.sum()
    assert harness.depths[covered] == pytest.approx(0.4, abs=1e-4)
    assert harness.depths[~covered] == pytest.approx(5)


def test_edges_are_smooth_and_fine_patterns_do_not_alias(gl, tmp_path):
    Image.fromarray((np.indices((512, 512)).sum(axis=0) % 2 * 255).astype(np.uint8)).save(tmp_path / "checks.png")
    with OverlayHarness(tmp_path / "checks.png") as harness:
        eye = harness.draw_frame(create_palm_pose(yaw=-20))[0]
    assert np.abs(eye[115:140, 172:192].astype(int) - 127).max() <= 3
    top_edge = {column[column != WALL[0]][0] for column in eye[..., 0].T if (column != WALL[0]).any()}
    assert len(top_edge) > 30


def test_the_right_hand_never_occludes_the_palm_display_but_a_nearer_object_does(harness):
    expected = harness.draw_frame(create_palm_pose())
    assert np.array_equal(harness.draw_frame(create_palm_pose(), background=(RIGHT_HAND, 0.3)), expected)
    assert np.array_equal(harness.draw_frame(create_palm_pose(), background=(LEFT_HAND, 0.5)), expected)
    for nearer in (LEFT_HAND, 2000):
        assert (harness.draw_frame(create_palm_pose(), background=(nearer, 0.3)) == WALL).all()


@pytest.mark.parametrize(
    "grip",
    [None, create_palm_pose(yaw=180), create_palm_pose((0, 1.6, 0.4), yaw=180), create_palm_pose((0, 1.6, -0.02))],
)
def test_the_palm_display_is_hidden_if_untracked_back_facing_or_behind_the_near_plane(harness, grip):
    harness.draw_frame(create_palm_pose())
    assert (harness.draw_frame(grip) == WALL).all()


def test_the_thumbnail_is_dimmed_while_the_style_is_disabled(harness):
    red = tuple(find_colour(harness.draw_frame(create_palm_pose())[0], RED).T)
    assert np.abs(harness.draw_frame(create_palm_pose(), enabled=False)[0][red] - 0.35 * np.array(RED)).max() <= 2


def test_an_unreadable_image_gets_the_placeholder_and_one_warning(gl, tmp_path, caplog):
    (tmp_path / "broken.jpg").write_text("not an image")
    with OverlayHarness(tmp_path / "broken.jpg", None) as harness:
        broken, absent, _ = (
            harness.draw_frame(create_palm_pose(), style_index=style, title="Ink") for style in (0, 1, 0)
        )
    assert np.array_equal(broken, absent) and (broken[0, 120, 175] != WALL).all()
    assert caplog.text.count("broken.jpg cannot be read") == 1


def test_a_realtime_frame_never_waits_for_a_thumbnail(gl, tmp_path, monkeypatch):
    release = threading.Event()
    read_image = thumbnails.read_image
    monkeypatch.setattr(thumbnails, "read_image", lambda path: release.wait(20) and read_image(path))
    with OverlayHarness(*[write_quadrant_image(tmp_path / "quadrants.png")] * 5) as harness:
        assert not len(find_colour(harness.draw_frame(create_palm_pose(), "headset", style_index=4), RED))
        release.set()
        assert len(find_colour(harness.draw_frame(create_palm_pose(), style_index=4), RED))


def test_each_status_value_changes_the_panel(harness):
    statuses = [{}, {"title": "Ink"}, {"target": "marked"}, {"target": "touched"}, {"strength": 0.5}]
    statuses += [
        {"stabilised": False},
        {"message": "Nothing is marked"},
        {"title": "W" * 999, "message": "W " * 999},
        {"credit": "Hokusai"},
        *(
            {"progress": TrainingProgress(*fields)}
            for fields in [(0, 10), (5, 10), (5, 10, False), (5, 10, True, "Installing")]
        ),
    ]
    panels = [harness.draw_frame(create_palm_pose(), **status).tobytes() for status in statuses]
    assert len(set(panels)) == len(statuses)
    assert harness.draw_frame(create_palm_pose()).tobytes() == panels[0]


def test_a_title_in_an_unsupported_script_is_replaced_by_the_style_number(harness):
    assert np.array_equal(
        harness.draw_frame(create_palm_pose(), title="星月夜 🎨"),
        harness.draw_frame(create_palm_pose(), title="Style 1"),
    )


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("神奈川沖浪裏 The Great Wave", "The Great Wave"),
        ("The Great Wave (神奈川沖浪裏)", "The Great Wave"),
        ("神奈川 沖浪裏 - The Great Wave, 1831", "The Great Wave, 1831"),
        ("Starry 🌙\ufe0f Night / 별이 빛나는 밤", "Starry Night"),
        ("星月夜 2", ""),
        ("- Where Are We Going? ()", "- Where Are We Going? ()"),
    ],
    ids=range(6),
)
def test_characters_that_the_font_lacks_are_omitted(title, expected):
    assert sanitise_text(title) == expected


def test_latin_greek_and_cyrillic_letters_show_as_written(harness):
    text = "Café Łódź Straße Việt Θεοτοκόπουλος Ἀθῆναι Кандинский Їжак"
    assert sanitise_text(unicodedata.normalize("NFD", text)) == text  # macOS stores file names as NFD
    titles = ["Cafe", "Café", "Cafè", "Жд", "Щд", "Ωλ", "Ψλ", "??"]
    assert len({harness.draw_frame(create_palm_pose(), title=title).tobytes() for title in titles}) == len(titles)


@given(st.text(max_size=200), st.integers(1, 4))
def test_any_text_is_wrapped_to_fit(text, max_lines):
    lines = wrap_text(sanitise_text(text), 35, 200, max_lines)
    assert len(lines) <= max_lines and all(measure_text_width(line, 35) <= 200.001 for line in lines)
    assert "".join(lines).endswith("…") or "".join(lines).replace(" ", "") == sanitise_text(text).replace(" ", "")


def test_there_is_no_help_offscreen(harness):
    assert (harness.draw_frame(toggle_help=True) == WALL).all()


@pytest.mark.parametrize("display", ["headset", "desktop"])
def test_help_is_fully_visible_in_both_eyes_clear_of_the_centre_and_in_front_of_walls(harness, display):
    for optics in HEADSETS.values():
        left, right, bottom, top = optics.left_fov
        covered = harness.get_help_mask_after(0.5, display, optics=optics, background=(9, 0.5))
        assert covered.any(axis=(1, 2)).all()
        assert not (covered[:, [0, -1]].any() or covered[:, :, [0, -1]].any())
        row = int(top / (top - bottom) * SIZE.height)
        column = int(left / (left - right) * SIZE.width)
        assert not covered[0, row - 10 : row + 10, column - 10 : column + 10].any()
    assert not harness.get_help_mask_after(0.5, display, background=(RIGHT_HAND, 0.5)).any()


def test_help_is_world_locked_until_it_has_been_out_of_view_for_a_second(harness):
    ahead = harness.get_help_mask_after(0.5)
    turn = create_look_pose((0, 0, 0), 15)
    turned = harness.get_help_mask_after(2, head=turn @ HEAD)
    assert np.argwhere(turned)[:, 2].mean() > np.argwhere(ahead)[:, 2].mean() + 30
    assert (harness.get_help_mask_after(0.5, world_from_tracking=turn) != turned).sum() < 5
    away = create_look_pose((0, 1.6, 0), 180)
    assert not harness.get_help_mask_after(0.5, head=away).any()
    assert (harness.get_help_mask_after(2, head=away) != ahead).sum() < 5


def test_help_times_out_and_the_help_action_toggles_it(harness):
    assert harness.get_help_mask_after(29).any()
    assert not harness.get_help_mask_after(2).any()
    assert harness.get_help_mask_after(2, toggle_help=True).any()
    assert harness.get_help_mask_after(10, style_index=1).any()
    assert not harness.get_help_mask_after(1, toggle_help=True).any()


def test_help_times_out_sooner_after_input_and_reopens_in_a_headset(harness):
    harness.get_help_mask_after(0.5, "desktop")
    assert harness.get_help_mask_after(5, "desktop", style_index=1).any()
    assert not harness.get_help_mask_after(2, "desktop", style_index=1).any()
    assert harness.get_help_mask_after(10, "headset", style_index=1).any()


def test_the_frame_rate_is_displayed_in_real_time(harness, monkeypatch):
    def draw_panel(hz):
        clock = itertools.count(harness.time_s * 1000, 1 / hz)
        monkeypatch.setattr("viewer.ui.palm.time", SimpleNamespace(perf_counter=lambda: next(clock)))
        harness.time_s += 1000
        return [
            harness.draw_frame(create_palm_pose(), "headset")[harness.ids == PALM].tobytes() for _ in range(hz + 1)
        ][-1]

    assert draw_panel(4) != draw_panel(6)


def test_on_the_desktop_the_palm_display_is_screen_aligned_and_never_occluded(harness):
    harness.draw_frame(create_palm_pose(yaw=-20, pitch=-15), "desktop", background=(LEFT_HAND, 0.2))
    assert np.ptp(harness.depths[harness.ids == PALM]) < 1e-4
