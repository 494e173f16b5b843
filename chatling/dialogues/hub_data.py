"""Data sets on the Hugging Face Hub: `hf://datasets/OWNER/NAME[@REVISION][/PATH]` becomes files in the Hub's cache.

Only the data files of one training split are downloaded. A loading script is neither downloaded nor run.
"""

__lazy_modules__ = ["huggingface_hub"]

import re
import shutil
from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import huggingface_hub as hub

from chatling.common.errors import ChatlingError
from chatling.dialogues.context import get_format_suffix
from chatling.pretrained.hub import TIMEOUT, is_unreachable, translate_hub_errors

DATA_SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".md", ".xlsx")

_NOT_DATA = re.compile(r"\..*|(readme|licen[cs]e|citation|changelog|requirements|dataset_(infos?|dict)|state)\..*")
_SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val|valid(ation)?|dev|eval(uation)?)(set|data)?(?![a-z])")
_SHARD_NUMBER = re.compile(r"[-_.]\d+(-of-\d+(-[0-9a-f]+)?)?(?=(\.[a-z]\w*)+$)")  # as in train-00002-of-00008.parquet

type Announce = Callable[[str], None]
type FileSizes = dict[str, int]  # bytes, by a file's path in the repository


class Address(NamedTuple):
    repo: str
    revision: str | None
    path: str  # a file, a directory, a glob pattern or SUBSET[/SPLIT]; empty for the whole repository

    def __str__(self) -> str:
        revision = f"@{self.revision.replace('/', '%2F')}" if self.revision else ""
        return f"hf://datasets/{self.repo}{revision}/{self.path}".rstrip("/")


def parse_address(text: str) -> Address:
    try:
        if (uri := hub.parse_hf_uri(text.rstrip("/"))).type == "dataset":
            return Address(uri.id, uri.revision, uri.path_in_repo)
    except ValueError:
        pass
    raise ChatlingError(f"{text} is not a data set's address. Write hf://datasets/OWNER/NAME, with /PATH for a part.")


def download_dataset(address: Address, announce: Announce | None = None) -> list[Path]:
    """Download the files that are not in the cache. If the Hub is unreachable, use the cache alone."""
    with translate_hub_errors(f"datasets/{address.repo}", address.revision):
        try:
            commit = hub.dataset_info(address.repo, revision=address.revision, timeout=TIMEOUT, expand=["sha"]).sha
        except Exception as error:
            if not is_unreachable(error):
                raise
            try:
                return list(_download_files(address, address.revision, announce, offline=True).values())
            except hub.errors.LocalEntryNotFoundError, hub.errors.CachedRepoTreeNotFoundError:
                raise error from None
        paths = _download_files(address, commit, announce, offline=False)
        # This points the cached branch at the commit. It is last, so a failed download leaves the older data usable.
        hub.hf_hub_download(address.repo, next(iter(paths)), revision=address.revision, repo_type="dataset")
        return list(paths.values())


def _download_files(
    address: Address, revision: str | None, announce: Announce | None, offline: bool
) -> dict[str, Path]:
    location: dict[str, Any] = {"repo_id": address.repo, "repo_type": "dataset", "revision": revision}
    download = partial(hub.hf_hub_download, **location, local_files_only=offline)
    if not offline:  # this lists the files with the paged `list_repo_tree`, and caches the list
        hub.snapshot_download(**location, allow_patterns=["README.md", ".gitattributes"])
    repository = {file.path: file.size for file in hub.get_cached_repo_tree(**location)}
    card = hub.metadata_load(download(filename="README.md")) if "README.md" in repository else None
    files = select_files(repository, address, (card or {}).get("configs") or [])
    missing = [name for name in files if not hub.try_to_load_from_cache(filename=name, **location)]
    missing_size = sum(files[name] for name in missing)
    if not offline:
        _check_disk_space(missing_size, address, files)
    if announce and not (offline and missing):
        names = ", ".join(list(files)[:3]) + (", ..." if len(files) > 3 else "")
        counts = f"{len(files):,} of its {sum(map(_is_data_file, repository)):,} data files"
        status = f"Downloading {_format_size(missing_size)}." if missing_size else "Found in the cache."
        announce(f"{address.repo}: using {counts} ({names}). {'The Hub is unreachable. ' * offline}{status}")
    return {name: Path(download(filename=name)) for name in files}


