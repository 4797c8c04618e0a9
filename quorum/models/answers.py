"""How a local language model would continue a text, through the optional transformers library."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from torch import Tensor

from quorum.errors import QuorumError
from quorum.models.catalogue import ANSWERS
from quorum.models.hub import fast_dtype, locate
from quorum.models.pretrained import check_configuration

FILES = ["*.json", "model*.safetensors", "*.model", "*.txt"]
LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


class Answerer:
    """A causal or sequence-to-sequence model from the hub or a folder. None of the model's own code is run."""

    def __init__(self, model: str) -> None:
        try:
            import transformers
        except ImportError as error:
            raise QuorumError('A language model needs transformers: pip install "quorum[models]".') from error
        folder = _folder(model)
        try:
            check_configuration(folder)
            config = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
            self._seq2seq = config.is_encoder_decoder
            kind: Any = transformers.AutoModelForSeq2SeqLM if self._seq2seq else transformers.AutoModelForCausalLM
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
            self._model, loading = kind.from_pretrained(
                folder,
                use_safetensors=True,
                attn_implementation="eager",  # a configuration could name a kernel to download
                dtype=fast_dtype(torch.device("cpu")),
                output_loading_info=True,
                **LOCAL,
            )
        except Exception as error:  # transformers passes on the errors of every file format
            raise QuorumError(f"Cannot load {model} as a language model without its code: {_line(error)}") from error
        if loading["missing_keys"]:  # they would be drawn at random
            raise QuorumError(f"{model} is not a whole language model: it lacks {min(loading['missing_keys'])}.")
        self._name = model

    @torch.no_grad()
    def probability(self, texts: Sequence[str], word: str, rival: str) -> list[float]:
        """Return, for each text, the probability that it goes on with `word`, given that it is that or `rival`."""
        ours, theirs = self._first_tokens(word), self._first_tokens(rival)
        ours, theirs = ours - theirs, theirs - ours
        if not (ours and theirs):
            raise QuorumError(f"The tokenizer of {self._name} cannot tell {word} from {rival}; are its files missing?")
        # One text at a time, so that rounding, and with it a cached value, does not depend on what else was asked.
        logits = torch.stack([self._next_token(text) for text in texts])
        odds = logits[:, sorted(ours)].logsumexp(1) - logits[:, sorted(theirs)].logsumexp(1)
        if odds.isnan().any():
            raise QuorumError(f"The weights of {self._name} are damaged: its answers are not numbers.")
        return odds.sigmoid().tolist()

    def _first_tokens(self, word: str) -> set[int]:
        spellings = [space + form for space in ("", " ") for form in (word, word.title())]
        return {ids[0] for ids in self._tokenizer(spellings, add_special_tokens=False).input_ids if ids}

    def _next_token(self, text: str) -> Tensor:
        inputs = {"input_ids": torch.tensor([self._tokenizer(text).input_ids])}
        if self._seq2seq:
            inputs["decoder_input_ids"] = torch.tensor([[self._model.generation_config.decoder_start_token_id]])
        return self._model(**inputs).logits[0, -1].float()


def _folder(model: str) -> Path:
    """Return the folder with a model's files.

    Given a hub name itself, transformers would ask the hub to convert a model that has no safetensors.
    """
    if model == ANSWERS.source and (here := locate(ANSWERS)):
        return here
    try:
        folder = Path(
            model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES, ignore_patterns="*/*")
        )
    except Exception as error:  # the hub's HTTP client, and so its errors, change between versions
        raise QuorumError(
            f"{model} is neither a folder nor a model that could be downloaded: {_line(error)}"
        ) from error
    if not any(folder.glob("*.safetensors")):
        raise QuorumError(f"{model} has no safetensors weights, and other formats are not loaded.")
    return folder


def _line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
