"""The training loop: run forward, backward and optimizer steps on the next-token cross-entropy."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from chatling.common.errors import ChatlingError
from chatling.model.module import TinyGPT
from chatling.training.batches import Batch, Row, bucket_by_length, make_batch
from chatling.training.hardware import Hardware
from chatling.training.optimizer import Optimizer
from chatling.training.recipe import TrainingRecipe
from chatling.training.sampled_softmax import Vocabulary

LOG_INTERVAL = 10  # steps. Reading a loss synchronizes the host with a GPU, so it is not done in every step.


def compute_cross_entropy(features: Tensor, head: Tensor, batch: Batch) -> Tensor:
    """Return the next-token loss in nats, weighted by the loss mask and summed. `features` is (N, W)."""
    candidate_head = head.index_select(0, batch.candidates)  # (M, W)
    logits = F.linear(features, candidate_head, batch.logit_offsets.to(head.dtype))  # (N, M)
    # This equals F.cross_entropy, whose backward pass is several times slower on some CPUs.
    positions = torch.arange(len(logits), device=logits.device)
    target_probabilities = logits.softmax(1)[positions, batch.targets]  # (N,)
    losses = -(target_probabilities.float() + 1e-30).log()
    return (losses * batch.loss_mask).sum()


class Progress(msgspec.Struct):
    """The loop's state. A field's `name` is its key in a checkpoint."""

    step: int = 0
    fraction: float = msgspec.field(default=0.0, name="done")  # of the run, from 0 to 1
    shard_index: int = msgspec.field(default=0, name="round")
    micro_batch_index: int = msgspec.field(default=0, name="group")  # within that shard
    token_count: int = msgspec.field(default=0, name="tokens")
    losses: list[tuple[int, float]] = []  # (step, nats per token)
    validation_losses: list[tuple[int, float]] = []


class Trainer:
    def __init__(self, model: TinyGPT, recipe: TrainingRecipe, vocabulary: Vocabulary, hardware: Hardware) -> None:
        self.model, self.recipe, self.vocabulary, self.hardware = model, recipe, vocabulary, hardware
        self.hyperparameters = recipe.hyperparameters
        self.micro_batch_count = hardware.count_micro_batches(self.hyperparameters.batch_tokens)
        self.micro_batch_tokens = max(1, self.hyperparameters.batch_tokens // self.micro_batch_count)
        auxiliary = recipe.auxiliary_loss.create_parameters(model.config.width) if recipe.auxiliary_loss else {}
        float32_weights = model.state_dict() | auxiliary
        model.to(hardware.device, hardware.dtype)
        self.parameters: dict[str, Tensor] = {name: p for name, p in model.named_parameters() if p.requires_grad}
        for name, tensor in auxiliary.items():
            self.parameters[name] = tensor.to(hardware.device, hardware.dtype).requires_grad_()
        self.optimizer = Optimizer(self.parameters, float32_weights, self.hyperparameters, hardware)
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}  # those with the lowest validation loss, if `keep_best` is set

    def run_steps(self, get_time_fraction: Callable[[], float] = lambda: 0) -> Iterator[None]:
        """Train, and yield after each step. `get_time_fraction` returns the elapsed fraction of the time budget."""
        hyperparameters, hardware, progress = self.hyperparameters, self.hardware, self.progress
        if hyperparameters.keep_best and progress.step == 0:
            self._record_validation_loss()
        data_loader = self._iterate_micro_batches()
        pending_losses: list[Tensor] = []
        while progress.fraction < 1:
            # Forward and backward passes. Each worker thread, or each process under torchrun, takes a micro-batch.
            micro_batches = list(islice(data_loader, self.micro_batch_count))
            local_indices = range(hardware.rank, self.micro_batch_count, hardware.world_size)
            tasks = [partial(self._compute_gradients, micro_batches[index], index) for index in local_indices]
            gradients, losses = zip(*hardware.run_parallel(tasks), strict=True)

            # The optimizer step.
            progress.step += 1
            lr_scale = hyperparameters.get_lr_scale(progress.step, progress.fraction)
            self.optimizer.step(gradients, progress.step, lr_scale)

            # The run ends at the step limit or the time limit. The broadcast makes all processes stop together.
            previous_stage, previous_fraction = hyperparameters.get_stage(progress.fraction)
            progress_fraction = max(progress.step / hyperparameters.steps, get_time_fraction())
            progress.fraction = min(1, hardware.broadcast(progress_fraction))
            stage, stage_fraction = hyperparameters.get_stage(progress.fraction)

            # Logging and validation.
            progress.token_count += sum(len(row.ids) for rows in micro_batches for row in rows)
            pending_losses += losses
            if progress.step % LOG_INTERVAL == 0 or progress.fraction == 1:
                self._log_loss(torch.stack(pending_losses).sum(0))
                pending_losses.clear()
            validation_count = hyperparameters.validation_count
            if int(stage_fraction * validation_count) != int(previous_fraction * validation_count):
                self._record_validation_loss()

            if stage is not previous_stage:  # pretraining has ended
                progress.shard_index = progress.micro_batch_index = 0
                data_loader = self._iterate_micro_batches()
            yield

    def _iterate_micro_batches(self) -> Iterator[list[Row]]:
        """Yield each micro-batch's rows indefinitely, starting at the indices in `progress`."""
        progress, source = self.progress, self.recipe.rows
        if self.recipe.pretraining_rows and progress.fraction < self.hyperparameters.stages[0].end:
            source = self.recipe.pretraining_rows
        self.vocabulary.set_counts(source.token_counts)
        while True:
            rng = np.random.default_rng([self.hyperparameters.seed, progress.shard_index])
            micro_batches = bucket_by_length(source.generate_shard(progress.shard_index), self.micro_batch_tokens, rng)
            for rows in micro_batches[progress.micro_batch_index :]:
                progress.micro_batch_index += 1
                yield rows
            progress.shard_index += 1
            progress.micro_batch_index = 0

    def _compute_gradients(self, rows: list[Row], micro_batch_index: int) -> tuple[dict[str, Tensor], Tensor]:
        """Return each parameter's gradient and, for the log, the sums of the loss and of the loss mask."""
        hyperparameters, auxiliary_loss = self.hyperparameters, self.recipe.auxiliary_loss
        rng = np.random.default_rng([hyperparameters.seed, self.progress.step, micro_batch_index])
        regularization = hyperparameters.get_regularization(self.progress.fraction)
        if self.recipe.augment and regularization:
            rows = self.recipe.augment(rows, regularization, rng)
        token_dropout = hyperparameters.token_dropout * regularization
        cpu_batch = make_batch(rows, self.vocabulary, hyperparameters.softmax_candidates, token_dropout, rng)
        batch = Batch(*self.hardware.move_to_device(cpu_batch))

        # The forward pass.
        features = self.model.compute_features(batch.ids, batch.output_indices)
        loss = token_loss = compute_cross_entropy(features, self.model.head, batch)
        if auxiliary_loss:
            targets = self.hardware.move_to_device(auxiliary_loss.make_targets(rows, cpu_batch))
            loss = loss + auxiliary_loss(features, self.parameters, targets)

        # The backward pass. A constant divisor, unlike the number of targets, weights a token equally in every batch.
        mean_loss = loss / self.micro_batch_tokens
        gradients = torch.autograd.grad(mean_loss, list(self.parameters.values()), materialize_grads=True)
        sums = torch.stack([token_loss.detach(), batch.loss_mask.sum()])
        return dict(zip(self.parameters, gradients, strict=True)), sums

    def _log_loss(self, sums: Tensor) -> None:
        loss_sum, mask_sum = self.hardware.all_reduce(sums).tolist()
        if not math.isfinite(loss_sum):
            raise ChatlingError(
                f"Training diverged by step {self.progress.step}: the loss is {loss_sum}. "
                "Those weights were not saved. Use a lower --learning-rate."
            )
        self.progress.losses.append((self.progress.step, loss_sum / max(mask_sum, 1)))

    def _record_validation_loss(self) -> None:
        """Record the validation loss, with the softmax over the whole vocabulary."""
        if (validation := self.recipe.validation) is None:
            return
        rng = np.random.default_rng(0)

        @torch.no_grad()  # the mode is per thread, and this runs in a worker
        def compute_loss(rows: list[Row]) -> float:
            cpu_batch = make_batch(rows, self.vocabulary, len(self.vocabulary), 0, rng)
            batch = Batch(*self.hardware.move_to_device(cpu_batch))
            features = self.model.compute_features(batch.ids, batch.output_indices)
            return float(compute_cross_entropy(features, self.model.head, batch))

        self.model.eval()
        micro_batches = bucket_by_length(validation.rows, self.micro_batch_tokens, rng)
        tasks = [partial(compute_loss, rows) for rows in micro_batches]
        loss = sum(self.hardware.run_parallel(tasks)) / validation.token_count
        self.model.train()
        if self.hyperparameters.keep_best and all(loss < earlier for _, earlier in self.progress.validation_losses):
            self.best_weights = self.optimizer.copy_weights()
        self.progress.validation_losses.append((self.progress.step, loss))
