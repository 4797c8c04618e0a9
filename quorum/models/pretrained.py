"""Load a network that transformers implements, from files that are already here."""

from typing import Any

import torch

from quorum.models import hub
from quorum.models.catalogue import Model


def load_pretrained(architecture: str, model: Model, device: torch.device) -> Any:
    """Return the transformers class of that name with every one of its tensors from the model's safetensors.

    Naming the class and the attention, and not letting the files choose them, is what keeps remote code out.
    """
    folder = hub.folder(model)
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it lists each tensor of a tower that is not in use
    try:
        with hub.loading(model):
            network, report = getattr(transformers, architecture).from_pretrained(
                folder,
                local_files_only=True,
                use_safetensors=True,
                attn_implementation="sdpa",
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
