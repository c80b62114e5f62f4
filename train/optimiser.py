"""Adam, with SOAP instead for selected kernels.

`step` never synchronises with the GPU, so a CUDA graph can capture it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

MOMENTUM = 0.9
SECOND_MOMENT_DECAY = 0.97
WEIGHT_DECAY = 0.25
STEPS_PER_BASIS = 10


class Soap:
    """Adam for one kernel, in the eigenbases of its gradient covariances (Vyas et al., 2024).

    There is one basis each for output channels, input channels and taps. Neighbouring pixels and colour channels are
    correlated, so a few directions dominate a kernel's gradient. Plain Adam converges slowly along the other
    directions, which are those that draw strokes.
    """

    def __init__(self, kernel: nn.Parameter, momentum: float = MOMENTUM) -> None:
        self._kernel = kernel
        self._momentum = momentum
        self._first_moment = kernel.new_zeros(kernel.flatten(2).shape)
        self._second_moment = torch.zeros_like(self._first_moment)
        self._covariances = [kernel.new_zeros(size, size) for size in self._first_moment.shape]
        self._bases = [torch.eye(size, device=kernel.device) for size in self._first_moment.shape]
        self._step_count = kernel.new_zeros(())

    def get_state(self) -> list[Tensor]:
        return [self._step_count, self._first_moment, self._second_moment, *self._covariances, *self._bases]

    def update_eigenbases(self) -> None:
        for basis, covariance in zip(self._bases, self._covariances, strict=True):
            # Non-finite values are zeroed: the trainer reports divergence.
            basis.copy_(torch.linalg.eigh(covariance.cpu().double().nan_to_num(0, 0, 0)).eigenvectors)
            if distributed.is_available() and distributed.is_initialized():
                # Different CPUs compute different bases, and the replicas would diverge.
                distributed.broadcast(basis, 0)

    def update_kernel(self, learning_rate: Tensor) -> None:
        assert self._kernel.grad is not None
        gradient = self._kernel.grad.flatten(2)
        for axis, covariance in enumerate(self._covariances):
            rows = gradient.movedim(axis, 0).flatten(1)
            covariance.addmm_(rows, rows.T, beta=SECOND_MOMENT_DECAY, alpha=1 - SECOND_MOMENT_DECAY)
        self._step_count += 1
        self._first_moment.lerp_(gradient, 1 - self._momentum)
        self._second_moment.lerp_(_project_onto_bases(gradient, self._bases).square(), 1 - SECOND_MOMENT_DECAY)
        mean = _project_onto_bases(self._first_moment, self._bases) / (1 - self._momentum**self._step_count)
        deviation = (self._second_moment / (1 - SECOND_MOMENT_DECAY**self._step_count)).sqrt() + 1e-10
        # The second moment lags behind a change of basis. Clamping keeps the step near the learning rate.
        update = _project_onto_bases((mean / deviation).clamp(-1, 1), [basis.T for basis in self._bases])
        self._kernel.sub_(learning_rate * update.reshape(self._kernel.shape).add(self._kernel, alpha=WEIGHT_DECAY))


def _project_onto_bases(values: Tensor, bases: Sequence[Tensor]) -> Tensor:
    """Returns the coordinates of `values` along the columns of each basis. `bases` has one basis per axis."""
    for basis in bases:
        values = torch.tensordot(values, basis, ([0], [0]))
    return values


class Optimiser:
    def __init__(
        self,
        net: nn.Module,
        soap_kernels: Sequence[nn.Parameter] = (),
        max_norm: float | None = None,
        momentum: float = MOMENTUM,
    ) -> None:
        self._parameters = list(net.parameters())
        self._max_norm = max_norm
        device = self._parameters[0].device
        adam_parameters = [
            parameter for parameter in self._parameters if not any(parameter is kernel for kernel in soap_kernels)
        ]
        learning_rate = torch.zeros((), device=device)
        self._adam = torch.optim.Adam(adam_parameters, learning_rate, fused=True, capturable=device.type == "cuda")
        self._soaps = [Soap(kernel, momentum) for kernel in soap_kernels]

    @property
    def _learning_rate(self) -> Tensor:
        return self._adam.param_groups[0]["lr"]

    def prepare_step(self, step: int, learning_rate: float) -> None:
        """Runs the part of a step that a CUDA graph cannot capture."""
        self._learning_rate.fill_(learning_rate)
        if step < STEPS_PER_BASIS or step % STEPS_PER_BASIS == 0:
            for soap in self._soaps:
                soap.update_eigenbases()

    @torch.no_grad()
    def step(self) -> None:
        if self._max_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._max_norm)
        self._adam.step()
        for soap in self._soaps:
            soap.update_kernel(self._learning_rate)

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict()["state"], "soap": [soap.get_state() for soap in self._soaps]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state["adam"]})
        for soap, saved_tensors in zip(self._soaps, state["soap"], strict=True):
            for tensor, saved_tensor in zip(soap.get_state(), saved_tensors, strict=True):
                tensor.copy_(saved_tensor)
