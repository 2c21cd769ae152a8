"""Small data, short fits and real commands for the tests."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd

import eventtsf
import reditt
from common.config import merge_settings

QUIET_SETTINGS = {"trainer": {"progress": False, "accelerator": "cpu"}, "wandb": {"mode": "disabled"}}
SHORT_FIT_SETTINGS = merge_settings(
    QUIET_SETTINGS, {"trainer": {"max_epochs": 2, "epoch_steps": 10}, "model": {"width": 16, "samples": 16}}
)
SHORT_FIT_ARGUMENTS = [
    text
    for section, values in SHORT_FIT_SETTINGS.items()
    for key, value in values.items()
    for text in (f"--{section}.{key}", str(value).lower())
]


def fit_reditt(events, out, **settings):
    return reditt.fit(events, out, **merge_settings(SHORT_FIT_SETTINGS, settings))


def fit_eventtsf(series, events, out, **settings):
    return eventtsf.fit(series, events, out=out, **merge_settings(SHORT_FIT_SETTINGS, settings))


def make_event_log(sequences=30, length=25, types="abc", seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({
        "sequence_id": np.repeat([f"u{seed}-{index}" for index in range(sequences)], length),
        "time": rng.exponential(size=(sequences, length)).cumsum(1).ravel(),
        "type": rng.choice(list(types), sequences * length),
    })  # fmt: skip


def make_series_table(periods=24 * 60, freq="h", start="2024-01-01", period=24, seed=0, **arguments):
    timestamps = pd.date_range(start, periods=periods, freq=freq, **arguments)
    noise = np.random.default_rng(seed).normal(0, 1, periods)
    return pd.DataFrame(
        {"timestamp": timestamps, "value": 50 + 20 * np.sin(2 * np.pi * np.arange(periods) / period) + noise}
    )


def make_vector_events(days=range(2, 66, 3), start="2024-01-01"):
    """Events with vectors of their own, so that no encoder is needed."""
    starts = pd.Timestamp(start) + pd.to_timedelta(list(days), unit="D")
    vectors = np.random.default_rng(0).normal(size=(len(starts), 4)).round(3).tolist()
    texts = [f"event {index}" for index in range(len(starts))]
    return pd.DataFrame({"start": starts, "end": starts + pd.Timedelta(hours=6), "text": texts, "embedding": vectors})


def start_process(*arguments, env=None, cwd=None):
    """`python -m ARGUMENTS`, in a process group of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "OMP_NUM_THREADS": "1", **(env or {})},
        cwd=cwd,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores Ctrl-C
    )


def wait_for_process(process, succeeds=True):
    try:
        output = process.communicate(timeout=300)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, 9)
        raise
    assert (process.returncode == 0) == succeeds, output
    assert "Traceback" not in output, output
    return output


def run_command(*arguments, succeeds=True, **options):
    return wait_for_process(start_process(*arguments, **options), succeeds)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serve_http(respond):
    """A server on loopback. `respond(method, path, body)` gives the status, the headers and the content."""

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, content = respond(self.command, self.path, body)
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

        do_GET = do_HEAD = do_POST = handle_request

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
