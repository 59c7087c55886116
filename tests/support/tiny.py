"""Tiny random-weight models of every architecture, as Hugging Face folders and as GGUF files.

    folder = tiny.write_folder("qwen3", tmp_path / "model", "BF16", shards=2)
    file = tiny.write_gguf("wide", tmp_path / "model.gguf", "Q4_K", random=True)

Those of PUBLISHED come only as folders, in their publishers' own tensor names and types.
support.references holds what transformers makes of them all.
"""

import json
from pathlib import Path
from typing import Any

from support import tiny_deepseek, tiny_folder, tiny_gemma4, tiny_gpt_oss, tiny_variants
from support.references import CLEAR_IDS
from support.tiny_folder import DTYPES, SPELLINGS, config, edit_json, edited_weights
from support.tiny_gguf import write_gguf
from support.tiny_random import BLOCKS, random_blocks
from support.tiny_variants import BOS_ID, EOS_ID, TOKENS, VARIANTS, weights

GGUF_VARIANTS = [name for name, variant in VARIANTS.items() if not variant.not_in_gguf]
MIXTURES = [name for name, variant in VARIANTS.items() if variant.experts]
HYBRIDS = [name for name, variant in VARIANTS.items() if variant.interval]
KINDS = [*DTYPES, *BLOCKS]  # every weight type
PUBLISHED_MODELS = tiny_gemma4.MODELS | tiny_gpt_oss.MODELS | tiny_deepseek.MODELS
PUBLISHED = list(PUBLISHED_MODELS)

__all__ = [
    "BLOCKS",
    "BOS_ID",
    "DTYPES",
    "EOS_ID",
    "GGUF_VARIANTS",
    "HYBRIDS",
    "KINDS",
    "MIXTURES",
    "PUBLISHED",
    "PUBLISHED_MODELS",
    "SPELLINGS",
    "TOKENS",
    "VARIANTS",
    "config",
    "edit_json",
    "edited_weights",
    "fingerprint",
    "random_blocks",
    "sequence",
    "weights",
    "write_folder",
    "write_gguf",
]


def write_folder(name: str, folder: Path, *args: Any, **options: Any) -> Path:
    """Takes the options of tiny_folder.write_folder, or for PUBLISHED those of tiny_stored.Model.write."""
    if name in PUBLISHED_MODELS:
        return PUBLISHED_MODELS[name].write(folder, *args, **options)
    return tiny_folder.write_folder(name, folder, *args, **options)


def fingerprint(name: str) -> str:
    if name in PUBLISHED_MODELS:
        return PUBLISHED_MODELS[name].fingerprint()
    return tiny_variants.fingerprint(name)


def sequence(name: str, length: int | None = None) -> list[int]:
    """Ids within the tokenizer: by default, those of the model's reference.

    Where scripts/choose_ids.py has chosen ids that meet no near tie, they come first, and seeded ones follow.
    """
    if length is None:
        length = PUBLISHED_MODELS[name].length if name in PUBLISHED_MODELS else 200
    clear: list[int] = json.loads(CLEAR_IDS.read_text()).get(name, [])
    return clear[:length] + tiny_variants.sequence(name, length)[len(clear) :]
