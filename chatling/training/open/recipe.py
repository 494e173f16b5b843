"""Build the recipes for open conversation and for plain text."""

from dataclasses import replace
from functools import partial
from random import Random

import numpy as np

from chatling.common.messages import Conversation
from chatling.dialogues.plain_text import TextData
from chatling.tokenizer import Tokenizer
from chatling.training.hardware import Hardware
from chatling.training.hyperparameters import measure_lengths
from chatling.training.open.augment import create_token_splitter
from chatling.training.open.corpus import Corpus
from chatling.training.open.data_sampling import configure_data_sampling, measure_compressed_bits
from chatling.training.open.holdout import (
    Pairs,
    Split,
    count_characters,
    create_validation,
    encode_validation_split,
    split_data,
)
from chatling.training.open.hyperparameters import (
    CorpusStatistics,
    choose_validation_fraction,
    choose_vocab_size,
    make_hyperparameters,
)
from chatling.training.open.text_corpus import TextCorpus
from chatling.training.open.warm_start import add_new_tokens, measure_bits_per_byte
from chatling.training.open.word_vectors import initialize_from_counts
from chatling.training.recipe import Job, TrainingRecipe
from chatling.training.tokenizing import make_tokenizer

MAX_NEW_WORDS = 512  # that a warm start adds to the vocabulary
CHARACTERS_PER_NEW_WORD = 500  # of data. A word that occurs only once or twice is better left as subwords.
MAX_REPLAY_CHARACTERS = 2_000_000  # of the data are saved in the private directory, for /teach to replay


