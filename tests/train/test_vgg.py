import pytest
import torch
from torch.nn import functional

from tests.train.conftest import create_random_vgg
from train.models import vgg
from viewer.core.errors import UserError

CPU = torch.device("cpu")
# The indices in torchvision's `features` of each stage's convolutions, and of those that the losses use.
TORCHVISION_LAYER_INDICES = {
    "vgg16": ([[0, 2], [5, 7], [10, 12, 14], [17, 19, 21]], [2, 7, 14, 21]),
    "vgg19": ([[0, 2], [5, 7], [10, 12, 14, 16], [19, 21, 23]], [2, 7, 14, 23]),
}


def load_vgg(name, file, device):
    return vgg.load_vgg(name, file, device, "relu3_3", print)


@pytest.mark.parametrize("name", TORCHVISION_LAYER_INDICES)
def test_a_torchvision_file_gives_torchvisions_features(name, tmp_path, monkeypatch):
    monkeypatch.setattr("train.models.vgg._has_bfloat16", lambda device: False)
    weights = create_random_vgg(name).state_dict()
    torch.save(weights | {"classifier.0.weight": torch.zeros(1)}, tmp_path / "vgg.pth")
    image = torch.rand(1, 3, 32, 32) * 255
    actual = load_vgg(name, tmp_path / "vgg.pth", CPU)(image)

    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    values = (image / 255 - mean) / deviation
    expected = []
    stages, output_indices = TORCHVISION_LAYER_INDICES[name]
    for stage in stages:
        for index in stage:
            layer = (weights[f"features.{index}.{part}"] for part in ("weight", "bias"))
            values = functional.conv2d(values, *layer, padding=1).relu()
            if index in output_indices:
                expected.append(values)
        values = functional.max_pool2d(values, 2)
    torch.testing.assert_close(list(actual.values()), expected, atol=1e-3, rtol=1e-3)


def test_a_vgg19_file_is_rejected_as_vgg16(tmp_path):
    torch.save(create_random_vgg("vgg19").state_dict(), vgg19_path := tmp_path / "vgg.pth")
    with pytest.raises(UserError, match="does not contain torchvision's vgg16"):
        load_vgg("vgg16", vgg19_path, CPU)


@pytest.mark.parametrize("name", ["page.pth", "page.safetensors"])
@pytest.mark.parametrize("content", ["<html>Sign in</html>", "timeout"])
def test_an_invalid_weights_file_is_reported_with_its_name(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=name):
        load_vgg("vgg19", tmp_path / name, CPU)
