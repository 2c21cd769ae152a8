"""Run directories: their files, locks and format migrations."""

from common.runs.directory import Run, RunReplacedError, RunSchema, Store
from common.runs.migrations import FORMAT_VERSION, Migration

__all__ = ["FORMAT_VERSION", "Migration", "Run", "RunReplacedError", "RunSchema", "Store"]
