"""Pushing a bot to the Hugging Face Hub."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from chatling.common.errors import ChatlingError
from chatling.inference.bot_files import read_bot, save_bot
from chatling.inference.model_card import render_model_card
from chatling.pretrained.atomic import read_consistently
from chatling.pretrained.hub import LOGIN_HINT, REPO_ID, TIMEOUT, translate_hub_errors
from chatling.pretrained.locate import locate_directory
from chatling.pretrained.manifest import (
    CARD,
    FORMAT_VERSION,
    MANIFEST,
    OWN_FILES,
    compute_text_checksum,
    encode_json,
    is_card_edited,
    read_manifest,
)

PUBLIC_WARNING = "anyone can download the bot, and a model this small can recite the dialogues that it was trained on"


def check_push(repo: str, public: bool = False) -> None:
    """Raise now if a push to `repo` would be refused, so that the error comes before training. It changes nothing."""
    from huggingface_hub import whoami

    with translate_hub_errors(repo):
        _check_request(repo)
        user = whoami()
        role = user.get("auth", {}).get("accessToken", {}).get("role")
        if role == "read":
            raise ChatlingError(f"Your Hub token may only read. {LOGIN_HINT}, with a token that may write.")
        owner, owners = repo.split("/")[0], [account["name"] for account in (user, *user.get("orgs", ()))]
        # A fine-grained token has its own list of repositories, which only the Hub can judge.
        if role != "fineGrained" and owner.lower() not in map(str.lower, owners):
            raise ChatlingError(f"Your Hub token cannot write under {owner}/, only under {'/, '.join(owners)}/.")
        _check_destination(repo, public)


def push_bot(directory: str | os.PathLike[str], repo: str, public: bool = False) -> str:
    """Upload the bot's own files in one commit, and return its address. A new repository is private unless `public`."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, constants, create_commit, create_repo

    _check_request(repo)
    source = locate_directory(directory)
    files = read_consistently(source, lambda committed: _read_upload_files(committed, source, repo))
    with translate_hub_errors(repo):
        create_repo(repo, private=not public, exist_ok=True)
        # Checked afterwards, since `private` is ignored for a repository that exists.
        remote_files = _check_destination(repo, public)
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, data) for name, data in files.items()),
            *(CommitOperationDelete(name) for name in sorted(remote_files & OWN_FILES - files.keys())),  # stale files
        ]
        create_commit(repo, operations, commit_message="Upload a chatling bot")
    return f"{constants.ENDPOINT}/{repo}"


def _check_request(repo: str) -> None:
    from huggingface_hub import get_token

    if not REPO_ID.fullmatch(repo):
        raise ChatlingError(f"{repo} is not a Hub id. Give your Hub user name and a name for the bot, as in user/bot.")
    if not get_token():
        raise ChatlingError(f"Pushing needs a Hugging Face token that may write, and none was found. {LOGIN_HINT}.")


def _check_destination(repo: str, public: bool) -> set[str]:
    """Refuse a repository whose visibility is not the one asked for, or that holds another model. Returns its files."""
    from huggingface_hub import model_info
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        info = model_info(repo, timeout=TIMEOUT)
    except RepositoryNotFoundError:
        return set()
    if not info.private and not public:
        raise ChatlingError(f"{repo} is public: {PUBLIC_WARNING}. Add --public to accept that, or choose a new name.")
    if info.private and public:
        raise ChatlingError(
            f"{repo} is private, and making it public would publish its earlier commits too. "
            "Leave out --public, choose a new name, or make it public in its settings on the Hub."
        )
    remote_files = {file.rfilename for file in info.siblings or ()}
    if MANIFEST not in remote_files and (conflicts := sorted(remote_files & OWN_FILES - {CARD})):
        raise ChatlingError(
            f"{repo} is not a chatling bot, and a push would overwrite its {conflicts[0]}. Choose a new name."
        )
    return remote_files


def _read_upload_files(committed: Path, directory: Path, repo: str) -> dict[str, bytes]:
    """The files that chatling.json lists, and no others. The card names `repo`, unless the user has rewritten it."""
    bot, manifest = read_bot(committed), read_manifest(committed)
    if manifest["format_version"] < FORMAT_VERSION:  # older formats hold words of the users' turns as text
        with TemporaryDirectory() as temporary_directory:
            save_bot(converted := Path(temporary_directory, "bot"), bot)
            return _read_upload_files(converted, directory, repo)
    files = {name: (committed / name).read_bytes() for name in manifest["files"] if name != CARD}
    card = render_model_card(bot.weights, bot.tokenizer, bot.selector, bot.about, repo).encode()
    files[CARD] = (directory / CARD).read_bytes() if is_card_edited(directory) else card
    manifest["files"][CARD] = compute_text_checksum(card)
    return files | {MANIFEST: encode_json(manifest)}
