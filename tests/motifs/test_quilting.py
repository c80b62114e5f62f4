import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage

from viewer.motifs import quilting, store
from viewer.motifs.analysis import analyse_painting
from viewer.motifs.store import load_motif_textures
from viewer.motifs.textures import SKY_EXTENT

RED, GREEN, BLUE = range(3)


def create_landscape():
    """A blue sky above a green field, with a red tower in front of both."""
    pixels = np.full((300, 400, 3), (40, 150, 40), float)
    pixels[:165] = 60, 90, 200
    pixels += 60 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 400, 1)), (2, 2, 0))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    ImageDraw.Draw(image).rectangle((180, 50, 220, 200), (230, 30, 30))
    return image


def sample_sky(sky, azimuth_deg, elevation_deg):
    radius = np.tan(np.radians(90 - elevation_deg) / 2) / SKY_EXTENT
    rows = (1 - radius * np.cos(np.radians(azimuth_deg))) / 2 * len(sky)
    columns = (1 + radius * np.sin(np.radians(azimuth_deg))) / 2 * len(sky)
    return sky[rows.astype(int), columns.astype(int)].astype(int)


@pytest.fixture(autouse=True)
def _use_small_sky(monkeypatch):
    monkeypatch.setattr(quilting, "SKY_SIDE_PX", 640)


def test_the_horizon_and_the_subject_are_found():
    analysis = analyse_painting(np.asarray(create_landscape()))
    height, width = analysis.is_subject.shape
    assert analysis.horizon == pytest.approx(0.55, abs=0.03)
    assert analysis.is_subject[height // 3, width // 2]
    assert not analysis.is_subject[height // 3, width // 5]


def test_the_sky_fills_the_dome_the_ground_stays_below_and_the_subject_appears_once():
    textures = quilting.build_motif_textures(create_landscape())
    azimuths_deg, elevations_deg = np.meshgrid(np.arange(-180, 180), np.arange(10, 91))
    dominant = sample_sky(textures.sky, azimuths_deg, elevations_deg).argmax(-1)
    is_ahead = (np.abs(azimuths_deg) < 20) & (elevations_deg < 50)
    assert (dominant[~is_ahead] == BLUE).all()
    assert dominant[10, 180] == RED
    assert (sample_sky(textures.sky, np.arange(30, 330), -18).argmax(-1) == GREEN).all()


def test_the_surface_texture_tiles_without_a_seam():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 400)), 3)  # it has no edge of its own
    painting = Image.fromarray((128 + 300 * noise).clip(0, 255).astype(np.uint8))
    tile = quilting.build_motif_textures(painting).surface.astype(float)
    assert tile.std() > 8
    for axis in (0, 1):
        steps = np.abs(tile - np.roll(tile, 1, axis)).mean((1 - axis, 2))
        assert steps[0] < 1.5 * np.median(steps)


@settings(max_examples=3)
@given(st.sampled_from([1, 9, 700]), st.sampled_from([1, 40, 3000]), st.tuples(*[st.integers(0, 255)] * 3))
def test_a_plain_image_of_any_shape_gives_a_plain_sky_of_its_colour(width, height, colour):
    textures = quilting.build_motif_textures(Image.new("RGB", (width, height), colour))
    assert np.abs(textures.sky.astype(int) - colour).max() <= 2
    assert np.abs(textures.surface.astype(int) - 128).max() <= 2


def test_textures_are_cached_and_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "get_cache_directory", lambda: tmp_path)
    create_landscape().save(tmp_path / "painting.png")
    expected = load_motif_textures(tmp_path / "painting.png")
    (cache_path,) = (tmp_path / "motifs").iterdir()
    cache_path.write_bytes(cache_path.read_bytes()[:5000])
    assert np.array_equal(load_motif_textures(tmp_path / "painting.png").sky, expected.sky)
    monkeypatch.delattr(quilting, "build_motif_textures")
    assert np.array_equal(load_motif_textures(tmp_path / "painting.png").sky, expected.sky)
