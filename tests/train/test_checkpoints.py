"""format_1/ has checkpoints of a tiny Johnson net at step 2, from release 0.1.0.

Their Gram errors are zeroed to save space.
"""

import gzip
from pathlib import Path

import pytest
import torch

from tests.live_training.fixtures import write_style_image
from train.checkpoints import CHECKPOINT_FORMAT, read_checkpoint
from train.models.networks import build_fast_net
from viewer.core.errors import UserError


@pytest.mark.parametrize(("recipe", "optimiser_steps"), [("original", 3), ("tuned", 1)])
def test_a_format_1_checkpoint_resumes_with_its_net_and_history(recipe, optimiser_steps, run_training, tmp_path):
    path = tmp_path / "my-style.training" / "checkpoint.pt"
    path.parent.mkdir()
    path.write_bytes(gzip.decompress((Path(__file__).parent / "format_1" / f"{recipe}.pt.gz").read_bytes()))
    before = torch.load(path)["trainer"]

    original_options = ("--arch", "johnson", "--filters", "2,2,2", "--recipe", recipe)
    assert run_training(*original_options, "--resume", "--steps", 3, "--learning-rate", 0)[0] == 0
    after = read_checkpoint(path)["trainer"]
    assert (after["step"], after["history"]) == (3, before["history"])
    torch.testing.assert_close(after["net"], before["net"], rtol=0, atol=0)
    assert after["optimiser"]["adam"][0]["step"] == optimiser_steps


def test_a_format_2_checkpoint_without_checksum_resumes_but_its_flag_permits_no_overwrite(
    run_training, photo_directory, tmp_path
):
    original_options = ("--arch", "johnson", "--content", photo_directory)
    path = tmp_path / "my-style.training" / "checkpoint.pt"
    assert run_training(*original_options, "--steps", 1)[0] == 0
    torch.save(torch.load(path) | {"may_replace": True}, path)
    assert run_training(*original_options, "--resume")[0] == 1
    for file in filter(Path.is_file, list(tmp_path.glob("my-style.*"))):
        file.unlink()
    assert run_training(*original_options, "--resume")[0] == 0
    assert read_checkpoint(path)["trainer"]["step"] == 2


def test_a_format_3_checkpoint_resumes_with_its_original_command_and_without_motifs(run_training, checkpoint_path):
    assert run_training("--motifs", 0, "--steps", 1)[0] == 0
    before = torch.load(checkpoint_path) | {"format": 3}
    del before["settings"]["motifs"]
    torch.save(before, checkpoint_path)
    assert run_training("--resume", "--learning-rate", 0)[0] == 0
    after = read_checkpoint(checkpoint_path)
    assert (after["trainer"]["step"], after["settings"]["motifs"]) == (2, 0)
    torch.testing.assert_close(after["trainer"]["net"], before["trainer"]["net"], rtol=0, atol=0)


def test_a_format_2_fast_net_resumes_with_its_original_command_and_stays_feedforward(
    run_training, checkpoint_path, tmp_path
):
    assert run_training("--memory", "off", "--steps", 1)[0] == 0
    before = torch.load(checkpoint_path) | {"format": 2}
    del before["settings"]["memory"], before["settings"]["follow_forms"], before["trainer"]["recipe"]["pool"]
    torch.save(before, checkpoint_path)
    assert run_training("--resume", "--learning-rate", 0)[0] == 0
    after = read_checkpoint(checkpoint_path)
    assert (after["trainer"]["step"], after["settings"]["memory"]) == (2, False)
    torch.testing.assert_close(after["trainer"]["net"], before["trainer"]["net"], rtol=0, atol=0)


def test_a_checkpoint_from_a_later_release_is_rejected_with_its_path(tmp_path):
    torch.save({"format": CHECKPOINT_FORMAT + 1, "settings": {}, "trainer": {}}, tmp_path / "new.pt")
    with pytest.raises(UserError, match=r"new\.pt was written by a later release"):
        read_checkpoint(tmp_path / "new.pt")


def test_a_run_started_with_the_former_vgg19_default_resumes_with_its_original_command(
    run_training, base_options, checkpoint_path
):
    assert run_training("--steps", 1)[0] == 0
    base_options.remove("--loss-network")
    base_options.remove("vgg19")
    assert run_training("--resume")[0] == 0
    assert read_checkpoint(checkpoint_path)["settings"]["loss_network"] == "vgg19"
    status, stderr = run_training("--overwrite")
    assert status == 1 and "does not contain torchvision's vgg16" in stderr


def test_the_initial_net_has_the_style_images_colours_unless_from_scratch(run_training, checkpoint_path, tmp_path):
    def measure_blue_bias(*extra_options):
        assert run_training("--overwrite", "--steps", 1, "--learning-rate", 0, *extra_options)[0] == 0
        (net := build_fast_net(is_recurrent=True)).load_state_dict(read_checkpoint(checkpoint_path)["trainer"]["net"])
        red, _, blue = net(torch.full((1, 3, 32, 32), 128.0)).mean((0, 2, 3))
        return blue - red

    write_style_image(tmp_path / "painting.png")
    assert measure_blue_bias() > 60 > measure_blue_bias("--from-scratch")
