import numpy as np
import torch

from train.optimiser import WEIGHT_DECAY, Optimiser


def test_soap_steps_equally_along_singular_vectors_of_different_magnitudes():
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(4, 4)))[0] for _ in range(2))
    layer = torch.nn.Conv2d(4, 4, 1)
    optimiser = Optimiser(layer, [layer.weight])
    layer.weight.grad = torch.tensor(left @ np.diag([1, 3, 10, 30]) @ right.T).float().view(4, 4, 1, 1)
    for step in range(400):
        before = layer.weight.detach().clone()
        optimiser.prepare_step(step, 0.01 * (step == 399))
        optimiser.step()
    update = ((before - layer.weight) / 0.01 - WEIGHT_DECAY * before).detach().view(4, 4).numpy()
    np.testing.assert_allclose(np.diag(left.T @ update @ right), 1, atol=0.01)
