"""Every option, declared once: Python takes these fields as keywords, and the command line as flags."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal, get_args, get_origin

from chatling.common.errors import ChatlingError


def declare_option[T](
    default: T, help_text: str, minimum: float = -math.inf, maximum: float = math.inf, **extra: str
) -> T:
    return field(default=default, metadata={"help": help_text, "minimum": minimum, "maximum": maximum, **extra})


def get_value_type(annotation: Any) -> tuple[type, tuple[str, ...] | None]:
    """The type that an option takes, and its choices if it has any. `int | None` takes an int."""
    if get_origin(annotation) is Literal:
        return str, get_args(annotation)
    return get_value_type(get_args(annotation)[0]) if get_args(annotation) else (annotation, None)


def convert_numpy_scalar(value: Any) -> Any:
    """Convert a numpy scalar to int or float. Any other value is returned unchanged."""
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) else value


def _validate_options(options: Any) -> None:
    for option in fields(options):
        name, value = option.name, getattr(options, option.name)
        if value is None and option.default is None:
            continue
        value_type, choices = get_value_type(option.type)
        if choices and value not in choices:
            raise ChatlingError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        if value_type is bool and value not in (True, False):
            raise ChatlingError(f"{name} must be True or False, not {value!r}.")
        is_path = isinstance(value, PathLike) and PathLike[str] in get_args(option.type)
        if value_type is str and not (isinstance(value, str) or is_path):
            raise ChatlingError(f"{name} must be a string, not {value!r}.")
        if value_type in (int, float):
            if isinstance(value, bool):
                raise ChatlingError(f"{name} must be a number, not {value}.")
            value = convert_numpy_scalar(value)
            object.__setattr__(options, name, value)  # the dataclass is frozen
            minimum, maximum = option.metadata["minimum"], option.metadata["maximum"]
            if not (isinstance(value, int | value_type) and minimum <= value <= maximum and value != math.inf):
                expected = "a whole number" if value_type is int else "a number"
                bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
                raise ChatlingError(f"{name} must be {expected} {bounds}, not {value!r}.")


@dataclass(frozen=True)
class Sampling:
    """How a reply's tokens are drawn. Each bot saves the values that suit its data."""

    temperature: float = declare_option(0.7, "0 always takes the likeliest token; higher is more varied", 0, 100)
    top_k: int = declare_option(0, "draw from this many of the likeliest tokens; 0 for all", 0)
    top_p: float = declare_option(1.0, "draw from the likeliest tokens that add up to this probability", 0, 1)
    repetition_penalty: float = declare_option(1.0, "above 1, a token already in the reply is less likely", 0.1, 100)
    max_tokens: int = declare_option(200, "the longest reply, in tokens", 1)

    def __post_init__(self) -> None:
        _validate_options(self)


@dataclass(frozen=True)
class Training:
    """Training options. The recipe derives each one that is None from the data."""

    seconds: float | None = declare_option(None, "finish within this many seconds", 1)
    steps: int | None = declare_option(None, "train for this many steps", 1)
    seed: int = declare_option(0, "the same seed and steps give the same bot on one machine", 0, 2**32 - 1)
    style: Literal["faq", "open"] | None = declare_option(
        None, "give taught answers or decline (faq), or chat freely (open)"
    )
    fallback: str | None = declare_option(None, "what the bot says when it does not know")
    device: str | None = declare_option(None, "cpu, cuda, cuda:N or mps (default: cuda if it works, else cpu)")
    encoder: str | PathLike[str] | None = declare_option(
        None,
        "let an FAQ read questions through a pretrained sentence encoder: a Hub id, a directory, none, or auto, which "
        "picks one for the data's language and is what the flag means alone",
        bare="auto",
    )
    small_talk: bool | None = declare_option(None, "add neutral English replies to hello, thanks, bye and help")
    tokenizer: Literal["word", "classic", "sentencepiece", "tiktoken", "byte"] | None = declare_option(
        None, "how text is cut into tokens (default: word)"
    )
    tokenizer_file: str | PathLike[str] | None = declare_option(None, "a sentencepiece .model or a tiktoken rank file")
    vocab_size: int | None = declare_option(None, "the most tokens in the vocabulary", 1, 1_000_000)
    context: int | None = declare_option(None, "the most tokens that the model sees at once", 16, 32768)
    width: int | None = declare_option(None, "the size of a token's vector", 2, 8192)
    layers: int | None = declare_option(None, "the number of transformer blocks", 1, 64)
    heads: int | None = declare_option(None, "attention heads in a block", 1, 128)
    hidden: int | None = declare_option(None, "the width inside a feed-forward layer", 1, 32768)
    batch_tokens: int | None = declare_option(None, "tokens in a training step", 16)
    learning_rate: float | None = declare_option(None, "the peak rate for the blocks; the other rates scale with it", 0)

    def __post_init__(self) -> None:
        _validate_options(self)
        if self.seconds and self.steps:
            raise ChatlingError("Give seconds or steps, not both.")
        if self.fallback is not None and not self.fallback.strip():
            raise ChatlingError("The fallback line is empty.")


def override_options[T](options: T, changes: Mapping[str, Any]) -> T:
    """A copy of `options` with the changes that are not None."""
    values = vars(options)
    if unknown := sorted(changes.keys() - values.keys()):
        raise ChatlingError(f"There is no option called {unknown[0]!r}. The options are: {', '.join(values)}.")
    return type(options)(**values | {name: value for name, value in changes.items() if value is not None})
