"""Reads offline wandb runs."""

import json
import struct
from collections import defaultdict
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

BLOCK_SIZE = 32_768
HEADER_SIZE = 7
FINAL_CHUNK_TYPES = (1, 4)  # a whole record, and the last part of one


def read_records(path):
    """The file is a LevelDB log: blocks of chunks, each with a header of its checksum, length and type."""
    content = path.read_bytes()
    offset = HEADER_SIZE
    payload = b""
    while offset + HEADER_SIZE <= len(content):
        if (block_remainder := -offset % BLOCK_SIZE) in range(1, HEADER_SIZE):
            offset += block_remainder
            continue
        _, length, chunk_type = struct.unpack_from("<IHB", content, offset)
        offset += HEADER_SIZE + length
        payload += content[offset - length : offset]
        if chunk_type in FINAL_CHUNK_TYPES:
            yield Record.FromString(payload)
            payload = b""


def read_wandb(run_path):
    """Return the run record of each session, the step of each row, and the values of each key."""
    logged = SimpleNamespace(runs=[], steps=[], history=defaultdict(list))
    for path in sorted(run_path.glob("wandb/offline-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        for record in read_records(path):
            if record.HasField("run"):
                logged.runs.append(record.run)
            if record.HasField("history"):
                logged.steps.append(record.history.step.num)
            for item in record.history.item:
                logged.history[item.key or ".".join(item.nested_key)].append(json.loads(item.value_json))
    return logged
