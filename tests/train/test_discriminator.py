import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from train.models.discriminator import PatchDiscriminator, flatten_positions, subsample_features


@given(st.integers(1, 500), st.integers(1, 600), st.integers(0, 2**31))
def test_subsampled_rows_are_distinct(row_count, max_count, offset):
    assert len(subsample_features(torch.arange(row_count), max_count, torch.tensor(offset)).unique()) == min(
        row_count, max_count
    )


def test_the_adversarial_loss_is_the_mean_negative_log_probability():
    torch.manual_seed(0)
    examples = torch.randn(50, 3) * 4 + 2
    features = torch.randn(2, 3, 4, 5)
    discriminator = PatchDiscriminator(examples)
    weights = {name: values.numpy() for name, values in discriminator.state_dict().items()}
    values = features.numpy().transpose(0, 2, 3, 1) - examples.numpy().mean(0)
    values /= np.sqrt(examples.numpy().var(0, ddof=1).mean() + 1)
    for layer in ("first", "second"):
        values = values @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
        values = np.maximum(values, 0.2 * values)
    probability = 1 / (1 + np.exp(-(values @ weights["last.weight"].T + weights["last.bias"])))
    assert discriminator.compute_adversarial_loss(features, torch.tensor(7)).item() == pytest.approx(
        -np.log(probability).mean(), rel=1e-4
    )


def test_the_discriminator_separates_features_with_equal_gram_matrices():
    torch.manual_seed(0)
    binary_features = 3 * torch.randn(2, 4, 16, 16).sign()
    gaussian_features = 3 * torch.randn(2, 4, 16, 16)
    discriminator = PatchDiscriminator(flatten_positions(binary_features))
    for random_offset in torch.arange(200):
        discriminator.update_weights(gaussian_features, random_offset)
    assert (
        discriminator.compute_adversarial_loss(binary_features, random_offset)
        < 0.5 * np.log(2)
        < 1.5 * np.log(2)
        < discriminator.compute_adversarial_loss(gaussian_features, random_offset)
    )
