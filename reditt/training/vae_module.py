"""The first stage: the VAE whose latents the bank holds."""

from collections.abc import Mapping
from typing import Any, Self

from torch import Tensor

from common.config import split_optimizer_settings
from common.options import validate_integer
from common.training.datamodule import CaseBatch
from reditt.bank import EncodedSequences
from reditt.data.cases import EvaluationCases
from reditt.data.splits import DataSplit
from reditt.evaluation.reconstruction import ReconstructionEvaluator
from reditt.nn.vae import VAE, Reconstruction
from reditt.options import ModelOptions, VAEOptions
from reditt.training.datamodule import EventDataModule
from reditt.training.datasets import EventBatch, SingleEventDataset
from reditt.training.event_module import EventModule


class VAEModule(EventModule):
    """`trainer.test` scores the reconstruction of gaps and types, and `trainer.predict` returns latents."""

    def __init__(
        self,
        preprocessor: dict[str, Any],
        latent: int = ModelOptions.latent,
        beta: float = ModelOptions.beta,
        batch_size: int = VAEOptions.batch_size,
        optimizer: Mapping[str, Any] | None = None,
    ) -> None:
        defaults = {"learning_rate": VAEOptions.learning_rate, "weight_decay": VAEOptions.weight_decay}
        super().__init__(preprocessor, {**defaults, **(optimizer or {})})
        self.save_hyperparameters(ignore="preprocessor")
        validate_integer("batch_size", batch_size, 1)
        self.options = ModelOptions(latent=latent, beta=beta)
        self.batch_size = batch_size
        self.vae = VAE(self.preprocessor.type_count, latent)

    @classmethod
    def from_datamodule(cls, datamodule: EventDataModule, **settings: Any) -> Self:
        """`settings` are `latent`, `beta`, `batch_size`, and fields of OptimizerOptions."""
        optimizer_settings, arguments = split_optimizer_settings(settings)
        module = cls(datamodule.preprocessor.to_dict(), optimizer=optimizer_settings, **arguments)
        module.bind_datamodule(datamodule)
        return module

    def forward(self, batch: EventBatch) -> Reconstruction:
        return self.vae.decode(self.vae.encode(batch.z_values, batch.types))

    def build_dataset(self, split: DataSplit) -> SingleEventDataset:
        return SingleEventDataset(split, self.preprocessor, self.batch_size)

    def compute_loss(self, batch: EventBatch) -> Tensor:
        return self.vae.compute_loss(batch.z_values, batch.types, self.options.beta)

    def build_evaluator(self, cases: EvaluationCases) -> ReconstructionEvaluator:
        return ReconstructionEvaluator(self.vae, self.preprocessor, cases)

    def predict_step(self, batch: CaseBatch, batch_idx: int = 0) -> Tensor:
        """Return the latents of the target events of the batch's cases: (events, latent)."""
        targets = batch.cases.get_all_origins(batch.indices).origins + 1
        return EncodedSequences(batch.cases.sequences, self.preprocessor, self.vae).latents[targets]
