"""The run directory: versioned, written one atomic file at a time, and read without running any code."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import yaml
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from common.atomic import atomic_file, hold_lock, remove_abandoned_files, write_text
from common.checksum import compute_checksum
from common.errors import InputError
from common.runs.migrations import FORMAT_1_STORES, FORMAT_VERSION, Migration, Store

MANIFEST = "run.json"
CHECKPOINT_DIRECTORY = "checkpoints"
REPLACEMENT_DIRECTORY = ".replacement"  # where `fit --overwrite` builds the new run
WRITE_LOCK = ".write.lock"
FINAL_STAGE = "fit"
_MANIFEST_KEYS = {"format_version", "id", "model", "inputs", "done"}
_SCORED_SPLITS = ("test", "dev", "new")


class RunSchema(NamedTuple):
    """What one model keeps in its run directories."""

    model_name: str
    store_names: tuple[str, ...] = ()  # beside weights and the per-case scores
    headline_metrics: tuple[str, ...] = ()  # the columns of a comparison
    migration: Migration = Migration()


class RunReplacedError(InputError):
    """Another fit replaced the run after it was opened."""


def get_scores_name(prefix: str, split_name: str) -> str:
    """Return the name, without its suffix, of a split's "metrics" file or "cases" store."""
    return prefix if split_name == "test" else f"{prefix}-{split_name}"


def has_manifest(path: Path) -> bool:
    """Return whether `path` holds a run. Another program's run.json does not make it one."""
    try:
        return json.loads((path / MANIFEST).read_bytes()).keys() >= _MANIFEST_KEYS
    except (OSError, ValueError, AttributeError):
        return False


