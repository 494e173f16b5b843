"""Convert between a bot's model, which has a row for every token, and the one that is trained on a `Vocabulary`."""

from dataclasses import replace

import torch

from chatling.model.module import TinyGPT
from chatling.training.loop import Trainer
from chatling.training.recipe import TrainingRecipe
from chatling.training.sampled_softmax import Vocabulary

TOKEN_TABLES = ("embedding", "head")  # the parameters with one row per token


def create_model(recipe: TrainingRecipe, vocabulary: Vocabulary, start: TinyGPT | None) -> TinyGPT:
    """Initialize a model randomly, then copy the weights of `start` into it."""
    generator = torch.Generator().manual_seed(recipe.hyperparameters.seed)
    model = TinyGPT(replace(recipe.hyperparameters.config, vocab_size=len(vocabulary)), generator)
    if recipe.initialize and model.head is not model.embedding:  # it writes different values into the two tables
        recipe.initialize(model, vocabulary, generator)
    if start:
        state = model.state_dict()
        token_ids = torch.from_numpy(vocabulary.token_ids)
        known_ids = token_ids[token_ids < start.config.vocab_size]  # new tokens follow these
        for name, tensor in start.state_dict().items():
            if name in TOKEN_TABLES:
                state[name][: len(known_ids)] = tensor[known_ids]
            else:
                state[name].copy_(tensor)
    return model


def extract_model(trainer: Trainer, start: TinyGPT | None) -> TinyGPT:
    """Return the model to save: the best or else the current weights, in float32 on the CPU."""
    weights = trainer.best_weights or trainer.optimizer.copy_weights()
    # Looking a parameter up by identity covers tied ones. A buffer has no master weights.
    master_weights = {id(parameter): weights.get(name) for name, parameter in trainer.parameters.items()}
    state = {}
    for name, tensor in trainer.model.state_dict(keep_vars=True).items():
        master = master_weights.get(id(tensor))
        state[name] = tensor.detach().cpu() if master is None else master
    trained_ids = torch.from_numpy(trainer.vocabulary.trained_ids)
    multiplicities = torch.from_numpy(trainer.vocabulary.multiplicities)[trained_ids]
    for name in TOKEN_TABLES:
        state[name] = state[name][trained_ids]
        if start:  # tokens that shared a row during training keep their own weights
            is_merged = multiplicities[: start.config.vocab_size] > 1
            state[name][: len(is_merged)][is_merged] = start.state_dict()[name][is_merged]
    return TinyGPT.from_state(trainer.hyperparameters.config, state)
