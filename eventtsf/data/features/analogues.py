"""Event analogues: what the past events with the most similar texts did to the same series."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eventtsf.data.features.context import EPSILON, WindowContext
from eventtsf.data.features.event_history import EventHistory, get_baseline_stride
from eventtsf.data.frequency import DAY
from eventtsf.data.series import SeriesCollection
from eventtsf.data.window_events import WindowEvents
from eventtsf.data.window_spec import SEASON_COUNT, WindowSpec

ANALOGUE_COUNT = 12
MAX_CANDIDATES = 1024  # the latest events of a series
MIN_SIMILARITY = 0.4  # unrelated sentences reach a cosine of about 0.3
SIMILARITY_SHARPNESS = 10
SAME_PHASE_FACTOR = 2  # for the same step of the season, such as the same weekday and hour
OTHER_TIME_FACTOR = 0.3  # for another time of day
TIME_CONSTANT_YEARS = 2
PRIOR_WEIGHT = 0.1  # of no effect, beside the analogues' weights
RELATIVE_EFFECT_RANGE = (-1, 3)
MARGIN_STEPS = 2


class Analogues(NamedTuple):
    """The analogues of `events`, best first. The arrays are (events, analogues); a weight of 0 marks no analogue."""

    events: WindowEvents
    event_rows: np.ndarray  # (events,): indices into the context's events
    entries: np.ndarray  # indices into the EventHistory
    similarities: np.ndarray
    weights: np.ndarray


class AnalogueSteps(NamedTuple):
    """One row for each event and lead. The last three arrays are (rows, analogues), and NaN where unobserved."""

    event_rows: np.ndarray  # indices into `Analogues.events`
    leads: np.ndarray
    elapsed_steps: np.ndarray  # since the event's start
    values: np.ndarray
    baselines: np.ndarray
    levels: np.ndarray


class AnalogueEffects(NamedTuple):
    """(batch, future_length) each. Effects are summed over events, and shrunk towards 0 where analogues are few."""

    additive: np.ndarray  # in scales
    relative: np.ndarray  # as a fraction of the baseline
    adjacent: np.ndarray  # in scales, on the steps just before and after events
    unfamiliar_additive: np.ndarray  # these two are of unfamiliar events, which the other effects leave out
    unfamiliar_relative: np.ndarray
    spread: np.ndarray  # the mean absolute deviation of the analogues from `additive`
    confidence: np.ndarray  # from 0 to 1, in the effect on nonzero values
    zero_share: np.ndarray
    zero_weight: np.ndarray  # the analogues' weight, where all of them were 0


def get_margin(spec: WindowSpec) -> int:
    """Return how many steps before and after an event its effect is measured."""
    return max(MARGIN_STEPS, spec.segment_length // 2 if spec.frequency.min_step_duration < DAY else 0)


@dataclass(frozen=True)
class AnalogueRetriever:
    """Reads only events that were known at a window's origin, and values from before it."""

    series: SeriesCollection
    history: EventHistory

    def find_analogues(self, context: WindowContext) -> Analogues:
        """Retrieve for each event whose effect may reach a window's future."""
        spec = context.spec
        history = self.history
        margin = get_margin(spec)
        events = context.events
        rows = np.flatnonzero((events.stop_leads > -margin) & (events.start_leads < context.future_length + margin))
        events = events.select(rows)
        origins = context.origins.select(events.window_indices)
        offsets = self.series.offsets[origins.series_indices]
        first_steps = (origins.steps - context.context_lengths[events.window_indices]).clip(0)
        first_entries = history.start_positions.searchsorted(offsets + first_steps)
        stop_entries = history.start_positions.searchsorted(offsets + origins.steps)
        candidate_count = min(MAX_CANDIDATES, (stop_entries - first_entries).max(initial=0))
        entries = stop_entries[:, None] - 1 - np.arange(candidate_count)
        is_valid = entries >= first_entries[:, None]
        entries = entries * is_valid
        origin_starts = self.series.get_step_starts(origins.series_indices, origins.steps)
        is_valid &= history.known_at[entries] <= origin_starts[:, None]

        candidate_texts = context.texts.text_indices[history.event_indices[entries]]
        similarities = _compute_similarities(context.texts.vectors, events.text_indices, candidate_texts, is_valid)
        ages = (offsets + origins.steps)[:, None] - history.start_positions[entries]
        time_constant = np.float32(TIME_CONSTANT_YEARS * spec.frequency.steps_per_year)
        exponents = SIMILARITY_SHARPNESS * (similarities - 1) - ages.astype(np.float32) / time_constant
        weights = np.exp(exponents) * (is_valid & (similarities >= MIN_SIMILARITY))
        weights *= _compute_phase_factors(spec)[(ages + events.start_leads[:, None]) % spec.season_length]
        best = np.argsort(-weights, 1, kind="stable")[:, :ANALOGUE_COUNT]
        selected = (np.take_along_axis(array, best, 1) for array in (entries, similarities, weights))
        return Analogues(events, rows, *selected)

    @staticmethod
    def compute_baseline_drift(context: WindowContext) -> np.ndarray:
        """Return by how much the baselines trail each window's trend, since they average earlier values."""
        return context.scaling.slope * get_baseline_stride(context.spec) * (SEASON_COUNT + 1) / 2

    def gather_steps(self, context: WindowContext, analogues: Analogues) -> AnalogueSteps:
        """Align the analogues with each event's future steps. A shorter analogue repeats to fill the event."""
        history = self.history
        events = analogues.events
        margin = get_margin(context.spec)
        first_leads = (events.start_leads - margin).clip(0)
        counts = (events.stop_leads + margin).clip(max=context.future_length) - first_leads
        rows = np.arange(len(counts)).repeat(counts)
        leads = np.arange(len(rows)) + (first_leads + counts - counts.cumsum())[rows]
        elapsed = (leads - events.start_leads[rows])[:, None]
        overrun = (leads - events.stop_leads[rows])[:, None]

        origins = context.origins.select(events.window_indices)
        offsets = self.series.offsets[origins.series_indices, None]
        origin_positions = offsets + origins.steps[:, None]
        starts = history.start_positions[analogues.entries][rows]
        stops = np.minimum(history.stop_positions[analogues.entries], origin_positions)[rows]
        positions = starts + np.where(elapsed < 0, elapsed, elapsed % (stops - starts).clip(1))
        positions = np.where(overrun < 0, positions, stops + overrun)
        is_valid = (positions >= offsets[rows]) & (positions < origin_positions[rows]) & (analogues.weights > 0)[rows]
        positions *= is_valid
        drift = self.compute_baseline_drift(context)[events.window_indices[rows], None]
        baselines = history.baselines[positions] + drift
        values = np.where(is_valid & ~np.isnan(baselines), self.series.values[positions], np.nan)
        return AnalogueSteps(rows, leads, elapsed[:, 0], values, baselines, history.levels[positions])

    def compute_effects(self, context: WindowContext, analogues: Analogues, is_kept: np.ndarray) -> AnalogueEffects:
        """Pool the analogues of the events in the mask `is_kept`."""
        steps = self.gather_steps(context, analogues)
        events = analogues.events.select(steps.event_rows)
        windows = events.window_indices
        all_weights = (analogues.weights * is_kept[:, None])[steps.event_rows] * ~np.isnan(steps.values)
        is_zero = (steps.values == 0) & context.has_zero_mass[windows, None]
        weights = all_weights * (~is_zero & (steps.levels > 0))
        total = weights.sum(1)
        confidence = total / (total + PRIOR_WEIGHT)
        # Dividing by the level makes analogues from times of another level comparable.
        divisor = np.where(weights > 0, steps.levels, np.inf)
        weights /= total[:, None] + EPSILON
        changes = np.nan_to_num((steps.values - steps.baselines) / divisor)
        change = (weights * changes).sum(1)
        baseline = (weights * np.nan_to_num(steps.baselines / divisor)).sum(1)
        relative = (change / baseline.clip(EPSILON)).clip(*RELATIVE_EFFECT_RANGE)
        origins = context.origins
        levels = self.history.levels[self.series.offsets[origins.series_indices] + origins.steps - 1]
        in_scales = confidence * (levels / context.scaling.divisor[:, 0])[windows]
        is_covered = (steps.elapsed_steps >= 0) & (steps.leads < events.stop_leads)
        # A sub-daily event often has only a start time, and acts for hours.
        is_inside = is_covered | (context.spec.frequency.min_step_duration < DAY)
        zero_weight = (all_weights * is_zero).sum(1) * is_covered

        def pool(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
            pooled = np.zeros(context.batch_size * context.future_length, np.float32)
            operation.at(pooled, windows * context.future_length + steps.leads, values.astype(np.float32))
            return pooled.reshape(context.batch_size, -1)

        familiar_inside = events.weights * is_inside
        unfamiliar_inside = (1 - events.weights) * is_inside
        return AnalogueEffects(
            additive=pool(np.add, change * in_scales * familiar_inside),
            relative=pool(np.add, relative * confidence * familiar_inside),
            adjacent=pool(np.add, change * in_scales * events.weights * ~is_inside),
            unfamiliar_additive=pool(np.add, change * in_scales * unfamiliar_inside),
            unfamiliar_relative=pool(np.add, relative * confidence * unfamiliar_inside),
            spread=pool(np.add, (weights * np.abs(changes - change[:, None])).sum(1) * in_scales * familiar_inside),
            confidence=pool(np.maximum, confidence * familiar_inside),
            zero_share=pool(np.maximum, zero_weight / (all_weights.sum(1) + PRIOR_WEIGHT)),
            zero_weight=pool(np.maximum, zero_weight * (total < PRIOR_WEIGHT * zero_weight)),
        )


def _compute_similarities(
    vectors: np.ndarray, query_texts: np.ndarray, candidate_texts: np.ndarray, is_valid: np.ndarray
) -> np.ndarray:
    """Return the cosines of (events,) texts to (events, candidates) texts. Each pair of texts is multiplied once."""
    queries, query_rows = np.unique(query_texts, return_inverse=True)
    is_used = np.bincount(candidate_texts[is_valid], minlength=len(vectors)) > 0
    is_used[queries] = True
    cosines = vectors[queries] @ vectors[is_used].T
    return cosines[query_rows[:, None], (is_used.cumsum() - 1)[candidate_texts]]


def _compute_phase_factors(spec: WindowSpec) -> np.ndarray:
    """Return an analogue's weight factor by its distance in steps, modulo the season."""
    factors = np.ones(spec.season_length, np.float32)
    if spec.frequency.min_step_duration < DAY:
        factors[np.arange(spec.season_length) % spec.segment_length > 0] = OTHER_TIME_FACTOR
    factors[0] = SAME_PHASE_FACTOR
    return factors
