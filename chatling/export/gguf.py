"""A bot's weights and tokenizer as one GGUF file, for llama.cpp and Ollama."""

import json
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from chatling.common.atomic import replace_files
from chatling.common.errors import ChatlingError, import_extra
from chatling.export.modelfile import MARKER, NO_PENALTY, choose_modelfile_path, read_prefix, render_modelfile
from chatling.inference.bot_files import BotFiles
from chatling.model.llama import convert_to_llama
from chatling.pretrained.atomic import translate_write_errors
from chatling.tokenizer import Tokenizer, bpe
from chatling.tokenizer.codec import BYTE_TOKENS
from chatling.tokenizer.template import ChatFormat


def export_gguf(files: BotFiles, path: str | os.PathLike[str]) -> Path:
    """Write the GGUF file and a Modelfile beside it, and return the Modelfile's path.

    Each atomically replaces only the file of an earlier export to the same `path`.
    """
    path = Path(path).expanduser()
    if not files.weights.is_llama:
        raise ChatlingError(
            "This bot cannot be exported: its architecture is modified, and GGUF would call it a Llama."
        )
    if reason := _find_incompatibility(files.tokenizer):
        raise ChatlingError(
            f"This bot cannot be exported: {reason}. Train it again with --tokenizer word, or with "
            "--tokenizer sentencepiece and no --tokenizer-file."
        )
    if '"' in path.name or not path.name.isprintable():
        raise ChatlingError(f"A Modelfile cannot name {path.name!r}. Leave out double quotes and invisible characters.")
    with translate_write_errors(path.parent):
        if path.is_dir():
            raise ChatlingError(f"{path} is a directory. Name the file to write, such as {path / 'bot.gguf'}.")
        header = read_prefix(path, 128)
        if os.path.lexists(path) and not (header.startswith(b"GGUF") and MARKER.encode() in header):
            raise ChatlingError(f"Exporting would overwrite {path}, which chatling did not write. Choose another name.")
        modelfile_path = choose_modelfile_path(path)
        layout = _get_chat_format(files.tokenizer)
        modelfile = render_modelfile(path, layout, files.sampling, files.weights.config.context)
        contents = {path: _encode_gguf(files, path.stem), modelfile_path: modelfile}
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_files(contents)
    return modelfile_path


def _encode_gguf(files: BotFiles, name: str) -> bytes:
    gguf, config, sampling = import_extra("gguf", "gguf"), files.weights.config, files.sampling
    writer = gguf.GGUFWriter(None, "llama")
    writer.add_description(MARKER)
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_block_count(config.layers)
    writer.add_feed_forward_length(config.hidden)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_layer_norm_rms_eps(config.norm_eps)

    writer.add_sampling_temp(sampling.temperature)
    writer.add_sampling_top_k(min(sampling.top_k, config.vocab_size))
    writer.add_sampling_top_p(sampling.top_p)
    writer.add_sampling_min_p(0.0)
    writer.add_sampling_penalty_repeat(NO_PENALTY)
    _add_tokenizer(writer, files.tokenizer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    for llama_name, tensor in convert_to_llama(config, files.weights.arrays).items():
        if llama_name.endswith(("q_proj.weight", "k_proj.weight")):
            # RoPE pairs feature n with n + D/2 here, and with n + 1 in llama.cpp, so interleave each head's halves.
            tensor = tensor.reshape(config.heads, 2, -1, config.width).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(llama_name, try_suffixes=[".weight"]), tensor)
    with TemporaryDirectory() as directory, closing(writer):  # the library writes only to files
        writer.write_header_to_file(Path(directory, "gguf"))
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        return Path(directory, "gguf").read_bytes()


def _add_tokenizer(writer: Any, tokenizer: Tokenizer) -> None:
    token_types = import_extra("gguf", "gguf").TokenType
    tokens = bpe.list_tokens(tokenizer.backend)
    merges = json.loads(tokenizer.backend.to_str())["model"]["merges"]
    if tokenizer.kind == "sentencepiece":
        if " " not in tokens:  # data without spaces: llama.cpp would encode one as the three bytes of ▁
            tokens[tokens.index("<0x20>")] = " "
        rank = {left + right: n for n, (left, right) in enumerate(merges)}
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(rank.get(token, len(merges))) for token in tokens])  # the highest merges first
        writer.add_add_space_prefix(_has_dummy_prefix(tokenizer))
        special = dict.fromkeys(BYTE_TOKENS, token_types.BYTE)
        tokens = [token.replace(" ", "▁") for token in tokens]
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("llama-bpe")
        # llama.cpp requires at least one merge. UTF-8 never uses these two bytes, so this one never applies.
        writer.add_token_merges([" ".join(pair) for pair in merges or [bpe.BYTES[0xC0:0xC2]]])
        special = {}
    special |= {
        tokens[n]: token_types.UNKNOWN if n == tokenizer.unk_id else token_types.CONTROL for n in tokenizer.special_ids
    }
    writer.add_token_list(tokens)
    writer.add_token_types([special.get(token, token_types.NORMAL) for token in tokens])
    writer.add_eos_token_id(tokenizer.eos_id)
    writer.add_pad_token_id(tokenizer.pad_id)
    if tokenizer.unk_id is not None:
        writer.add_unk_token_id(tokenizer.unk_id)
    # Without a BOS id, llama.cpp would use an ordinary token. The template inserts the BOS token if there is one.
    writer.add_bos_token_id(tokenizer.pad_id if tokenizer.bos_id is None else tokenizer.bos_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(_get_chat_format(tokenizer).render_template())


def _find_incompatibility(tokenizer: Tokenizer) -> str | None:
    """Why llama.cpp would tokenize differently, or None."""
    if tokenizer.kind == "classic":
        return "its classic tokenizer lowercases text and looks up whole words, which GGUF cannot express"
    if tokenizer.kind != "sentencepiece":
        return None
    definition = json.loads(tokenizer.backend.to_str())
    if not definition["model"]["byte_fallback"]:
        return "its sentencepiece model has no byte fallback, so llama.cpp would abort on a character that it lacks"
    if symbols := [token["content"] for token in definition["added_tokens"] if not token["special"]]:
        return f"its sentencepiece model has symbols such as {symbols[0]!r}, which llama.cpp tokenizes differently"
    steps = definition["normalizer"]["normalizers"] if definition["normalizer"] else []
    if any(step["type"] != "Prepend" and step.get("pattern") != {"String": "▁"} for step in steps):
        return "its sentencepiece model normalises characters or spaces, which llama.cpp would leave as they are"
    pieces = [piece for n, piece in enumerate(bpe.list_tokens(tokenizer.backend)) if n not in tokenizer.special_ids]
    if len(bpe.find_merges(pieces)) != len(definition["model"]["merges"]):
        return "its sentencepiece model marks some pieces as unused, and llama.cpp would use them"
    return None


def _has_dummy_prefix(tokenizer: Tokenizer) -> bool:
    """Whether it puts a space before every text, as Llama-2's sentencepiece model does."""
    return tokenizer.backend.normalizer is not None  # _find_incompatibility rejects every other normalizer


def _get_chat_format(tokenizer: Tokenizer) -> ChatFormat:
    # llama.cpp keeps that space in a reply. Untrimmed, the reply would have two in the next prompt.
    return replace(tokenizer.format, trim=True) if _has_dummy_prefix(tokenizer) else tokenizer.format
