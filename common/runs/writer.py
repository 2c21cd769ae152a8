"""A fit's exclusive use of a run directory: starting, resuming and replacing its run."""

import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from common.atomic import TEMPORARY_PREFIX, hold_lock, write_text
from common.errors import InputError
from common.runs.directory import (
    CHECKPOINT_DIRECTORY,
    FINAL_STAGE,
    MANIFEST,
    REPLACEMENT_DIRECTORY,
    WRITE_LOCK,
    Run,
    RunSchema,
    has_manifest,
    install_replacement,
    lock_directory,
    remove_path,
)
from common.runs.migrations import FORMAT_VERSION

FIT_LOCK = ".fit.lock"


class RunWriter:
    """A run that is to be replaced stays in use until its replacement, built in a subdirectory, is finished."""

    def __init__(self, path: Path, schema: RunSchema, *, overwrite: bool, resume: bool) -> None:
        self.path = path
        self.schema = schema
        self.overwrite = overwrite
        self.resume = resume

    def _validate_contents(self) -> None:
        if has_manifest(self.path):
            return
        names = {entry.name for entry in self.path.glob("*")} - {FIT_LOCK, WRITE_LOCK}
        if self.path.is_file() or any(not name.startswith(TEMPORARY_PREFIX) for name in names):
            raise InputError(f"{self.path} exists and is not a run directory, so it is unchanged. Pass another --out.")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Refuse a directory that another fit is using, or that this fit must not write to."""
        self._validate_contents()
        new_directories = [path for path in (self.path, *self.path.parents) if not path.exists()]
        with ExitStack() as stack:
            stack.callback(_remove_empty_directories, new_directories)
            try:
                stack.enter_context(hold_lock(self.path / FIT_LOCK, timeout=0))
            except TimeoutError:
                raise InputError(
                    f"Another fit is running in {self.path}. Wait until it ends, or pass another --out."
                ) from None
            if (self.path / MANIFEST).is_file() and not (self.overwrite or self.resume):
                raise InputError(f"{self.path} already holds a run. Pass --resume, --overwrite or another --out.")
            yield

    def start(self, settings: Mapping[str, Any], data_digest: str) -> Run:
        """Return the run to train: a new one or, with `resume`, the one that has these settings and this data."""
        with lock_directory(self.path):
            run = self._find_resumable_run(settings, data_digest) if self.resume else None
            if run is not None and run.finished:
                return run
            # The checkpoints of an earlier format cannot be continued, so that fit starts again.
            if run is None or run.format_version < FORMAT_VERSION:
                run = self._create_run(data_digest)
            write_text(run.path / "config.yaml", yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True))
            return run

    def _find_resumable_run(self, settings: Mapping[str, Any], data_digest: str) -> Run | None:
        errors = []
        for path in (self.path / REPLACEMENT_DIRECTORY, self.path):
            if not (path / MANIFEST).is_file():
                continue
            try:
                run = Run(path, self.schema)
                self._validate_inputs(run, settings, data_digest)
            except InputError as error:
                errors.append(error)
            else:
                return run
        if errors and not self.overwrite:
            raise errors[0]
        return None

    def _validate_inputs(self, run: Run, settings: Mapping[str, Any], data_digest: str) -> None:
        advice = "Resume with the same, or use --overwrite."
        # A fit that was killed before it wrote its settings has trained nothing.
        if (run.path / "config.yaml").exists():
            changed = _list_changed_options(run.read_stored_settings(), settings)
            # A fit may resume with another learning rate or length. With --overwrite, a finished one must be the same.
            if not (self.overwrite and run.finished):
                changed = [option for option in changed if option.startswith(("--seed", "--model.", "--data."))]
                ignored = run.schema.migration.changed_defaults if run.format_version < FORMAT_VERSION else ()
                changed = [option for option in changed if option.removeprefix("--") not in ignored]
            if changed:
                raise InputError(f"{self.path} was started with other settings ({', '.join(changed)}). {advice}")
        if run.manifest["inputs"]["data"] != data_digest:
            cause = "other data" if run.format_version == FORMAT_VERSION else "other data, or an earlier reading of it"
            raise InputError(f"{self.path} was started with {cause}. {advice}")

    def _create_run(self, data_digest: str) -> Run:
        directory = self.path
        if (self.path / MANIFEST).is_file():
            directory = self.path / REPLACEMENT_DIRECTORY
            remove_path(directory / MANIFEST)
            remove_path(directory)
        manifest = {
            "format_version": FORMAT_VERSION,
            "model": self.schema.model_name,
            "id": uuid.uuid4().hex[:12],
            "inputs": {"data": data_digest},
            "stores": self.schema.store_names,
            "done": [],
        }
        write_text(directory / MANIFEST, json.dumps(manifest, indent=2))
        return Run(directory, self.schema)

    def finish(self, run: Run) -> None:
        with lock_directory(self.path):
            run.mark_done(FINAL_STAGE)
            shutil.rmtree(run.path / CHECKPOINT_DIRECTORY, ignore_errors=True)
            install_replacement(self.path)


def _list_changed_options(stored: Mapping[str, Any], current: Mapping[str, Any], prefix: str = "--") -> list[str]:
    """Return the options whose values differ. One that the stored run's release lacked counts as unchanged."""
    changed = []
    for key in filter(current.__contains__, stored):
        if isinstance(stored[key], Mapping) and isinstance(current[key], Mapping):
            changed += _list_changed_options(stored[key], current[key], f"{prefix}{key}.")
        elif stored[key] != yaml.safe_load(yaml.safe_dump(current[key])):
            changed.append(prefix + key)
    return changed


def _remove_empty_directories(directories: list[Path]) -> None:
    with suppress(OSError):
        for directory in directories:
            directory.rmdir()
