"""The model card: a bot's README.md. It quotes none of the training data."""

import re
from typing import Any

from chatling.inference.intents.selector import ResponseSelector
from chatling.model.llama import convert_to_llama
from chatling.model.weights import Weights
from chatling.tokenizer import Tokenizer

TEMPLATE = """\
---
library_name: {library}
pipeline_tag: text-generation
tags:
- chatling
- conversational
- trained-from-scratch
---

# {title}

A small chatbot{purpose}, with {parameters:,} parameters. It was trained with chatling
on data of its maker's choice, and {pretrained}.{unfinished}

## Use

With chatling:

```python
import chatling

bot = chatling.Bot.from_pretrained("{name}")
print(bot.reply("hello").text)
```

{other_runtimes}

{sections}## Limits

- It knows only the data that it was trained on. On other subjects its replies are wrong or make no sense.
- A model this small can recite that data word for word. Whoever has the model can read it.{stored}
- It forgets all but the last {context:,} tokens of a conversation.
- It has no safety training. Do not rely on it for advice.
"""
TRANSFORMERS_USAGE = """With transformers, which runs the weights alone{faq_caveat}:

```python
from transformers import pipeline

chat = pipeline("text-generation", model="{name}")
print(chat([{{"role": "user", "content": "hello"}}])[0]["generated_text"][-1]["content"])
```"""
MODIFIED_USAGE = "Its architecture is modified, so it loads only with the `chatling/model/` code that trained it."
FAQ_CAVEAT = """. They have no intent classifier and no confidence threshold,
so they answer most unknown questions with some taught reply"""
FROM_SCRATCH = "no pretrained language model went into it"
WITH_ENCODER = """its transformer was trained from scratch. Its intent classifier reads questions through the
pretrained sentence encoder {name}, so chatling needs its `encoder` extra to open it"""
STORED = """
- Its files hold every taught reply as text, and one utterance of each intent, which it suggests when it declines."""
UNFINISHED = "\n\n**This is the checkpoint of an interrupted run. It is only partly trained.**"
PLACEHOLDER = "path/to/this/directory"
PURPOSES = {
    "faq": " that answers a fixed set of questions",
    "open": " for open conversation",
    "text": " that continues the text of the last message",
}
TRAINING = ("conversations", "exchanges", "characters of plain text", "steps", "seconds", "device")


def render_model_card(
    weights: Weights,
    tokenizer: Tokenizer,
    selector: ResponseSelector | None,
    about: dict[str, Any],
    repo: str | None = None,
) -> str:
    """The card of a bot in a local directory, or in the Hub repository `repo`."""
    config, name = weights.config, repo or PLACEHOLDER
    saved_arrays = convert_to_llama(config, weights.arrays) if weights.is_llama else weights.arrays
    transformers_usage = TRANSFORMERS_USAGE.format(name=name, faq_caveat=FAQ_CAVEAT if selector else "")
    encoder = selector.classifier.to_settings().get("encoder") if selector else None
    sections = {
        "Model": {
            "Architecture": "Llama" if weights.is_llama else "modified",
            "Layers": config.layers,
            "Width": config.width,
            "Attention heads": config.heads,
            "Context, in tokens": config.context,
            "Tokenizer": tokenizer.kind,
            "Vocabulary": config.vocab_size,
            "Encoder revision": encoder["revision"] if encoder else None,
        },
        "Training": {key.capitalize(): about[key] for key in TRAINING if key in about},
        "Scores": about.get("scores"),
    }
    return TEMPLATE.format(
        title=_format_cell(repo.split("/")[-1]) if repo else "A chatling bot",
        name=name,
        library="transformers" if weights.is_llama else "chatling",
        pretrained=WITH_ENCODER.format(name=_format_cell(encoder["name"])) if encoder else FROM_SCRATCH,
        unfinished=UNFINISHED if about.get("unfinished") else "",
        stored=STORED if selector else "",
        purpose=PURPOSES.get(str(about.get("kind")), ""),
        other_runtimes=transformers_usage if weights.is_llama else MODIFIED_USAGE,
        parameters=sum(array.size for array in saved_arrays.values()),
        context=config.context,
        sections="".join(
            _render_table(title, rows) for title, rows in sections.items() if rows and isinstance(rows, dict)
        ),
    )


def _render_table(title: str, rows: dict[str, Any]) -> str:
    rows = {label: value for label, value in rows.items() if str(value) not in ("None", "nan", "inf", "-inf")}
    lines = "".join(f"| {_format_cell(label)} | {_format_cell(value)} |\n" for label, value in rows.items())
    return f"## {title}\n\n| | |\n|---|---|\n{lines}\n"


def _format_cell(value: object) -> str:
    """Round a number, or escape text for Markdown."""
    if isinstance(value, int | float):
        return f"{round(value, 3):,}"
    return re.sub(r"[\\`*_\[\]<>|&!#~$:]", r"\\\g<0>", " ".join(str(value).split()))
