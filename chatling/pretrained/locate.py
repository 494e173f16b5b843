"""From what the user typed to a directory on this computer."""

import os
from pathlib import Path

from chatling.common.errors import ChatlingError
from chatling.pretrained.atomic import get_committed_directory
from chatling.pretrained.hub import REPO_ID, download_bot
from chatling.pretrained.manifest import MANIFEST

CHECKPOINTS = Path("checkpoints")


def resolve_pretrained_folder(folder_or_repo: str | os.PathLike[str], revision: str | None = None) -> Path:
    """The local directory that holds the files of a bot, a model or a tokenizer. A Hub id is downloaded first."""
    return get_committed_directory(locate_directory(folder_or_repo, revision))


def locate_directory(directory_or_repo: str | os.PathLike[str], revision: str | None = None) -> Path:
    """The directory that the user means. Its files are whole at `get_committed_directory`, which a save can change."""
    name = os.fspath(directory_or_repo)
    if not name:
        raise ChatlingError("The bot's name is empty. Give a directory, or a Hub id such as user/bot.")
    try:
        directory = Path(name).expanduser()
        if directory.is_dir():
            if revision is not None:
                raise ChatlingError(f"{name} is a local directory, and only a Hub repository has revisions.")
            return directory
        if directory.exists():
            raise ChatlingError(f"{name} is a file. Give the directory that holds the bot.")
        if REPO_ID.fullmatch(name) and not directory.parent.is_dir() and directory.parent != CHECKPOINTS:
            try:
                return download_bot(name, revision)
            except ChatlingError as error:
                raise ChatlingError(f"There is no directory {name}. {error}") from error
        hint = f" Did you mean {CHECKPOINTS / name}?" if (CHECKPOINTS / name).is_dir() else ""
    except (OSError, RuntimeError) as error:  # RuntimeError: a ~user who does not exist
        raise ChatlingError(f"Cannot open the directory {name}: {error}") from error
    raise ChatlingError(f"There is no directory {name}.{hint}")


def find_newest_bot() -> Path:
    """The bot in ./checkpoints that was saved last."""
    manifests = {directory: get_committed_directory(directory) / MANIFEST for directory in CHECKPOINTS.glob("*")}
    saved = {directory: manifest.stat().st_mtime_ns for directory, manifest in manifests.items() if manifest.is_file()}
    if not saved:
        raise ChatlingError(
            f"There is no bot in {CHECKPOINTS.resolve()} yet. Train one with `python train.py` or `chatling train`, "
            "or name a bot's directory or Hub id."
        )
    return max(saved, key=saved.__getitem__)