def select_files(repository: FileSizes, address: Address, configs: list[dict[str, Any]]) -> FileSizes:
    """Return the file that `address` names, or else its training split. `configs` is from the data set's card."""
    if address.path in repository and get_format_suffix(address.path) in DATA_SUFFIXES:
        return {address.path: repository[address.path]}
    data_files = {name: size for name, size in sorted(repository.items()) if _is_data_file(name)}
    files = {name: size for name, size in data_files.items() if _is_under(name, address.path)}
    defaults = [config for config in configs if config.get("default", config.get("config_name") == "default")]
    card_splits = _group_by_card(data_files, (not address.path and defaults) or configs)
    splits = {key: sizes for key, sizes in card_splits.items() if _is_under(key, address.path)}
    if not splits:  # PATH names files, and not a subset
        splits = {key: {name: files[name] for name in sizes if name in files} for key, sizes in card_splits.items()}
        splits = {key: sizes for key, sizes in splits.items() if sizes} or _group_by_name(files)
    if not splits and not any(_is_under(name, address.path) for name in repository):
        raise ChatlingError(f"{address}: the data set has no such file or directory.")
    if not splits:
        raise ChatlingError(
            f"{address} has no data files of a kind that chatling reads ({', '.join(DATA_SUFFIXES)}). "
            "It unpacks no archive and runs no loading script."
        )
    candidates = [key for key in splits if _get_split_name(key).startswith("train")]
    candidates = candidates or [key for key in splits if not _get_split_name(key) or _get_split_name(address.path)]
    if len(candidates) == 1:
        return splits[candidates[0]]
    problem = "has several sets of data" if candidates else "has only test or validation data"
    sizes = {key: _format_size(sum(splits[key].values())) for key in candidates or splits}
    lines = [f'  "{address._replace(path=key)}"  ({size})' for key, size in sizes.items()]
    lines[10:] = [f"  and {len(lines) - 10:,} more"] if len(lines) > 10 else []
    raise ChatlingError("\n".join([f"{address} {problem}. Name the one that you want:", *lines]))


def _group_by_card(files: FileSizes, configs: list[dict[str, Any]]) -> dict[str, FileSizes]:
    """Return the files of each "SUBSET/SPLIT" that the card declares."""
    splits: dict[str, FileSizes] = defaultdict(dict)
    for config in configs:
        subset, entries = config.get("config_name", "default"), config.get("data_files") or "**"
        for entry in entries if isinstance(entries, list) else [entries]:
            split, globs = (entry["split"], entry["path"]) if isinstance(entry, dict) else (None, entry)
            for name, glob in product(files, [globs] if isinstance(globs, str) else globs):
                if PurePosixPath(name).full_match(PurePosixPath(config.get("data_dir", ""), glob)):
                    splits[f"{subset}/{split or _get_split_name(name) or 'train'}"][name] = files[name]
    return splits


def _group_by_name(files: FileSizes) -> dict[str, FileSizes]:
    """Group the files under glob patterns, one for each split of each subset and format."""
    splits: dict[str, FileSizes] = defaultdict(dict)
    for name, size in files.items():
        path = PurePosixPath(name)
        directory = next((f"{parent}/" for parent in reversed(path.parents) if _get_split_name(parent.name)), "")
        pattern = _SHARD_NUMBER.sub("*", name) if _get_split_name(path.name) else f"{directory}*{path.suffix}"
        splits[pattern][name] = size
    return splits


def _get_split_name(path: str) -> str:
    """Return the last word that names a split: "test" in "training_data/test.jsonl", "train" in "StoriesTrain.txt"."""
    matches = _SPLIT_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower())
    return str(matches[-1][0]) if matches else ""


def _is_under(name: str, path: str) -> bool:
    return not path or name.startswith(f"{path}/") or fnmatchcase(name, path)


def _is_data_file(name: str) -> bool:
    return get_format_suffix(name) in DATA_SUFFIXES and not any(map(_NOT_DATA.fullmatch, name.lower().split("/")))


def _check_disk_space(size: int, address: Address, files: FileSizes) -> None:
    free_size = shutil.disk_usage(hub.constants.HF_HUB_CACHE).free
    if size > free_size:
        raise ChatlingError(
            f"{address} is {_format_size(size)}, and {hub.constants.HF_HUB_CACHE} has {_format_size(free_size)} free. "
            f"Name one of its files, such as {address._replace(path=min(files))}, or set HF_HOME to a larger disk."
        )


def _format_size(size: int) -> str:
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1000:,.1f} kB"
