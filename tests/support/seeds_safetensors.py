"""Seeds for fuzz_safetensors: the configurations and headers of one-layer models, parted by 0xFF."""

import json
import tempfile
from pathlib import Path

from support import tiny
from support.tiny_variants import shrunken

MODELS = ("llama-tied", "llama3", "mistral-window", "qwen2", "qwen3", "gemma3", "gpt2", "gpt2-prefixed")
GENERATION = b'{"do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "eos_token_id": [0, 1]}'


def write_seeds(folder):
    for i, name in enumerate(MODELS):
        with tempfile.TemporaryDirectory() as scratch, shrunken(name) as small:
            whole = (
                tiny.write_folder(small, Path(scratch), list(tiny.DTYPES)[i % 3]) / "model.safetensors"
            ).read_bytes()
            header = whole[8 : 8 + int.from_bytes(whole[:8], "little")]
            index = json.dumps({"weight_map": {"norm": "part.safetensors"}}).encode() if i % 2 else b""
            for spelling in tiny.SPELLINGS:
                config = json.dumps(tiny.config(small, spelling) | {"bos_token_id": 0, "eos_token_id": 1})
                (folder / f"{name}-{spelling}").write_bytes(
                    b"\xff".join([config.encode(), GENERATION, index, header])
                )
    header = b'{"a": {"dtype": "F16", "shape": [1, 2], "data_offsets": [0, 4]}}'
    (folder / "whole").write_bytes(b"\xff\xff\xff" + len(header).to_bytes(8, "little") + header + bytes(4))
