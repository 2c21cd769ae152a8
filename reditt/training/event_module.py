"""The base class of both stages' LightningModules."""

from collections.abc import Mapping
from typing import Any

from common.errors import InputError
from common.training.base_module import BaseModule
from reditt.data.preprocessor import Preprocessor
from reditt.data.splits import DataSplit
from reditt.training.datamodule import EventDataModule
from reditt.training.datasets import SplitDataset


class EventModule(BaseModule):
    """Holds the preprocessor, and supplies the data module with the datasets of its stage.

    `preprocessor` is the result of `Preprocessor.to_dict`. It holds the user's labels and gaps, so it is saved in
    checkpoints but excluded from the hyperparameters that loggers receive.
    """

    def __init__(self, preprocessor: dict[str, Any], optimizer: Mapping[str, Any] | None) -> None:
        super().__init__(optimizer)
        self.preprocessor = Preprocessor.from_dict(preprocessor)

    def build_dataset(self, split: DataSplit) -> SplitDataset:
        raise NotImplementedError

    def bind_datamodule(self, datamodule: EventDataModule) -> None:
        """Make the loaders of `datamodule` yield this module's batches. A Trainer does this in `setup`."""
        datamodule.set_dataset_factory(self.build_dataset)

    def setup(self, stage: str) -> None:
        datamodule = getattr(self.trainer, "datamodule", None)
        if isinstance(datamodule, EventDataModule):
            if datamodule.splits.train.has_datetimes != self.preprocessor.has_datetimes:
                raise InputError("The module and the data module must both have numeric times, or both date-times.")
            self.bind_datamodule(datamodule)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY]["preprocessor"] = self.preprocessor.to_dict()
