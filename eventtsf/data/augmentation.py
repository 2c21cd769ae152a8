"""Random perturbations of training windows."""

from dataclasses import dataclass

import numpy as np

from eventtsf.data.batch import Scaling
from eventtsf.data.window_events import WindowEvents
from eventtsf.options import ModelOptions

MIN_CONTEXT_EXPONENT = 0.1  # a truncated context keeps at least length ** this steps
UNLIMITED_LENGTH = 2**40


class Augmentation:
    """The identity, for validation and prediction."""

    def sample_context_lengths(self, batch_size: int, length: int) -> np.ndarray:
        """Return how many steps before its origin each window may read. A truncated one keeps at most `length`."""
        return np.full(batch_size, UNLIMITED_LENGTH)

    def perturb_durations(self, events: WindowEvents, segment_length: int) -> WindowEvents:
        """Return the events with other spans. The caller masks the targets whose coverage has changed."""
        return events

    def sample_kept_mask(self, count: int) -> np.ndarray:
        """Return which of `count` optional inputs the network gets."""
        return np.ones(count, bool)

    def perturb_texts(self, components: np.ndarray) -> np.ndarray:
        return components

    def perturb_scaling(self, scaling: Scaling) -> Scaling:
        return scaling


NO_AUGMENTATION = Augmentation()


@dataclass(frozen=True)
class RandomAugmentation(Augmentation):
    """Keeps the network from memorizing texts and windows. It draws from `rng` alone."""

    rng: np.random.Generator
    options: ModelOptions

    def sample_context_lengths(self, batch_size: int, length: int) -> np.ndarray:
        is_truncated = self.rng.random(batch_size) < self.options.context_dropout
        short_lengths = np.ceil(length ** self.rng.uniform(MIN_CONTEXT_EXPONENT, 1, batch_size)).astype(int)
        return np.where(is_truncated, short_lengths, UNLIMITED_LENGTH)

    def perturb_durations(self, events: WindowEvents, segment_length: int) -> WindowEvents:
        """Cut some future events to a part of their span, and extend others by up to a segment on each side."""
        count = len(events.weights)
        is_changed = (self.rng.random(count) < self.options.duration_noise) & (events.start_leads >= 0)
        first, last = np.sort(self.rng.integers(events.start_leads, events.stop_leads, (2, count)), 0)
        before, after = self.rng.integers(0, segment_length + 1, (2, count))
        is_cut = self.rng.random(count) < 0.5
        start_leads = np.where(is_cut, first, (events.start_leads - before).clip(0))
        stop_leads = np.where(is_cut, last + 1, events.stop_leads + after)
        return events._replace(
            start_leads=np.where(is_changed, start_leads, events.start_leads),
            stop_leads=np.where(is_changed, stop_leads, events.stop_leads),
        )

    def sample_kept_mask(self, count: int) -> np.ndarray:
        return self.rng.random(count) >= self.options.input_dropout

    def perturb_texts(self, components: np.ndarray) -> np.ndarray:
        noise = self.options.text_noise * self.rng.standard_normal(components.shape, np.float32)
        is_kept = self.rng.random((len(components), 1)) >= self.options.text_dropout
        # Zero stands for a missing text or an unused component, and stays zero.
        return (components + noise * (components != 0)) * is_kept

    def perturb_scaling(self, scaling: Scaling) -> Scaling:
        shift, log_factor = self.rng.normal(0, self.options.scaling_noise, (2, len(scaling.scale)))
        return scaling._replace(center=scaling.center + scaling.scale * shift, scale=scaling.scale * np.exp(log_factor))
