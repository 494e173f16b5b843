"""Importing the training dependencies, which a chat-only installation lacks."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from chatling.common.errors import ChatlingError


@contextmanager
def translate_import_errors() -> Iterator[None]:
    """Turn a failed import of a dependency into an error that names the install command."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").startswith("chatling"):  # a bug, which no installation fixes
            raise
        raise ChatlingError(
            f"This needs the full installation, with torch ({error}). In the chatling directory, run: pip install -e ."
        ) from error


class LazyModule:
    """Imports a module on first attribute access. Python 3.14 ignores `__lazy_modules__`, but this works there too."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # introspection must not trigger the import
            raise AttributeError(name)
        with translate_import_errors():
            value = getattr(importlib.import_module(self._module_name), name)
        setattr(self, name, value)
        return value
