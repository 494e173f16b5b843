"""A chat as text, and the Jinja template that describes it to other programs."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

SPECIAL_TOKENS = ["<pad>", "<unk>", "<user>", "<bot>", "<end>"]

# llama.cpp prepends a system message to the first question unless the template reads it, so this reads an empty slice.
_SKIP_SYSTEM = """\
  {%- elif message['role'] == 'system' -%}
    {{- message['content'][:0] -}}
"""


@dataclass(frozen=True)
class ChatFormat:
    """The layout of chat.py as text, with the names of the other special tokens that a kind may have."""

    begin: str = ""
    user: str = "<user>"
    bot: str = "<bot>"
    end: str = "<end>"
    before_question: str = ""
    trim: bool = False  # whether white space around a message is dropped
    reads_system: bool = True  # false for a bot that was trained without system messages, and so ignores them
    continues: bool = False  # true for a bot trained on plain text, whose prompt is only `end` and the last message
    pad: str = "<pad>"
    bos: str = "<s>"
    stops: tuple[str, ...] = ("<end>",)

    def format_question(self, text: str) -> str:
        return self.before_question + self.format_reply(text)

    def format_reply(self, text: str) -> str:
        return text.strip() if self.trim else text

    def format_pairs(self, pairs: Iterable[tuple[str, str]]) -> list[str]:
        """Returns question, reply, question, reply, ..."""
        return [
            text for question, reply in pairs for text in (self.format_question(question), self.format_reply(reply))
        ]

    def render_template(self) -> str:
        """The Jinja template that gives other programs this layout. chatling writes it and never runs one."""
        texts = (self.begin, self.user + self.before_question, self.bot, self.end)
        begin, user, bot, end = map(json.dumps, texts)
        if self.continues:
            return f"""\
{{%- if messages[-1]['role'] == 'user' -%}}
  {{{{- {end} + messages[-1]['content'] -}}}}
{{%- else -%}}
  {{{{- {end} + (messages[-2:] | map(attribute='content') | join) + {end} -}}}}
{{%- endif -%}}
"""
        trim = " | trim" if self.trim else ""
        first_question = f"""\
  {{%- elif message['role'] == 'user' and loop.index0 == 1 and messages[0]['role'] == 'system' -%}}
    {{{{- {user} + ((messages[0]['content'] + "\\n\\n" + message['content']){trim}) -}}}}
"""
        return f"""\
{{{{- {begin} -}}}}
{{%- for message in messages -%}}
  {{%- if message['role'] == 'assistant' -%}}
    {{{{- {bot} + (message['content']{trim}) + {end} -}}}}
{first_question if self.reads_system else _SKIP_SYSTEM}\
  {{%- elif message['role'] == 'user' -%}}
    {{{{- {user} + (message['content']{trim}) -}}}}
  {{%- endif -%}}
{{%- endfor -%}}
{{%- if add_generation_prompt -%}}
  {{{{- {bot} -}}}}
{{%- endif -%}}
"""
