"""EasyTPP's benchmark data sets, from the Hugging Face Hub."""

from common.errors import InputError
from reditt.data.splits import SplitSources
from reditt.options import DataOptions


def download_easytpp(name: str, revision: str, options: DataOptions) -> SplitSources:
    from huggingface_hub import hf_hub_download

    repository = f"easytpp/{name}"
    try:
        return {
            split: hf_hub_download(repository, f"{split}.json", repo_type="dataset", revision=revision)
            for split in ("train", "dev", "test")
        }
    except Exception as error:  # the client raises its own exceptions, its HTTP library's, and OSError
        raise InputError(
            f"Could not download {name} ({type(error).__name__}). Get train.json, dev.json and test.json from "
            f"https://huggingface.co/datasets/{repository}, put them in a directory, and pass it as DATA with "
            "--data.otd_cost 1."
        ) from error
