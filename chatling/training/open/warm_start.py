"""A warm start from an open bot: extend its vocabulary, and score it on the new data."""

from dataclasses import replace

import torch
import torch.nn.functional as F

from chatling.model.module import TinyGPT
from chatling.tokenizer import Tokenizer
from chatling.training.model_state import TOKEN_TABLES
from chatling.training.recipe import Validation


def add_new_tokens(model: TinyGPT, old_tokenizer: Tokenizer, new_tokenizer: Tokenizer) -> TinyGPT:
    """Initialize each new token's rows to the mean of the rows of its subwords in `old_tokenizer`."""
    new_tokens = [new_tokenizer.id_to_token[index] for index in range(len(old_tokenizer), len(new_tokenizer))]
    subword_ids = [[subword.id for subword in old_tokenizer.backend.model.tokenize(token)] for token in new_tokens]
    state = model.state_dict()
    for name in TOKEN_TABLES:
        state[name] = torch.vstack([state[name], *(state[name][ids].mean(0) for ids in subword_ids)])
    return TinyGPT.from_state(replace(model.config, vocab_size=len(new_tokenizer)), state)


@torch.no_grad()
def measure_bits_per_byte(model: TinyGPT, validation: Validation) -> float:
    loss_sum = 0.0
    for row in validation.rows:
        ids, is_target = torch.from_numpy(row.ids), torch.from_numpy(row.loss_mask[1:] > 0)
        logits = F.linear(model.compute_features(ids[None, :-1])[is_target], model.head)
        loss_sum += float(F.cross_entropy(logits, ids[1:][is_target], reduction="sum"))
    return validation.to_bits_per_byte(loss_sum / validation.token_count)
