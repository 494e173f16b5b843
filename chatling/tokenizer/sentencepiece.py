"""BPE trained by the sentencepiece library, or an existing .model file, converted to give the same ids."""

import io
import re
from collections.abc import Sequence
from typing import Any

from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers
from tokenizers import Tokenizer as Backend

from chatling.common.errors import ChatlingError, import_extra
from chatling.tokenizer import bpe

DEFAULT_SIZE = 4096
_MARKERS = ["<user>", "<bot>", "<end>", "<pad>"]
_MAX_LINE_LENGTH = 4000  # characters; the trainer skips lines over max_sentence_length, and aborts on a huge word


def train_model(texts: Sequence[str], vocab_size: int | None) -> bytes:
    """Train on the texts, and return the .model file."""
    library = import_extra("sentencepiece", "sentencepiece")
    lines = [text[n : n + _MAX_LINE_LENGTH] for text in texts for n in range(0, len(text), _MAX_LINE_LENGTH)]
    if vocab_size is None:  # Chinese can have more characters than DEFAULT_SIZE
        vocab_size = max(DEFAULT_SIZE, len(set("".join(lines))) + DEFAULT_SIZE // 4)
    model = io.BytesIO()
    try:
        library.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type="bpe",
            vocab_size=max(vocab_size, 6),  # below the special token count, its error omits the required size
            hard_vocab_limit=False,
            pad_id=0,
            unk_id=1,
            bos_id=2,
            eos_id=3,
            eos_piece="<end>",
            control_symbols=["<user>", "<bot>"],
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=False,
            character_coverage=1.0,
            byte_fallback=True,
            split_digits=True,
            max_sentencepiece_length=16,
            max_sentence_length=4 * _MAX_LINE_LENGTH,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if required_size := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise ChatlingError(
                f"A vocabulary of {vocab_size} is too small for the characters of this data. "
                f"Use --vocab-size {required_size[1]} or more."
            ) from error
        raise ChatlingError(f"sentencepiece could not train on this data: {error}") from error
    return model.getvalue()


def convert_model(model_file: bytes, name: str) -> Backend:
    library = import_extra("sentencepiece", "sentencepiece")
    schema = import_extra("sentencepiece.sentencepiece_model_pb2", "sentencepiece")
    piece_types = schema.ModelProto.SentencePiece
    try:
        unk_id = library.SentencePieceProcessor(model_proto=model_file).unk_id()  # this validates the model
        model = schema.ModelProto.FromString(model_file)
        # The library writes a space as ▁, and so loses a ▁ in the text. With real spaces, the two stay distinct.
        types = {piece.piece.replace("▁", " "): piece.type for piece in model.pieces}
        pieces = list(types)
        unk_token = pieces[unk_id]
        symbols = [piece for piece in pieces if types[piece] == piece_types.USER_DEFINED and piece not in _MARKERS]
        normalizer_steps = _convert_normalizer(model.normalizer_spec, symbols)
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise ChatlingError(f"{name} is not a sentencepiece .model file, or it is damaged.") from error
    trainer = model.trainer_spec
    if (model_type := trainer.ModelType.Name(trainer.model_type).lower()) != "bpe":
        raise ChatlingError(f"{name} is a {model_type} model. Only BPE is supported: train it with model_type='bpe'.")
    if trainer.treat_whitespace_as_suffix or not model.normalizer_spec.escape_whitespaces:
        raise ChatlingError(f"{name} is not supported: its pieces must mark a space with a leading ▁.")

    special = [p for p in pieces if types[p] in (piece_types.CONTROL, piece_types.UNKNOWN) or p in _MARKERS]
    vocab = {piece: n for n, piece in enumerate(pieces)}
    ordinary = [piece for piece in pieces if types[piece] == piece_types.NORMAL and piece not in special]
    merges = bpe.find_merges(sorted(ordinary, key=lambda piece: -model.pieces[vocab[piece]].score))
    backend = Backend(
        models.BPE(vocab, merges, unk_token=unk_token, fuse_unk=True, byte_fallback=trainer.byte_fallback)
    )
    if not any(" " in piece[1:] for piece in ordinary):  # no piece spans two words, so each can be encoded alone
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(" [^ ]*"), "isolated")
    if normalizer_steps:
        backend.normalizer = normalizers.Sequence(normalizer_steps)
    backend.add_tokens([AddedToken(symbol, normalized=True) for symbol in symbols])
    strip_prefix = [decoders.Replace(Regex(r"\A "), "")] if model.normalizer_spec.add_dummy_prefix else []
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse(), *strip_prefix])
    return bpe.register_special_tokens(backend, dict.fromkeys(special + _MARKERS))


def _convert_normalizer(spec: Any, symbols: list[str]) -> list[Any]:
    """The normalization steps of a NormalizerSpec. A model that chatling trained has none."""
    steps: list[Any] = [normalizers.Precompiled(spec.precompiled_charsmap)] if spec.precompiled_charsmap else []
    if spec.remove_extra_whitespaces:
        steps.append(normalizers.Replace(Regex(r"\A +|[ ▁]+\z|(?<= ) +"), ""))
    if spec.add_dummy_prefix:
        steps.append(normalizers.Prepend(" "))
        if symbols:  # the tokenizers library normalises the symbols too, and with a prefix they would not match
            steps.append(normalizers.Replace(Regex(rf"\A (?=(?:{'|'.join(map(re.escape, symbols))})\z)"), ""))
    return [*steps, normalizers.Replace("▁", " ")] if steps else []
