"""The training step, and the state that a checkpoint holds."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from train.cuda_graphs import GraphCapture, capture_graph
from train.data.dataset import Batch, TrainingSet
from train.distributed.devices import Worker
from train.recipes import Recipe

STEPS_PER_RECORD = 25  # reading the loss synchronises with the GPU
DIVERGENCE_LOSS_RATIO = 100  # relative to the loss of the first step
HELD_OUT_BATCH_COUNT = 16
# A step is hundreds of small kernels, which Python launches more slowly than a GPU runs them. After this many eager
# steps, which initialise cuDNN and the optimiser state, it is captured as a CUDA graph and replayed.
_STEPS_BEFORE_GRAPH = 3


class DivergenceError(Exception):
    pass


class Trainer:
    def __init__(
        self, net: nn.Module, recipe: Recipe, worker: Worker, capture_step: GraphCapture = capture_graph
    ) -> None:
        self.net = net.to(worker.device)
        self._recipe = recipe
        self._device = worker.device
        self._distributed_net = DistributedDataParallel(net) if worker.process_count > 1 else net
        self._optimiser = recipe.create_optimiser(net)
        self.step = 0
        self.history: list[dict[str, float]] = []
        self._uses_graph = worker.device.type == "cuda" and worker.process_count == 1
        self._eager_step_count = 0
        self._capture_step = capture_step
        self._graph: tuple[Callable[[], None], Batch, dict[str, Tensor]] | None = None

    def run_step(self, batch: Batch) -> None:
        self._optimiser.prepare_step(self.step, self._recipe.get_learning_rate(self.step))
        terms = (
            self._run_graph_step(batch)
            if self._uses_graph
            else self._run_eager_step(batch.copy_to_device(self._device))
        )
        self.step += 1
        if self.step == 1 or self.step % STEPS_PER_RECORD == 0:
            losses = {term: value.item() for term, value in terms.items()}
            self._check_loss(sum(losses.values()))
            self.history.append({"step": self.step, **losses})

    def _run_eager_step(self, batch: Batch) -> dict[str, Tensor]:
        self.net.zero_grad()
        terms = self._recipe.compute_losses(self._distributed_net, batch)
        torch.stack(list(terms.values())).sum().backward()
        self._optimiser.step()
        return {term: value.detach() for term, value in terms.items()}

    def _run_graph_step(self, batch: Batch) -> dict[str, Tensor]:
        if self._eager_step_count < _STEPS_BEFORE_GRAPH:
            self._eager_step_count += 1
            return self._run_eager_step(batch.copy_to_device(self._device))
        if not self._graph:
            static_batch = batch.copy_to_device(self._device)
            terms: dict[str, Tensor] = {}
            replay_step = self._capture_step(lambda: terms.update(self._run_eager_step(static_batch)))
            self._graph = replay_step, static_batch, terms
        replay_step, static_batch, terms = self._graph
        for static_tensor, tensor in zip(static_batch, batch, strict=True):
            static_tensor.copy_(tensor.pin_memory(), non_blocking=True)
        replay_step()
        return terms

    @torch.no_grad()
    def evaluate_losses(self, held_out_set: TrainingSet) -> dict[str, float]:
        """Returns the mean of each weighted loss term over the first batches of `held_out_set`."""
        batch_count = min(HELD_OUT_BATCH_COUNT, self.step)
        batch_losses = [
            self._recipe.compute_losses(self.net, held_out_set.get_batch(index).copy_to_device(self._device))
            for index in range(batch_count)
        ]
        return {term: sum(losses[term].item() for losses in batch_losses) / batch_count for term in batch_losses[0]}

    @torch.no_grad()
    def check_weights(self, batch: Batch) -> None:
        """Raises DivergenceError if the current weights give a diverged loss on `batch`.

        A step's loss is computed before its update, so it does not validate the weights that are about to be saved.
        """
        self._check_loss(
            sum(
                value.item()
                for value in self._recipe.compute_losses(self.net, batch.copy_to_device(self._device)).values()
            )
        )

    def check_finite(self) -> None:
        """Raises DivergenceError if a weight is not finite. Cheaper than `check_weights`, and has no side effects."""
        if not all(parameter.isfinite().all() for parameter in self.net.parameters()):
            self._check_loss(math.nan)

    def _check_loss(self, loss: float) -> None:
        initial_loss = (
            sum(value for term, value in self.history[0].items() if term != "step") if self.history else math.inf
        )
        if not math.isfinite(loss) or loss > DIVERGENCE_LOSS_RATIO * initial_loss:
            raise DivergenceError(
                f"Training diverged by step {self.step}: the loss went from {initial_loss:.3g} to {loss:.3g}."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "history": self.history,
            "net": self.net.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "recipe": self._recipe.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The optimiser and the recipe keep their initial state if `state` has no entry for them."""
        self.step = state["step"]
        self.history = state["history"]
        self.net.load_state_dict(state["net"])
        if "optimiser" in state:
            self._optimiser.load_state_dict(state["optimiser"])
        if "recipe" in state:
            self._recipe.load_state_dict(state["recipe"])
