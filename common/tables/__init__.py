"""The one reader and writer of users' tables. docs/files.md says what is accepted."""

from common.tables.columns import Labels, normalize_label
from common.tables.interchange import convert_like, is_table, preserve_table_type, to_pandas
from common.tables.reader import SUFFIXES, read_bytes
from common.tables.schema import normalize_name
from common.tables.table import Readings, Source, Table, describe_readings, read_table
from common.tables.writer import validate_output_path, write_table

__all__ = ["SUFFIXES", "Labels", "Readings", "Source", "Table", "convert_like", "describe_readings", "is_table"]
__all__ += ["normalize_label", "normalize_name", "preserve_table_type", "read_bytes", "read_table", "to_pandas"]
__all__ += ["validate_output_path", "write_table"]
