"""The baseline: a small LlamaForCausalLM under transformers' Trainer.

It gets chatling's tokenizer, rows and model size, a loss on the replies, batches of similar length and bfloat16 where
that is native. Its seconds count the training alone, while chatling's count the whole command.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from chatling import Bot
from chatling.inference.bot_files import BotFiles
from chatling.model.llama import convert_from_llama
from chatling.model.module import TinyGPT
from chatling.training.hardware import configure_hardware
from chatling.training.open.corpus import Corpus
from chatling.training.open.recipe import prepare_open
from chatling.training.request import create_request

LEARNING_RATE, BATCH_SIZE = 3e-3, 8  # the best of the rates 2e-3 to 8e-3, with 8 or 16 rows


def train_peer(
    data: Path, steps: int, learning_rate: float = LEARNING_RATE, batch_size: int = BATCH_SIZE, **sizes: Any
) -> tuple[Bot, float, float]:
    """Return the bot, the training time in seconds, and the number of training tokens."""
    import transformers

    with configure_hardware(None) as hardware:
        job, _ = create_request(data, None, None, {"seconds": 30, **sizes}).create_job()
        recipe = prepare_open(job, hardware)
    corpus, config = recipe.rows, recipe.hyperparameters.config
    assert isinstance(corpus, Corpus)
    examples = [
        {"input_ids": row.ids.tolist(), "labels": np.where(row.loss_mask > 0, row.ids, -100).tolist()}
        for row in (corpus.make_row(corpus.get_exchanges(window), 0) for window in corpus.windows)
    ]
    library: Any = transformers
    with tempfile.TemporaryDirectory() as temp_directory:
        TinyGPT(config).save_pretrained(temp_directory)
        recipe.tokenizer.save_pretrained(temp_directory)
        torch.manual_seed(0)
        model = library.LlamaForCausalLM(library.AutoConfig.from_pretrained(temp_directory))
        arguments = library.TrainingArguments(
            temp_directory,
            max_steps=steps,
            per_device_train_batch_size=batch_size,
            learning_rate=learning_rate,
            warmup_steps=steps // 20,
            adam_beta2=0.98,
            bf16=hardware.dtype == torch.bfloat16,
            use_cpu=hardware.device.type == "cpu",
            train_sampling_strategy="group_by_length",
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        collate = library.DataCollatorForSeq2Seq(
            library.AutoTokenizer.from_pretrained(temp_directory), pad_to_multiple_of=16
        )
        trainer = library.Trainer(model, arguments, data_collator=collate, train_dataset=examples)
        trainer.remove_callback(library.PrinterCallback)
        elapsed = trainer.train().metrics["train_runtime"]
    arrays = convert_from_llama(config, {name: value.numpy(force=True) for name, value in model.state_dict().items()})
    converted_model = TinyGPT.from_state(config, {name: torch.from_numpy(array) for name, array in arrays.items()})
    files = BotFiles(
        converted_model.to_weights(), recipe.tokenizer, recipe.hyperparameters.sampling, None, job.fallback, 0.0, {}
    )
    return Bot(files), elapsed, steps * batch_size * float(np.mean([len(example["input_ids"]) for example in examples]))
