"""Loads transformers' float32 answers, which scripts/record_references.py keeps in tests/data/."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from support.paths import ROOT, SMOL

DATA = ROOT / "tests" / "data"
PROSE = DATA / "opticks.txt"
CLEAR_IDS = DATA / "clear-ids.json"  # by scripts/choose_ids.py
CLEAR_LEAD = 0.1  # the least lead, as support.routers measures it, that any choice has on those ids
TRAINED = DATA / "trained-qwen35"  # by scripts/train_hybrid.py
MTP_KEYS = {"num_mtp_layers": 1, "mtp_layer_types": ["full_attention"]}  # what transformers' MtpModel needs
REAL_MODELS: dict[str, str | Path] = {
    "smollm2-135m": SMOL,
    "distilgpt2": "distilbert/distilgpt2",
    TRAINED.name: TRAINED,
}
DRAFTING = (TRAINED.name, "qwen35", "qwen35-moe")  # whose drafts scripts/record_drafts.py keeps


@dataclass(frozen=True)
class Reference:
    """Entry i of each array is about the position that has read ids[: i + 1] and predicts ids[i + 1]."""

    weights: str  # a tiny model's fingerprint, or the SHA-256 of a real one's model.safetensors
    ids: list[int]
    logprobs: NDArray[np.float64]  # of the id that comes next
    argmax: NDArray[np.int64]
    margin: NDArray[np.float64]  # the best logit less the runner-up: where small, another argmax is no fault


def path(name: str, data: Path = DATA) -> Path:
    return data / f"{name}.json"


def load(name: str, padding: bool = False, data: Path = DATA) -> Reference:
    """The reference for a tiny model or a key of REAL_MODELS.

    Only the tokenizer's ids compete, unless `padding` admits the head's further rows as transformers does.
    """
    record = json.loads(path(name, data).read_text())
    prefix = "padded_" if padding and "padded_logprobs" in record else ""
    arrays = (np.array(record[prefix + key]) for key in ("logprobs", "argmax", "margin"))
    return Reference(record["weights"], record["ids"], *arrays)