def prepare_open(job: Job, hardware: Hardware) -> TrainingRecipe:
    """Train on dialogues, after pretraining on the job's plain text if it has any."""
    data = job.data
    split = split_data(data, choose_validation_fraction(job, data.character_count))
    pairs = [pair for segment in split.iterate_training_segments(data.sample) for pair in segment]
    pairs += job.correction_pairs
    tokenizer = _build_chat_tokenizer(job, pairs)
    start_bits = _score_start_bot(job, split)

    pair_sample = pairs[:: len(pairs) // 2000 + 1]
    lengths = measure_lengths(pair_sample, tokenizer)
    statistics = CorpusStatistics(
        text_tokens=_estimate_token_count(job.text, tokenizer) if job.text else 0,
        dialogue_tokens=data.character_count * lengths.per_character,
        validation_tokens=sum(map(count_characters, split.validation_segments)) * lengths.per_character,
        mean_exchange_tokens=lengths.mean_exchange,
        max_reply_tokens=lengths.max_reply,
        novelty=1 if job.text or start_bits is None else estimate_novelty(start_bits, pairs),
    )
    hyperparameters = make_hyperparameters(job, statistics, tokenizer, hardware)

    sampling = configure_data_sampling(job, hyperparameters.epochs, pair_sample, tokenizer)
    conversations = job.reporter.track(data.conversations, "Tokenizing", data.conversation_count)
    corpus = Corpus(job, split.iterate_training_segments(conversations), tokenizer, hyperparameters, sampling)
    validation = encode_validation_split(split, tokenizer, hyperparameters.config.context)
    text_corpus, notes = None, []
    if job.text:
        passages = job.reporter.track(job.text.passages, "Tokenizing passages")
        text_corpus = TextCorpus(passages, tokenizer, hyperparameters)
        notes.append(f"Stages    the text for {hyperparameters.stages[0].end:.0%} of the run, then the dialogues")
    if corpus.split_count:
        notes.append(f"To fit the context, {corpus.split_count:,} conversations were split into windows.")
    if corpus.truncated_count:
        notes.append(f"To fit the context, {corpus.truncated_count:,} exchanges were truncated.")
    openers = list(dict.fromkeys(next(text for role, text in chat if role == "user") for chat in data.sample))
    return TrainingRecipe(
        name="open",
        summary="open conversation; declining is off",
        tokenizer=tokenizer,
        hyperparameters=hyperparameters,
        rows=corpus,
        datasets=[replace(job.dataset, conversations=_select_replay_data(data.sample))],
        example_prompts=Random(0).sample(openers, min(3, len(openers))),
        notes=notes,
        validation=replace(validation, start_bits=start_bits) if validation else None,
        no_validation_reason="there are too few different conversations to hold any out",
        pretraining_rows=text_corpus,
        augment=create_token_splitter(tokenizer, is_fine_tuning=job.start is not None),
        start_model=add_new_tokens(job.start.model, job.start.tokenizer, tokenizer) if job.start else None,
        initialize=None if job.start else partial(initialize_from_counts, (text_corpus or corpus).tokens),
    )


def prepare_text(job: Job, hardware: Hardware) -> TrainingRecipe:
    """Train on plain text alone. The bot continues its prompt."""
    assert job.text is not None
    text, pairs = job.text, _convert_text_to_pairs(job.text)
    tokenizer = make_tokenizer(job, pairs, choose_vocab_size(text.characters, pairs), max_new_words=0)
    tokenizer = tokenizer.replace_format(reads_system=False, continues=True)
    token_count = _estimate_token_count(text, tokenizer)
    validation_fraction = choose_validation_fraction(job, text.characters)
    statistics = CorpusStatistics(text_tokens=token_count, validation_tokens=validation_fraction * token_count)
    hyperparameters = make_hyperparameters(job, statistics, tokenizer, hardware)
    passages = job.reporter.track(text.passages, "Tokenizing passages")
    corpus = TextCorpus(passages, tokenizer, hyperparameters, validation_fraction)
    example_passages = Random(0).sample(text.sample, min(3, len(text.sample)))
    return TrainingRecipe(
        name="text",
        summary="plain text; the bot continues what you type",
        tokenizer=tokenizer,
        hyperparameters=hyperparameters,
        rows=corpus,
        datasets=[job.dataset],
        example_prompts=[" ".join(passage.split()[:5])[:40] for passage in example_passages],
        validation=create_validation("text", corpus.validation_rows, tokenizer),
        no_validation_reason="the text is too short to hold any of it out",
        augment=create_token_splitter(tokenizer, is_fine_tuning=job.start is not None),
        initialize=None if job.start else partial(initialize_from_counts, corpus.tokens),
    )


def estimate_novelty(start_bits: float, pairs: Pairs) -> float:
    """Return 0 if the starting bot predicts the data far better than a compressor does, and 1 if it does worse."""
    return float(np.interp(start_bits / measure_compressed_bits(pairs), [0.7, 1.1], [0, 1]))


def _build_chat_tokenizer(job: Job, pairs: Pairs) -> Tokenizer:
    character_count = job.data.character_count
    if job.text and not job.start:
        character_count += job.text.characters
        pairs = pairs + _convert_text_to_pairs(job.text)
    max_new_words = MAX_NEW_WORDS if job.teaching else min(MAX_NEW_WORDS, character_count // CHARACTERS_PER_NEW_WORD)
    tokenizer = make_tokenizer(job, pairs, choose_vocab_size(character_count, pairs), max_new_words)
    has_system_message = any(conversation[0].role == "system" for conversation in job.data.sample)
    start_reads_system = job.start is not None and job.start.tokenizer.format.reads_system
    return tokenizer.replace_format(reads_system=has_system_message or start_reads_system)


def _score_start_bot(job: Job, split: Split) -> float | None:
    """Return the starting bot's bits per byte on the validation split. A resumed run has only the saved score."""
    if job.start is None:
        return None
    if job.resumed:
        return job.start.about.get("start_bits")
    tokenizer = job.start.tokenizer.replace_format(continues=False)
    validation = encode_validation_split(split, tokenizer, job.start.weights.config.context)
    return measure_bits_per_byte(job.start.model, validation) if validation else None


def _convert_text_to_pairs(text: TextData) -> Pairs:
    """A vocabulary is built from (question, reply) pairs, and a reply is tokenized as plain text."""
    return [("", passage) for passage in text.sample]


def _estimate_token_count(text: TextData, tokenizer: Tokenizer) -> float:
    sample = text.sample[:: len(text.sample) // 50 + 1]
    return text.characters * sum(map(len, tokenizer.encode_texts(sample))) / sum(map(len, sample))


def _select_replay_data(conversations: list[Conversation]) -> list[Conversation]:
    selected, character_count = [], 0
    for conversation in conversations:
        selected.append(conversation[: 2000 + len(conversation) % 2])  # one conversation can be a whole file
        character_count += sum(len(message.content) for message in selected[-1])
        if character_count >= MAX_REPLAY_CHARACTERS:
            break
    return selected
