"""Seeds for fuzz_gguf: the headers of one-layer models. The fuzzer supplies zeros for their weights."""

import tempfile
from pathlib import Path

import gguf

from support import conformance, tiny
from support.tiny_variants import shrunken

MODELS = {
    "llama-tied": "F16",
    "llama3": "Q4_0",
    "qwen2": "Q8_0",
    "qwen3": "Q5_1",
    "gemma3": "BF16",
    "gpt2": "F32",
}


def write_seeds(folder):
    for name, kind in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch, shrunken(name) as small:
            for shards in (1, 2) if name == "qwen2" else (1,):
                path = tiny.write_gguf(small, Path(scratch) / "model.gguf", kind, shards=shards)
                header = path.read_bytes()[: gguf.GGUFReader(path).data_offset]
                for quant in range(3):  # an input's size chooses --quant
                    (folder / f"{name}-{shards}-{quant}").write_bytes(header + bytes(quant))
    for name in ("gemma4", "gemma4moe", "glm"):
        path = conformance.named(name).model
        (folder / name).write_bytes(path.read_bytes()[: gguf.GGUFReader(path).data_offset])
