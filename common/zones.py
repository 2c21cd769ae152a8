"""Time zones as a run directory stores them, and as options name them."""

from datetime import tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from common.errors import InputError


def load_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"--data.zone {name!r} is not a time zone. Use a name such as Europe/Paris.") from None


def get_zone_name(zone: tzinfo | str | None) -> str | None:
    """A name or an offset that pandas reads back, whichever library the zone came from."""
    return pa.timestamp("us", zone).tz


def to_utc_datetime64(times: pd.DatetimeIndex) -> np.ndarray:
    """As datetime64, in UTC if there is a zone."""
    return (times if times.tz is None else times.tz_convert(None)).to_numpy()
