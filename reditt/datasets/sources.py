"""Resolves the argument DATA (a name, a directory, a file or a DataFrame) to the source of each split."""

import os
from pathlib import Path

from common.errors import InputError
from common.tables import SUFFIXES, Source
from reditt.data.readers import XES_SUFFIXES
from reditt.data.splits import SplitSources
from reditt.datasets import DATASETS
from reditt.options import DataOptions

DEV_ALIASES = ("val", "valid", "validation")


def get_registered_name(data: Source) -> str | None:
    """Return `data` if it is a key of DATASETS. An existing path of that name takes precedence."""
    is_registered = isinstance(data, str) and data in DATASETS and not Path(data).exists()
    return str(data) if is_registered else None


def resolve_sources(data: Source, options: DataOptions) -> SplitSources:
    """Return the source of each split that `data` defines. A named data set may be downloaded."""
    if not isinstance(data, str | os.PathLike):
        return {"train": data}
    if name := get_registered_name(data):
        return DATASETS[name](options)
    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"'{data}' is no file or directory, and none of the data sets {', '.join(DATASETS)}.")
    return _find_split_files(path) if path.is_dir() else {"train": path}


def _find_split_files(directory: Path) -> SplitSources:
    sources: SplitSources = {}
    for file in sorted(directory.iterdir()):
        stem = file.name.lower().split(".")[0]
        split = "dev" if stem in DEV_ALIASES else stem
        if split in ("train", "dev", "test") and file.name.lower().endswith(SUFFIXES + XES_SUFFIXES):
            if split in sources:
                raise InputError(f"{sources[split]} and {file} could both be the {split} split. Keep one.")
            sources[split] = file
    if "train" not in sources and (pickle := next(directory.glob("train.p*kl*"), None)):
        return {"train": pickle}  # the reader's error says how to convert it
    if "train" not in sources:
        raise InputError(f"The directory {directory} has no train file, such as train.csv or train.json.")
    return sources
