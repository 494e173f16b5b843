"""An endless source of training rows: augmented utterances that the classifier labels, and sampled conversations."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, pairwise
from random import Random
from typing import NamedTuple

import numpy as np

from chatling.common.arrays import Floats
from chatling.common.messages import prepend_system_message
from chatling.common.text import count_common_prefix
from chatling.inference.intents.policy import DialogueState
from chatling.tokenizer import Tokenizer
from chatling.tokenizer.chat import Exchange
from chatling.training.batches import Row
from chatling.training.faq.distill import Distiller
from chatling.training.faq.hyperparameters import DataMixture
from chatling.training.faq.story_sampler import StorySampler
from chatling.training.hyperparameters import Hyperparameters

UTTERANCES_PER_DRAW = 1500  # if there are no sampled conversations
TOKENS_PER_DRAW = 30_000  # if there are only those
MULTI_TURN_RATE = 0.1  # of the rows of augmented utterances have several
SOFT_LABEL_TOKENS = 3  # at the start of a reply


class TextExchange(NamedTuple):
    message: str
    reply: str
    soft_label: Floats | None = None  # the classifier's probability for each intent


class Sample(NamedTuple):
    system: str
    exchanges: list[TextExchange]
    is_truncated: bool = False  # the last reply stops at the token that distinguishes it from all others


class FaqRows:
    def __init__(
        self,
        sampler: StorySampler,
        distiller: Distiller,
        fallback: str | None,  # None if the bot never declines
        tokenizer: Tokenizer,
        hyperparameters: Hyperparameters,
        mixture: DataMixture,
    ) -> None:
        self.sampler, self.distiller, self.fallback = sampler, distiller, fallback
        self.tokenizer, self.hyperparameters, self.mixture = tokenizer, hyperparameters, mixture
        policy, examples = sampler.policy, sampler.script.examples
        self.opening_replies = [
            [policy.responses[response][0] for response in policy.get_responses(intent, DialogueState())]
            for intent in range(len(policy.rules))
        ]
        self.openers = [
            example
            for example in examples
            if not example.utterance.slot_names
            and str(example.response) in self.opening_replies[sampler.intent_of[example.utterance]]
        ]
        self.cumulative_weights = list(accumulate(self._compute_opener_weights()))
        replies = [response[0] for response in policy.responses if not response.slot_names]
        self.reply_ids = self._encode_replies([*replies, fallback] if fallback else replies)
        self.prefix_lengths = _find_unique_prefixes(self.reply_ids)

        # Conversations vary in length, so a shard needs many for each batch to have rows of similar length.
        self.draw_count = min(4, 1 + hyperparameters.steps // 200) if mixture.conversation_fraction else 1
        self.first_shard = self._create_shard(0)
        targets = list(self.reply_ids.values())
        if mixture.conversation_fraction:  # random slot values are targets too
            targets += [row.ids[row.loss_mask > 0].tolist() for row in self.first_shard]
        # Scaled up, so that the sampled softmax almost never draws a token that is never a target.
        self.token_counts = 10 * np.bincount(np.concatenate(targets), minlength=tokenizer.vocab_size).astype(np.float32)
        inputs, _, _ = tokenizer.encode_exchanges((str(example.utterance), example.system) for example in examples)
        synonyms = map(np.array, tokenizer.encode_questions(distiller.synonym_words))
        self.used_ids = np.unique(
            np.concatenate([*targets, inputs, *synonyms, np.array(tokenizer.chat.begin, np.int64)])
        )

    def _compute_opener_weights(self) -> list[float]:
        """Partly balance the responses, and give the corrections a fixed fraction of the total."""
        counts = Counter(example.response for example in self.openers)
        weights = np.array([counts[example.response] for example in self.openers]) ** -0.5
        is_correction = np.array([example.is_correction for example in self.openers], bool)
        weights[is_correction] += self.mixture.correction_fraction * weights.sum() / max(1, is_correction.sum())
        return list(weights.tolist())

    def generate_shard(self, shard_index: int) -> list[Row]:
        return self.first_shard if shard_index == 0 else self._create_shard(shard_index)

    def _create_shard(self, shard_index: int) -> list[Row]:
        rng = Random(f"{self.hyperparameters.seed} {shard_index}")
        samples = []
        for _ in range(self.draw_count):
            samples += self._sample_utterances(rng) + self._sample_conversations(rng)
        for system, exchanges, _ in samples:
            if system and self.tokenizer.format.reads_system:
                exchanges[0] = exchanges[0]._replace(message=prepend_system_message(system, exchanges[0].message))
        all_exchanges = [exchange for sample in samples for exchange in sample.exchanges]
        messages = list({exchange.message for exchange in all_exchanges})
        prompts = map(self.tokenizer.chat.wrap_question, self.tokenizer.encode_questions(messages))
        prompt_ids = dict(zip(messages, prompts, strict=True))
        filled_replies = {exchange.reply for exchange in all_exchanges} - self.reply_ids.keys()
        reply_ids = self.reply_ids | self._encode_replies(filled_replies)
        return [self._create_row(sample, prompt_ids, reply_ids) for sample in samples]

    def _encode_replies(self, replies: Iterable[str]) -> dict[str, list[int]]:
        replies = list(replies)
        return dict(
            zip(replies, map(self.tokenizer.chat.wrap_reply, self.tokenizer.encode_replies(replies)), strict=True)
        )

    def _sample_utterances(self, rng: Random) -> list[Sample]:
        """Most samples have one exchange. The others continue with unrelated ones, a few up to the context length."""
        if not self.openers:
            return []
        count = max(1, round(UTTERANCES_PER_DRAW * (1 - self.mixture.conversation_fraction)))
        examples = rng.choices(self.openers, cum_weights=self.cumulative_weights, k=count)
        sources = [(str(example.utterance), self.sampler.intent_of[example.utterance]) for example in examples]
        labelled = self.distiller.augment_and_label(sources, rng)
        exchange_counts = [
            2,
            2,
            2,
            3,
            3,
            4,
            5,
            max(10, int(self.hyperparameters.config.context / self.mixture.exchange_tokens)),
        ]
        samples: list[Sample] = []
        remaining_count = 0
        for example, (_, source_intent), (text, intent, soft_label) in zip(examples, sources, labelled, strict=True):
            reply = str(example.response)
            if intent != source_intent:
                replies = [] if intent is None else self.opening_replies[intent]
                reply = rng.choice(replies or [self.fallback or reply])
            needs_empty_history = intent is not None and not self.sampler.policy.is_stateless(intent)
            if remaining_count == 0 or needs_empty_history or example.system != samples[-1].system:
                remaining_count = rng.choice(exchange_counts) if rng.random() < MULTI_TURN_RATE else 1
                samples.append(Sample(example.system, [], rng.random() > self.mixture.full_reply_fraction))
            samples[-1].exchanges.append(TextExchange(text, reply, soft_label))
            remaining_count -= 1
        return samples

    def _sample_conversations(self, rng: Random) -> list[Sample]:
        samples = []
        remaining_count = TOKENS_PER_DRAW * self.mixture.conversation_fraction / self.mixture.exchange_tokens
        while remaining_count > 0:
            system, exchanges = self.sampler.sample_conversation(rng, self.fallback)
            remaining_count -= max(1, len(exchanges))
            if exchanges:
                samples.append(Sample(system, [TextExchange(*exchange) for exchange in exchanges]))
        return samples

    def _create_row(self, sample: Sample, prompt_ids: dict[str, list[int]], reply_ids: dict[str, list[int]]) -> Row:
        chat, context = self.tokenizer.chat, self.hyperparameters.config.context
        exchanges: list[Exchange] = []
        soft_labels = []
        position = len(chat.begin)
        for number, (message, reply, soft_label) in enumerate(sample.exchanges, 1):
            exchange = Exchange(prompt_ids[message], reply_ids[reply])
            if sample.is_truncated and number == len(sample.exchanges):
                exchange = Exchange(exchange.prompt, exchange.reply[: self.prefix_lengths[reply] + 1])
            if position + exchange.size > context:
                if exchanges:  # a reply may depend on all that precedes it, so the end is dropped and not the start
                    break
                (exchange,) = chat.truncate([exchange], context)
            if soft_label is not None:
                first = position + len(exchange.prompt) - 1  # the position that predicts the reply's first token
                soft_labels += [(first + n, soft_label) for n in range(min(SOFT_LABEL_TOKENS, len(exchange.reply)))]
            exchanges.append(exchange)
            position += exchange.size
        return Row(*chat.render_exchanges(exchanges), soft_labels)


def _find_unique_prefixes(reply_ids: dict[str, list[int]]) -> dict[str, int]:
    """Return the number of tokens that distinguish each reply. Its neighbours in sorted order share the most."""
    lengths = dict.fromkeys(reply_ids, 1)
    for first, second in pairwise(sorted(reply_ids, key=reply_ids.__getitem__)):
        lengths[second] = count_common_prefix([reply_ids[first], reply_ids[second]]) + 1
        lengths[first] = max(lengths[first], lengths[second])
    return lengths
