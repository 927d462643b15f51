"""Weights from the Hugging Face hub."""

from pathlib import Path

from gis_engine.errors import WeightsError

FILE_NAME = "model.safetensors"


def hub_file(repository: str, revision: str, option: str) -> Path:
    """A repository's weights at one commit, downloaded on first use. `option` is how a user would pass a copy."""
    from huggingface_hub import hf_hub_download

    try:
        # Given a commit, the client answers from its cache without going online.
        return Path(hf_hub_download(repository, FILE_NAME, revision=revision))
    except Exception as error:  # The hub's client also lets its HTTP library's errors through.
        raise WeightsError(
            f"cannot download the weights ({type(error).__name__}): connect once, or copy {FILE_NAME} from "
            f"https://huggingface.co/{repository} and pass its path as {option}"
        ) from error
