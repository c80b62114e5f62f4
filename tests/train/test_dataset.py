import numpy as np
import pytest
import torch
from PIL import Image

from train.data.clips import render_clips
from train.data.dataset import TrainingSet
from train.data.photos import PhotoSet, find_photos
from viewer.core.errors import UserError


def create_dataset(photos, clips=(), grain=0.0, batch_size=1):
    return TrainingSet(photos, clips, batch_size=batch_size, rendered_count=0, side=32, grain=grain, seed=0)


def create_rotation_exif():
    exif = Image.Exif()
    exif[0x0112] = 3
    return exif


def create_two_tone_image(mode, top, bottom):
    image = Image.new(mode, (32, 32), bottom)
    image.paste(Image.new(mode, (32, 16), top))
    return image


@pytest.mark.parametrize(
    ("name", "image", "save_options"),
    [
        ("alpha.png", create_two_tone_image("RGBA", (255, 0, 0, 0), (64, 64, 64, 255)), {}),
        ("grey.png", create_two_tone_image("L", 255, 64), {}),
        ("cmyk.jpg", create_two_tone_image("CMYK", (0, 0, 0, 0), (191, 191, 191, 0)), {}),
        ("16-bit.png", create_two_tone_image("I;16", 65535, 64 * 257), {}),
        ("rotated.jpg", create_two_tone_image("RGB", (64, 64, 64), "white"), {"exif": create_rotation_exif()}),
        ("Été 写真.JPG", create_two_tone_image("RGB", "white", (64, 64, 64)), {}),
    ],
)
def test_photos_of_any_mode_and_orientation_load_as_displayed(name, image, save_options, tmp_path):
    image.save(tmp_path / name, **save_options)
    _, images = create_dataset(find_photos(tmp_path, 32)).get_batch(0).get_images()
    np.testing.assert_allclose(images[0, :, :12], 255, atol=3)
    np.testing.assert_allclose(images[0, :, 20:], 64, atol=3)


@pytest.mark.parametrize("size", [(1, 1), (4000, 2), (3, 900)])
def test_a_photo_of_any_size_gives_a_full_crop(size, tmp_path):
    Image.new("RGB", size, (9, 9, 9)).save(tmp_path / "odd.png")
    assert (create_dataset(find_photos(tmp_path, 32)).get_batch(0).get_images()[0] == 9).all()


@pytest.fixture
def indexed_photos(tmp_path):
    for index in range(20):
        Image.new("L", (32, 32), index).save(tmp_path / f"{index}.png")
    return find_photos(tmp_path, 32)


def collect_photo_indices(dataset, batch_count):
    return [index for batch in dataset.stream_batches(range(batch_count)) for index in batch.crops[:, 0, 0, 0].tolist()]


def test_an_epoch_has_every_photo_once_and_no_held_out_photo(indexed_photos):
    held_out_photos = indexed_photos.split_readable(5)
    indices = collect_photo_indices(create_dataset(indexed_photos, batch_size=3), 6) + collect_photo_indices(
        create_dataset(held_out_photos), 2
    )
    assert sorted(indices) == list(range(20))


def test_a_large_directory_is_read_on_demand(indexed_photos, monkeypatch):
    monkeypatch.setattr("train.data.photos.PHOTO_CACHE_SIZE", 4)
    indexed_photos.split_readable(5)
    for path in indexed_photos.paths[4:]:
        Image.new("L", (32, 32), 200).save(path)
    assert collect_photo_indices(create_dataset(indexed_photos), 20).count(200) == 16


def test_a_directory_without_readable_photos_is_reported(tmp_path):
    (tmp_path / "broken.jpg").write_text("not an image")
    with pytest.raises(UserError, match=r"None of the 1 content files.*broken.jpg"):
        find_photos(tmp_path, 32)[0]


def test_rendered_views_have_separate_grain_of_the_viewers_strength():
    clips = render_clips(4, 1, 128, seed=0)
    assert np.std([clip.images[..., :3] for clip in clips]) > 20
    for clip in clips:
        clip.images[..., :3] = 128
    batch = create_dataset(PhotoSet([], 32), clips, grain=0.04, batch_size=64).get_batch(0)
    clean, grainy = batch._replace(colour_transforms=torch.eye(3, 4)).get_images()
    grain = (grainy - clean) / 255
    assert grain.std() == pytest.approx(0.04, rel=0.15)
    assert torch.corrcoef(torch.stack([grain[..., 1:].flatten(), grain[..., :-1].flatten()]))[0, 1] > 0.7
