"""A small discriminator, trained with the style net, between VGG features of the style image and of the output.

Gram matrices measure only the amount of each feature, which streaks of noise can match. The discriminator also learns
which features co-occur at one position, and so favours complete strokes, closed tiles and clean outlines.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN_WIDTH = 128
LEARNING_RATE = 2e-3
# Without weight decay its logits grow throughout training, until its loss dominates the content loss.
WEIGHT_DECAY = 0.2
POSITIONS_PER_STEP = 2048
_PRIME = 7919


def flatten_positions(features: Tensor) -> Tensor:
    """Reshapes (N, C, H, W) to one row of C values per position."""
    return features.permute(0, 2, 3, 1).flatten(0, 2)


def subsample_features(rows: Tensor, max_count: int, offset: Tensor) -> Tensor:
    """Returns up to `max_count` well-distributed `rows`.

    They depend only on `offset`, so a resumed run selects the same ones.
    """
    return rows.index_select(
        0, (offset + _PRIME * torch.arange(min(max_count, len(rows)), device=rows.device)) % len(rows)
    )


class PatchDiscriminator(nn.Module):
    """Classifies single positions of one VGG layer. `examples` has the style image's features, one row per position."""

    def __init__(self, examples: Tensor) -> None:
        super().__init__()
        self._examples = examples
        variance, mean = torch.var_mean(examples.float(), 0)
        self._mean = mean.to(examples.dtype)
        self._deviation = (variance.mean().item() + 1) ** 0.5
        self.first = nn.Linear(len(mean), HIDDEN_WIDTH)
        self.second = nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.last = nn.Linear(HIDDEN_WIDTH, 1)
        self.to(examples.device)
        self.adam = torch.optim.AdamW(
            self.parameters(),
            LEARNING_RATE,
            (0.0, 0.99),
            weight_decay=WEIGHT_DECAY,
            fused=True,
            capturable=mean.is_cuda,
        )

    def forward(self, rows: Tensor) -> Tensor:
        """Returns the logit that each row comes from the style image."""
        values = (rows - self._mean) / self._deviation
        for layer in (self.first, self.second):
            values = functional.linear(values, layer.weight.to(rows.dtype), layer.bias.to(rows.dtype))
            values = functional.leaky_relu(values, 0.2)
        return self.last(values.float())

    def update_weights(self, features: Tensor, random_offset: Tensor) -> None:
        fake = subsample_features(flatten_positions(features.detach()), POSITIONS_PER_STEP, random_offset)
        real = subsample_features(self._examples, len(fake), random_offset)
        self.requires_grad_(True).zero_grad()
        (functional.softplus(self(fake)).mean() + functional.softplus(-self(real)).mean()).backward()
        self.adam.step()
        self.requires_grad_(False)

    def compute_adversarial_loss(self, features: Tensor, random_offset: Tensor) -> Tensor:
        """Returns the mean of -log P(position comes from the style image), which is log 2 at chance level."""
        return functional.softplus(
            -self(subsample_features(flatten_positions(features), POSITIONS_PER_STEP, random_offset))
        ).mean()
