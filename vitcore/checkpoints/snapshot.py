"""Selecting the files of a hub repository that a checkpoint needs, and verifying them."""

import fnmatch
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

lazy from huggingface_hub import constants, get_cached_repo_tree, snapshot_download
lazy from huggingface_hub.errors import CachedRepoTreeNotFoundError

from vitcore.checkpoints.cache import is_corrupt, is_unmodified_weights
from vitcore.checkpoints.config_files import CONFIG_FILES, read_config
from vitcore.checkpoints.files import select_pickle_files
from vitcore.checkpoints.tokenizer_files import select_tokenizer_files


@dataclass(frozen=True)
class SnapshotRequest:
    """A download request: `filenames`, or else files selected by config and `include_weights`."""

    repo_id: str
    revision: str | None
    include_weights: bool = True
    filenames: Sequence[str] = ()


class CorruptFileError(Exception):
    """A checksum mismatch in a cached file. The message is the file name."""


def collect_snapshot(request: SnapshotRequest, get_files: Callable[[list[str]], Path]) -> Path:
    """Return the snapshot's directory, after calling `get_files` with each list of patterns."""
    if request.filenames:
        return get_files([*request.filenames])
    directory = get_files([*CONFIG_FILES])
    config = read_config(directory)  # rejects a Swin or a ResNet before its weights are downloaded
    filenames = _list_files(request.repo_id, directory)
    tokenizer_files = select_tokenizer_files(filenames) if config and config.text_config else []
    patterns = [*CONFIG_FILES, *tokenizer_files]
    if not request.include_weights:
        return get_files(patterns) if tokenizer_files else directory
    if fnmatch.filter(filenames, "model*.safetensors"):
        return get_files([*patterns, "model*.safetensors*"])
    if fnmatch.filter(filenames, "*.safetensors"):
        return get_files([*patterns, "*.safetensors*"])
    return get_files([*patterns, *select_pickle_files(filenames)])


def find_cached_snapshot(request: SnapshotRequest) -> Path | None:
    """Return the cached snapshot's directory if complete and intact, without network access."""

    def get_files(patterns: list[str]) -> Path:
        if request.filenames:  # a pinned commit; importing the hub's client would take 0.2 s
            repo_name = f"models--{request.repo_id.replace('/', '--')}"
            cache_directory = Path(constants.HF_HUB_CACHE).resolve()
            directory = cache_directory / repo_name / "snapshots" / str(request.revision)
        else:
            directory = Path(
                snapshot_download(
                    request.repo_id,
                    revision=request.revision,
                    allow_patterns=patterns,
                    local_files_only=True,
                )
            )
        for path in find_files(directory, patterns):
            if not is_unmodified_weights(path) and is_corrupt(path):
                raise CorruptFileError(path.name)
        return directory

    try:
        directory = collect_snapshot(request, get_files)
    except FileNotFoundError, CorruptFileError:
        return None
    return (
        directory
        if all((directory / filename).is_file() for filename in request.filenames)
        else None
    )


def find_files(directory: Path, patterns: list[str]) -> set[Path]:
    return {path for pattern in patterns for path in directory.glob(pattern) if path.is_file()}


def find_corrupt_files(directory: Path, patterns: list[str]) -> list[str]:
    return sorted(path.name for path in find_files(directory, patterns) if is_corrupt(path))


def _list_files(repo_id: str, directory: Path) -> list[str]:
    try:
        return [
            repo_file.path for repo_file in get_cached_repo_tree(repo_id, revision=directory.name)
        ]
    except CachedRepoTreeNotFoundError:  # offline, with a snapshot that another program cached
        return [path.name for path in directory.iterdir()]
