"""Tiny random-weight models of every architecture, as Hugging Face folders and as GGUF files.

    folder = tiny.write_folder("qwen3", tmp_path / "model", "BF16", shards=2)
    file = tiny.write_gguf("wide", tmp_path / "model.gguf", "Q4_K", random=True)

support.references holds what transformers makes of them.
"""

from support.tiny_folder import DTYPES, SPELLINGS, config, edit_json, edited_weights, write_folder
from support.tiny_gguf import write_gguf
from support.tiny_random import BLOCKS, random_blocks
from support.tiny_variants import BOS_ID, EOS_ID, TOKENS, VARIANTS, fingerprint, sequence, weights

GGUF_VARIANTS = [name for name, variant in VARIANTS.items() if not variant.not_in_gguf]
MIXTURES = [name for name, variant in VARIANTS.items() if variant.experts]
HYBRIDS = [name for name, variant in VARIANTS.items() if variant.interval]
KINDS = [*DTYPES, *BLOCKS]  # every weight type

__all__ = [
    "BLOCKS",
    "BOS_ID",
    "DTYPES",
    "EOS_ID",
    "GGUF_VARIANTS",
    "HYBRIDS",
    "KINDS",
    "MIXTURES",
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
