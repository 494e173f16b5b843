"""The Modelfile that tells Ollama how to run an exported GGUF file."""

import hashlib
import json
import os
from pathlib import Path

from chatling.common.errors import ChatlingError
from chatling.common.options import Sampling
from chatling.tokenizer.template import ChatFormat

MARKER = "Exported by chatling"  # near the start of both files, so that a later export can tell them from the user's
# chatling's repetition penalty applies only to the reply. llama.cpp's includes the prompt, so it is disabled.
NO_PENALTY = 1.0

# Ollama's templates have no trim function. The numbers are the bytes of ASCII's white space.
_GO_TRIM = """
  {{- range len $text }}{{ if eq (index $text 0) 9 10 11 12 13 32 }}{{ $text = slice $text 1 }}{{ end }}{{ end }}
  {{- $stop := len $text }}
  {{- range $n := len $text }}
    {{- if not (eq (index $text $n) 9 10 11 12 13 32) }}{{ $stop = len $text }}
    {{- else if eq $stop (len $text) }}{{ $stop = $n }}{{ end }}
  {{- end }}
  {{- $text = slice $text 0 $stop }}"""

_GO_SYSTEM = """
  {{- if and $.System (not $asked) }}{{ $text = print $.System "\\n\\n" $text }}{{ end }}"""

# Ollama drops the oldest messages of a long chat, and may leave a reply in front. That one is skipped.
_GO_TEMPLATE = """{{ %(begin)s }}
{{- $asked := false }}
{{- range .Messages }}
  {{- $text := .Content }}%(system)s%(trim)s
  {{- if eq .Role "user" }}{{ $asked = true }}{{ print %(user)s $text %(bot)s }}
  {{- else if and $asked (eq .Role "assistant") }}{{ print $text %(end)s }}{{ end }}
{{- end }}"""

_GO_CONTINUE = """{{ $text := "" }}
{{- range .Messages }}{{ if eq .Role "user" }}{{ $text = .Content }}{{ end }}{{ end }}
{{- print %(end)s $text }}"""


def render_modelfile(gguf_path: Path, layout: ChatFormat, sampling: Sampling, context: int) -> bytes:
    """Ollama ignores the template and the sampling defaults inside a GGUF file, so they are repeated here."""
    texts = {"begin": layout.begin, "user": layout.user + layout.before_question, "bot": layout.bot, "end": layout.end}
    steps = {"system": _GO_SYSTEM if layout.reads_system else "", "trim": _GO_TRIM if layout.trim else ""}
    pattern = _GO_CONTINUE if layout.continues else _GO_TEMPLATE
    template = pattern % ({key: json.dumps(text) for key, text in texts.items()} | steps)
    parameters = [
        *(("stop", token) for token in layout.stops),
        ("num_ctx", context),
        ("num_predict", sampling.max_tokens),
        ("temperature", sampling.temperature),
        ("top_k", sampling.top_k),
        ("top_p", sampling.top_p),
        ("repeat_penalty", NO_PENALTY),  # Ollama's default is 1.1
    ]
    parameter_lines = "".join(f"PARAMETER {key} {json.dumps(value)}\n" for key, value in parameters)
    return _add_checksum(f'FROM "./{gguf_path.name}"\nTEMPLATE """{template}"""\n{parameter_lines}')


def choose_modelfile_path(gguf_path: Path) -> Path:
    """`Modelfile`, Ollama's default name, unless that file is the user's or another export's."""
    names = ("Modelfile", f"{gguf_path.name}.Modelfile")
    paths = [gguf_path.with_name(name) for name in names if name.lower() != gguf_path.name.lower()]
    for path in paths:
        content = read_prefix(path, 2**16)
        text = content.decode(errors="replace").partition("\n")[2]
        if content == _add_checksum(text) and text.startswith(f'FROM "./{gguf_path.name}"\n'):
            return path
    for path in paths:
        if not os.path.lexists(path):
            return path
    raise ChatlingError(f"Exporting would overwrite {paths[-1]}, which is edited or not chatling's. Move it away.")


def read_prefix(path: Path, byte_count: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(byte_count)


def _add_checksum(text: str) -> bytes:
    """Prepend a comment with the checksum of `text`, which reveals later edits by the user."""
    return f"# {MARKER} ({hashlib.sha256(text.encode()).hexdigest()[:12]})\n{text}".encode()
