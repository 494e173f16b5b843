"""Talking to the Hugging Face Hub: downloading a bot, and one clear message for each way that a request can fail."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chatling.common.errors import ChatlingError
from chatling.pretrained.manifest import CARD, MANIFEST, OWN_FILES, check_size, read_manifest

REPO_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
LOGIN_HINT = "Run `hf auth login`, or set HF_TOKEN"
TIMEOUT = 10  # seconds to wait for the Hub's first answer
REQUEST_TIMEOUT = 60  # seconds, for each request that the client would send with no timeout


def download_bot(repo: str, revision: str | None = None) -> Path:
    """Download a bot into the Hub's cache, or find it there when the Hub is unreachable."""
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.errors import LocalEntryNotFoundError

    def fetch_files(version: str | None, cached: bool) -> Path:
        # chatling.json comes first, so that the weights of some other model are never fetched.
        directory = Path(hf_hub_download(repo, MANIFEST, revision=version, local_files_only=cached)).parent
        for name in read_manifest(directory)["files"].keys() - {CARD}:
            hf_hub_download(repo, name, revision=directory.name, local_files_only=cached)  # the name is the commit
        return directory

    with translate_hub_errors(repo, revision):
        try:
            # Unlike a download, this fails at once when there is no network.
            info = model_info(repo, revision=revision or "main", files_metadata=True, timeout=TIMEOUT)
        except Exception as error:
            if not is_unreachable(error):
                raise
            try:
                return fetch_files(revision, cached=True)
            except LocalEntryNotFoundError:
                raise error from None
        for file in info.siblings or ():
            if file.rfilename in {MANIFEST, *OWN_FILES}:
                check_size(f"{repo}/{file.rfilename}", file.size or 0)
        directory = fetch_files(info.sha, cached=False)
        # This points the cache's "main" at the commit. It comes last, so a broken download leaves the older bot usable.
        hf_hub_download(repo, MANIFEST, revision=revision)
        return directory


@contextmanager
def translate_hub_errors(repo: str, revision: str | None = None) -> Iterator[None]:
    """Give every request a timeout, and translate the client's errors, which come from httpx, Xet and the disk too."""
    from huggingface_hub import get_session

    request_hooks = get_session().event_hooks["request"]
    request_hooks.append(_set_default_timeout)
    try:
        yield
    except ChatlingError:
        raise
    except Exception as error:
        raise ChatlingError(_describe_error(error, repo, revision)) from error
    finally:
        request_hooks.remove(_set_default_timeout)


def _set_default_timeout(request: Any) -> None:
    timeouts = request.extensions["timeout"]
    request.extensions["timeout"] = {phase: seconds or REQUEST_TIMEOUT for phase, seconds in timeouts.items()}


def _describe_error(error: Exception, repo: str, revision: str | None) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, errors.HfHubHTTPError):
        error = error.__cause__  # a download reports a 403 or a 429 as a file that is not in the cache
    if isinstance(error, errors.HFValidationError):
        return f"{repo} is not a valid Hub id. It must look like user/bot, in letters, digits, '-', '_' and '.'."
    if isinstance(error, errors.GatedRepoError):  # a kind of RepositoryNotFoundError, so it comes first
        return (
            f"{repo} is gated. Ask for access at {constants.ENDPOINT}/{repo}. {LOGIN_HINT}, to show that you have it."
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"The Hub has no repository {repo}, or it is private. {LOGIN_HINT}, to open a private one."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo} has no branch, tag or commit named {revision or 'main'}."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{repo} on the Hub is not a chatling bot: it has no {error.response.url.path.rpartition('/')[2]}."
    if _get_status(error) == 401:
        return f"The Hub does not accept your token. {LOGIN_HINT}, with a new one."
    if _get_status(error) == 403:
        if isinstance(error, errors.HfHubHTTPError) and error.response.request.method not in ("GET", "HEAD"):
            return f"Your token has no permission for {repo}. {LOGIN_HINT}, with a token that may write there."
        reason = getattr(error, "server_message", None) or "no reason given"
        return f"The Hub forbids access to {repo} (error 403: {reason}). Check your token's permissions. {LOGIN_HINT}."
    if _get_status(error) == 429:
        return f"The Hub's rate limit stops {repo} (error 429). Wait a few minutes. {LOGIN_HINT}, for a higher limit."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"Cannot reach the Hub for {repo}, because HF_HUB_OFFLINE is set."
    reason = " ".join(str(error).split())
    if is_unreachable(error):
        reason = f"it answers with error {_get_status(error)}" if _get_status(error) else reason
        return f"Cannot reach the Hub for {repo} ({reason}). Check the network, and try again."
    return f"The transfer of {repo} failed: {reason}"


def _get_status(error: Exception) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


def is_unreachable(error: Exception) -> bool:
    """Whether the Hub gave no answer about the repository, as opposed to a refusal."""
    from huggingface_hub import errors

    if status := _get_status(error):
        return status == 429 or status >= 500
    # HTTPError is the base error of the client's HTTP library.
    return isinstance(error, errors.HTTPError | errors.OfflineModeIsEnabled | errors.LocalEntryNotFoundError)  # type: ignore[attr-defined]
