"""An auxiliary distillation loss: at the start of a reply, predict the classifier's intent probabilities."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from chatling.training.batches import Batch, Row, pad_to_multiple


@dataclass(frozen=True)
class IntentLoss:
    intents: int

    def create_parameters(self, width: int) -> dict[str, Tensor]:
        """A linear probe from the hidden states to the intents. It is not saved with the model."""
        return {"probe": torch.zeros(self.intents, width)}

    def make_targets(self, rows: list[Row], batch: Batch) -> list[Tensor]:
        """A row's `extra` holds (position, probabilities). Returns (K,) indices of scored tokens, and (K, intents)."""
        length, scored = batch.ids.shape[1], batch.output_indices[batch.loss_mask > 0].numpy()
        positions = [n * length + position for n, row in enumerate(rows) for position, _ in row.extra]
        soft_labels = np.array([label for row in rows for _, label in row.extra], np.float32).reshape(-1, self.intents)
        return [pad_to_multiple(scored.searchsorted(positions), 64), pad_to_multiple(soft_labels, 64)]

    def __call__(self, features: Tensor, parameters: dict[str, Tensor], targets: list[Tensor]) -> Tensor:
        positions, soft_labels = targets
        logits = F.linear(features.index_select(0, positions), parameters["probe"]).float()  # (K, intents)
        return -(soft_labels * logits.log_softmax(1)).sum()  # cross-entropy
