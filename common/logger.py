"""The project's logger. It writes to standard error, so that standard output holds only results."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


logger = logging.getLogger("reditt-eventtsf")
logger.setLevel(logging.INFO)
logger.addHandler(_StandardErrorHandler())
logger.propagate = False


@contextmanager
def log_each_message_once() -> Iterator[None]:
    """Drop repeated messages, for a call that reads the same tables several times."""
    messages: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(messages)
        messages.add(record.getMessage())
        return len(messages) > count

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
