"""Load a network that transformers implements, from files that are already here."""

import json
import logging
from pathlib import Path
from typing import Any

import torch

from quorum.models import hub
from quorum.models.catalogue import Model

# With these, a configuration makes transformers fetch kernels, read a pickle, or open another repository.
UNSAFE = ("quantization_config", "transformers_weights", "backbone")


def check_configuration(folder: Path) -> None:
    """Raise ValueError if a model's config.json reaches for anything but the tensors beside it."""
    configuration = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if unsafe := next(filter(configuration.get, UNSAFE), None):
        raise ValueError(f"its configuration sets {unsafe}")


def load_pretrained(architecture: str, model: Model, device: torch.device) -> Any:
    """Return the transformers class of that name with every one of its tensors from the model's safetensors.

    Naming the class and the attention, and not letting the files choose them, is what keeps remote code out.
    """
    folder = hub.folder(model)
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.ERROR)  # it lists each tensor of a tower that is not in use
    try:
        with hub.loading(model):
            check_configuration(folder)
            network, report = getattr(transformers, architecture).from_pretrained(
                folder,
                local_files_only=True,
                use_safetensors=True,
                attn_implementation="eager",
                dtype=torch.float32,
                ignore_mismatched_sizes=True,  # so that the report names them
                output_loading_info=True,
            )
            # transformers would fill these with random values.
            if wrong := [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]:
                raise ValueError(f"{len(wrong)} tensors are missing or misshapen, such as {min(wrong)}")
    finally:
        transformers.logging.set_verbosity(verbosity)
    return network.eval().requires_grad_(False).to(device)
