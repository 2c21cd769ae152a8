"""The base of both data modules, and the datasets and samplers behind its loaders."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from lightning import LightningDataModule
from torch import distributed
from torch.utils.data import DataLoader, Dataset, DistributedSampler

MAX_CASE_BATCH_SIZE = 256
MIN_CASE_BATCH_COUNT = 12  # divisible by the usual numbers of ranks


class BatchKey(NamedTuple):
    epoch: int
    step: int
    rank: int


class RandomBatchDataset(Dataset):
    """Training batches that depend only on the seed and their key, so that a resumed fit sees the same ones."""

    def __init__(self, sample_batch: Callable[[np.random.Generator], Any], seed: int, step_count: int) -> None:
        self.sample_batch = sample_batch
        self.seed = seed
        self.step_count = step_count

    def __len__(self) -> int:
        return self.step_count

    def __getitem__(self, key: BatchKey | int) -> Any:
        if not isinstance(key, BatchKey):
            key = BatchKey(epoch=0, step=range(self.step_count)[key], rank=0)
        return self.sample_batch(np.random.default_rng([self.seed, *key]))


class CaseBatch:
    """Some cases of a held-out split. It is no tuple, so Lightning does not copy the split to the device."""

    def __init__(self, cases: Any, indices: np.ndarray) -> None:
        self.cases = cases
        self.indices = indices


def split_cases(case_count: int) -> list[np.ndarray]:
    """Return batches of case indices. They do not depend on the number of ranks, so neither does any rounding."""
    batch_count = max(min(case_count, MIN_CASE_BATCH_COUNT), math.ceil(case_count / MAX_CASE_BATCH_SIZE), 1)
    return np.array_split(np.arange(case_count), batch_count)


def count_cases_per_rank(case_count: int, world_size: int) -> list[int]:
    batches = split_cases(case_count)
    return [sum(map(len, batches[rank::world_size])) for rank in range(world_size)]


class CaseBatchDataset(Dataset):
    """The batches of a held-out split. The index None gives a batch without cases."""

    def __init__(self, cases: Sized) -> None:
        self.cases = cases
        self.batches = split_cases(len(cases))

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int | None) -> CaseBatch:
        return CaseBatch(self.cases, np.empty(0, np.int64) if index is None else self.batches[index])


def _get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def _get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


class ReplicatedSampler(DistributedSampler):
    """Every batch on every rank. Lightning replaces a sampler of any other class with one that pads with repeats."""

    def __init__(self, batch_count: int) -> None:
        super().__init__(range(batch_count), num_replicas=1, rank=0, shuffle=False)  # type: ignore[arg-type]


class BatchKeySampler(ReplicatedSampler):
    """Other training batches in each epoch and on each rank."""

    def __iter__(self) -> Iterator[BatchKey]:
        for step in range(self.num_samples):
            yield BatchKey(self.epoch, step, _get_rank())


class UnpaddedSampler(ReplicatedSampler):
    """Each batch on one rank. A shorter shard ends with None, so that all ranks run the same number of steps."""

    def __len__(self) -> int:
        return math.ceil(self.num_samples / _get_world_size())

    def __iter__(self) -> Iterator[int | None]:
        for step in range(len(self)):
            index = step * _get_world_size() + _get_rank()
            yield index if index < self.num_samples else None


def _keep_batch(batch: Any) -> Any:
    return batch


def _build_loader(batches: Any, sampler_class: type[ReplicatedSampler]) -> DataLoader:
    # No worker processes: FAISS can hang after a fork, and a batch is a few array lookups.
    return DataLoader(batches, batch_size=None, sampler=sampler_class(len(batches)), collate_fn=_keep_batch)


class BaseDataModule(LightningDataModule):
    """A subclass reads its data in `setup`, which Lightning calls once per stage, and implements four methods.

    Attributes:
        evaluation_split: The split of `trainer.test` and `trainer.predict`: "test" or "dev".
    """

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.seed = seed
        self.evaluation_split = "test"

    def get_epoch_steps(self) -> int:
        """Return the number of training batches in an epoch, on each rank."""
        raise NotImplementedError

    def sample_train_batch(self, rng: np.random.Generator) -> Any:
        """Return a training batch, drawing only from `rng`."""
        raise NotImplementedError

    def build_dev_batches(self) -> Sequence[Any]:
        """Return a bounded, fixed sample of the dev split. Every rank computes the loss on all of it."""
        raise NotImplementedError

    def get_cases(self, split_name: str) -> Sized:
        """Return the split's cases, which the module receives as `CaseBatch.cases`."""
        raise NotImplementedError

    def train_dataloader(self) -> DataLoader:
        self.setup("fit")
        dataset = RandomBatchDataset(self.sample_train_batch, self.seed, self.get_epoch_steps())
        return _build_loader(dataset, BatchKeySampler)

    def val_dataloader(self) -> DataLoader:
        self.setup("validate")
        return _build_loader(self.build_dev_batches(), ReplicatedSampler)

    def test_dataloader(self) -> DataLoader:
        self.setup("test")
        return _build_loader(CaseBatchDataset(self.get_cases(self.evaluation_split)), UnpaddedSampler)

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()
