"""An hourly series whose events have known effects. In its last tenth they have texts that never occur earlier."""

from typing import NamedTuple

import numpy as np
import pandas as pd

HOURS_PER_DAY = 24
HOURS = np.arange(HOURS_PER_DAY)
EVENT_DURATION = pd.Timedelta(days=1, seconds=-1)  # an end at midnight would read as a date, inclusive or not
EFFECT_DAYS = 2
LEVEL = 100.0
NOISE_STD = 4.0
AUTOCORRELATION = 0.9
EVENT_PROBABILITY = 0.4  # for each day
UNSEEN_TEXT_FRACTION = 0.1


class EventType(NamedTuple):
    effect: np.ndarray  # added to the EFFECT_DAYS days from the event's midnight, by hour
    noise_std: float  # of additional independent noise on the event's day
    texts: tuple[str, ...]
    unseen_texts: tuple[str, ...]


class Simulation(NamedTuple):
    series: pd.DataFrame
    events: pd.DataFrame


def _build_effect(day: int, profile: np.ndarray | float) -> np.ndarray:
    effect = np.zeros((EFFECT_DAYS, HOURS_PER_DAY))
    effect[day] = profile
    return effect.ravel()


EVENT_TYPES = {
    "sale": EventType(
        _build_effect(0, 40),
        0,
        ("Big discount sale", "Half price on all items", "Clearance sale with low prices", "Special offers and coupons",
         "Price cuts across the store", "Two for one promotion", "Bargain day for shoppers", "Seasonal sale, 30% off"),
        ("Everything is discounted today", "Huge markdowns and cheap deals"),
    ),
    "closure": EventType(
        _build_effect(0, -45),
        0,
        ("Road closed for repairs", "Street blocked by construction", "Roadworks shut the main entrance",
         "Bridge closure and detour", "Highway maintenance blocks access", "Lane closures for paving",
         "Construction crews close the avenue", "Traffic diverted for road repair"),
        ("The access road is shut for resurfacing", "Building work closes off the street"),
    ),
    "concert": EventType(
        _build_effect(0, 60 * np.exp(-(((HOURS - 20) / 2) ** 2))),
        0,
        ("Rock concert tonight", "Live band plays in the evening", "Evening jazz performance", "Pop singer on tour",
         "Orchestra gives a night concert", "Music festival headliner", "DJ and live music show", "Choir at eight"),
        ("A famous guitarist performs on stage", "An evening of songs with musicians"),
    ),
    "storm": EventType(
        _build_effect(0, 0),
        25,
        ("Thunderstorm warning", "Heavy rain and strong wind", "Severe weather with hail", "Stormy weather all day",
         "Gale and downpours expected", "Lightning and squalls", "Blizzard conditions", "Tropical storm approaching"),
        ("Violent gusts and torrential rainfall", "A hurricane brings wild weather"),
    ),
    "advert": EventType(
        _build_effect(1, 30),
        0,
        ("Television advert airs", "New radio commercial", "Advertising campaign on TV", "Newspaper ad is published",
         "Social media ads launch", "Marketing spot in prime time", "Billboard campaign starts", "Online advertising"),
        ("Our commercial is broadcast nationwide", "A publicity campaign runs in the media"),
    ),
}  # fmt: skip


def simulate(days: int = 700, seed: int = 0) -> Simulation:
    """Simulate the series and its events, whose column `event_type` holds the key in EVENT_TYPES."""
    rng = np.random.default_rng(seed)
    length = days * HOURS_PER_DAY
    timestamps = pd.date_range("2022-01-03", periods=length, freq="h")
    daily_cycle = 25 * np.sin(2 * np.pi * (timestamps.hour.to_numpy() - 9) / HOURS_PER_DAY)
    seasonality = daily_cycle + 15 * (timestamps.day_of_week.to_numpy() >= 5)
    innovations = rng.normal(0, NOISE_STD * np.sqrt(1 - AUTOCORRELATION**2), length)
    noise = np.convolve(innovations, AUTOCORRELATION ** np.arange(100))[:length]
    values = np.pad(LEVEL + seasonality + noise, (0, (EFFECT_DAYS - 1) * HOURS_PER_DAY))
    events = []
    for day in np.flatnonzero(rng.random(days) < EVENT_PROBABILITY):
        name = str(rng.choice(list(EVENT_TYPES)))
        event_type = EVENT_TYPES[name]
        first_hour = day * HOURS_PER_DAY
        effect = event_type.effect + _build_effect(0, rng.normal(0, event_type.noise_std, HOURS_PER_DAY))
        values[first_hour : first_hour + len(effect)] += effect
        texts = event_type.unseen_texts if day >= (1 - UNSEEN_TEXT_FRACTION) * days else event_type.texts
        start = timestamps[first_hour]
        events.append((start, start + EVENT_DURATION, str(rng.choice(texts)), name))
    return Simulation(
        series=pd.DataFrame({"timestamp": timestamps, "value": values[:length]}),
        events=pd.DataFrame(events, columns=["start", "end", "text", "event_type"]),
    )
