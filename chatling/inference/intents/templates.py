"""Templates: utterances and responses with named slots, such as "Well met, {name}!"."""

import re
import unicodedata
from collections.abc import Collection, Mapping

from chatling.common.text import PLACEHOLDER

type Slots = Mapping[str, str]  # slot name -> value


class Template(tuple[str, ...]):
    """Alternating text and slot names, as in ("Well met, ", "name", "!"). Plain text is a template of one part."""

    @classmethod
    def parse(cls, text: str, slot_names: Collection[str] | None = None) -> Template:
        """Each `{name}` becomes a slot. If `slot_names` is given, any other braces stay text."""
        first, *rest = PLACEHOLDER.split(text)
        parts = [first]
        for name, following_text in zip(rest[::2], rest[1::2], strict=True):
            if slot_names is None or name in slot_names:
                parts += [name, following_text]
            else:
                parts[-1] += f"{{{name}}}{following_text}"
        return cls(parts)

    @property
    def texts(self) -> tuple[str, ...]:
        return self[::2]

    @property
    def slot_names(self) -> tuple[str, ...]:
        return self[1::2]

    def fill(self, slots: Slots) -> str:
        if len(self) == 1:
            return self[0]
        return "".join(slots[part] if index % 2 else part for index, part in enumerate(self))

    @property
    def masked(self) -> str:
        """The intent classifier's input: each slot is replaced by a pseudo-word."""
        return self.fill({name: "_" + re.sub(r"\W", "_", name) + "_" for name in self.slot_names})

    def __str__(self) -> str:
        return self.fill({name: f"{{{name}}}" for name in self.slot_names})


def normalize_utterance(utterance: Template) -> str:
    """Return a key that ignores letter case, spacing, and leading and trailing sentence punctuation."""
    text = " ".join(unicodedata.normalize("NFKC", utterance.masked).casefold().replace("’", "'").split())
    return text.lstrip("¿¡ ").rstrip(".!?。؟ ") or text
