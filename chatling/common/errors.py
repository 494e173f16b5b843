"""The one family of errors that chatling raises."""

import importlib
from typing import Any


class ChatlingError(Exception):
    """A problem that the user can fix. The message names the cause and, where there is one, the fix."""


def import_extra(module: str, extra: str) -> Any:
    """Import a library that only an extra installs, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ChatlingError(
            f'This needs {module}, which is not installed. In the chatling directory, run: pip install -e ".[{extra}]"'
        ) from error