def list_run_files(path: Path) -> list[str]:
    """Return every name that the run at `path` may hold beside its manifest. Any other file is the user's."""
    stores = ["weights", *json.loads((path / MANIFEST).read_bytes()).get("stores", FORMAT_1_STORES)]
    stores += [get_scores_name("cases", split_name) for split_name in _SCORED_SPLITS]
    names = [f"{get_scores_name('metrics', split_name)}.json" for split_name in _SCORED_SPLITS]
    return [
        "config.yaml",
        CHECKPOINT_DIRECTORY,
        "wandb",
        *names,
        *(f"{Path(name).name}.safetensors" for name in stores),
    ]


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def find_active_directory(path: Path) -> Path:
    """Return the directory whose files are the run: a finished replacement until it is installed, otherwise `path`."""
    replacement = path / REPLACEMENT_DIRECTORY
    try:
        is_finished = FINAL_STAGE in json.loads((replacement / MANIFEST).read_bytes())["done"]
    except (OSError, ValueError):
        return path
    return replacement if is_finished else path


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Wait for the write lock of the run at `path`, then complete or remove what a killed writer left."""
    with hold_lock(path / WRITE_LOCK):
        remove_abandoned_files(path, pattern="")
        install_replacement(path)
        yield


def install_replacement(path: Path) -> None:
    """Put a finished replacement in place of the run. The caller holds the write lock.

    The files are copied, so the replacement serves readers until the last step, and a killed call can be repeated.
    """
    replacement = find_active_directory(path)
    if replacement == path:
        return
    for name in list_run_files(path):
        remove_path(path / name)
    for name in [*list_run_files(replacement), MANIFEST]:
        source = replacement / name
        if source.is_file():
            with atomic_file(path / name) as temporary_path:
                shutil.copyfile(source, temporary_path)
        elif source.is_dir() and name != CHECKPOINT_DIRECTORY:
            shutil.copytree(source, path / name, symlinks=True)
    (replacement / MANIFEST).unlink()
    shutil.rmtree(replacement)


class Run:
    """A directory with a `run.json`, which gives its format, its model and the completed stages of its fit."""

    def __init__(self, path: str | os.PathLike[str], schema: RunSchema) -> None:
        self.path = Path(path).expanduser()
        self.schema = schema
        model_name = schema.model_name
        if not (self.path / MANIFEST).is_file():
            raise InputError(
                f"{self.path} is not a run directory: it has no {MANIFEST}. `{model_name} fit --out` creates one."
            )
        self.manifest = self._read_manifest()
        self.id: str = self.manifest["id"]
        self.format_version: int = self.manifest["format_version"]
        if (owner := self.manifest["model"]) != model_name:
            raise InputError(f"{self.path} is a run of {owner}. Use the `{owner}` command.")

    def _read_manifest(self) -> dict[str, Any]:
        with self.wrap_read_errors(MANIFEST) as path:
            manifest = json.loads(path.read_bytes())
            version = manifest["format_version"]
            is_newer = version > FORMAT_VERSION
            if not is_newer and (missing_keys := _MANIFEST_KEYS - manifest.keys()):
                raise KeyError(*missing_keys)
        if is_newer:
            raise InputError(
                f"{self.path} has format {version}, which is newer than the {FORMAT_VERSION} that this release reads. "
                "Upgrade reditt-eventtsf."
            )
        return manifest

    def refresh_manifest(self) -> dict[str, Any]:
        """Read the manifest again. Raises RunReplacedError, so that the files of two runs are never mixed."""
        manifest = self._read_manifest()
        if manifest["id"] != self.id:
            raise RunReplacedError(f"Another fit replaced the run in {self.path} after it was loaded. Load it again.")
        self.manifest = manifest
        return manifest

    def update_manifest(self, **entries: Any) -> None:
        write_text(self.path / MANIFEST, json.dumps(self.refresh_manifest() | entries, indent=2))
        self.manifest |= entries

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Wait until no other thread or process changes this run. Read, modify and write inside the block."""
        with lock_directory(self.path):
            self.refresh_manifest()
            yield

    @contextmanager
    def wrap_read_errors(self, name: str) -> Iterator[Path]:
        """Yield the path of the file `name`, and report any failure to parse it as an InputError."""
        try:
            yield find_active_directory(self.path) / name
        except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError, yaml.YAMLError) as error:
            if name != MANIFEST:
                self.refresh_manifest()
            raise InputError(
                f"The run directory {self.path} is damaged or incomplete: cannot read {name} ({error}). "
                "Restore the file, or fit again."
            ) from error

    def read_stored_settings(self) -> dict[str, Any]:
        """Return config.yaml as it was written."""
        with self.wrap_read_errors("config.yaml") as path:
            settings = dict(yaml.safe_load(path.read_bytes()))
        self.refresh_manifest()
        return settings

    def read_settings(self) -> dict[str, Any]:
        """Return config.yaml in the current format."""
        settings = self.read_stored_settings()
        if self.format_version == FORMAT_VERSION:
            return settings
        with self.wrap_read_errors("config.yaml"):
            return self.schema.migration.convert_settings(settings)

    def is_done(self, stage: str) -> bool:
        return stage in self.refresh_manifest()["done"]

    def mark_done(self, stage: str) -> None:
        self.update_manifest(done=[*self.refresh_manifest()["done"], stage])

    @property
    def finished(self) -> bool:
        return self.is_done(FINAL_STAGE)

    def get_store_path(self, name: str) -> Path:
        return find_active_directory(self.path) / f"{name}.safetensors"

    def save(self, name: str, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any] | None = None) -> None:
        """Write arrays and their JSON metadata as one file."""
        text = json.dumps(metadata or {})
        contiguous = {key: np.require(value, requirements="C") for key, value in arrays.items()}
        # Each store has its own version, since `evaluate` and bank changes also write to runs of an earlier format.
        header = {"notes": text, "checksum": compute_checksum(arrays, text), "format_version": str(FORMAT_VERSION)}
        with atomic_file(self.get_store_path(name)) as temporary_path:
            temporary_path.write_bytes(save(contiguous, header))

    def _read_store(self, name: str) -> tuple[Store, bool]:
        """Return the store as it was written, and whether it has the current format."""
        with self.wrap_read_errors(f"{name}.safetensors") as path, safe_open(path, "numpy") as file:
            header = file.metadata()
            keys = file.keys()
            arrays = {key: file.get_tensor(key) for key in keys}
            if compute_checksum(arrays, header["notes"]) != header["checksum"]:
                raise ValueError("its checksum is wrong")
            store = Store(arrays, json.loads(header["notes"]))
        self.refresh_manifest()
        return store, header.get("format_version") == str(FORMAT_VERSION)

    def load(self, name: str) -> Store:
        store, is_current = self._read_store(name)
        return store if is_current else self.schema.migration.convert_store(name, store)

    def save_weights(self, name: str, network: torch.nn.Module) -> None:
        self.save(name, {key: value.numpy(force=True) for key, value in network.state_dict().items()})

    def load_weights(self, name: str, network: torch.nn.Module) -> None:
        store, is_current = self._read_store(name)
        weights = {key: torch.from_numpy(value) for key, value in store.arrays.items()}
        if not is_current:
            weights = self.schema.migration.convert_weights(weights, network.state_dict())
        with self.wrap_read_errors(f"{name}.safetensors"):
            network.load_state_dict(weights)
