"""Records transformers' float32 logprobs in tests/data/, so that the tests need no torch.

PYTHONPATH=tests python scripts/record_references.py [NAME ...]
"""

import argparse
import hashlib
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from support import references, tiny
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

REAL_LENGTH = 768


def float32_model(folder: Path) -> Any:
    sees_images = AutoConfig.from_pretrained(folder).model_type in ("mistral3", "qwen3_5")
    loader = AutoModelForImageTextToText if sees_images else AutoModelForCausalLM
    model, loading = loader.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    # transformers fills a missing tensor with random values. Only the vision and audio sides may go without.
    missing = [
        key for key in loading["missing_keys"] if not re.search("vision|visual|multi_modal|audio", key)
    ]
    if missing:
        raise ValueError(f"{folder} lacks {missing[0]}")
    return model


def float32_logits(folder: Path, ids: list[int]) -> torch.Tensor:
    """[ids - 1][rows of the head]"""
    model = float32_model(folder)
    rope = getattr(model.config, "rope_parameters", None) or {}
    with torch.inference_mode():
        logits: torch.Tensor = model(torch.tensor([ids[:-1]])).logits[0]
        if (
            rope.get("rope_type") == "longrope"
        ):  # as in generating, where the first positions know of no later ones
            short = ids[:-1][: rope["original_max_position_embeddings"]]
            logits[: len(short)] = model(torch.tensor([short])).logits[0]
    return logits


def summarise(logits: torch.Tensor, ids: list[int]) -> dict[str, Any]:
    logprobs = logits.double().log_softmax(-1)[range(len(logits)), ids[1:]]
    best = logits.topk(2)
    return {
        "logprobs": [round(value, 5) for value in logprobs.tolist()],
        "argmax": best.indices[:, 0].tolist(),
        "margin": [round(first - second, 3) for first, second in best.values.tolist()],
    }


def record_folder(folder: Path, ids: list[int], weights: str) -> dict[str, Any]:
    logits = float32_logits(folder, ids)
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab_size()
    record = {"weights": weights, "ids": ids} | summarise(logits[:, :tokens], ids)
    if logits.shape[1] > tokens:
        record |= {f"padded_{key}": value for key, value in summarise(logits, ids).items()}
    return record


def record_model(name: str) -> dict[str, Any]:
    if name not in references.REAL_MODELS:
        options = {"decoded": True} if name in tiny.PUBLISHED else {}
        with tempfile.TemporaryDirectory() as scratch:
            folder = tiny.write_folder(name, Path(scratch), **options)
            return record_folder(folder, tiny.sequence(name), tiny.fingerprint(name))
    source = references.REAL_MODELS[name]
    patterns = ["*.json", "model.safetensors"]
    folder = source if isinstance(source, Path) else Path(snapshot_download(source, allow_patterns=patterns))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = tokenizer.encode(references.PROSE.read_text("utf-8"), add_special_tokens=False).ids[:REAL_LENGTH]
    with (folder / "model.safetensors").open("rb") as file:
        return record_folder(folder, ids, hashlib.file_digest(file, "sha256").hexdigest())


def main() -> None:
    known = [*tiny.VARIANTS, *tiny.PUBLISHED, *references.REAL_MODELS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the models to record (default: all)")
    parser.add_argument("--out", type=Path, default=references.DATA, help="an existing folder")
    args = parser.parse_args()
    if unknown := set(args.names) - set(known):
        parser.error(f"no model is called {min(unknown)}; choose from {', '.join(known)}")
    for name in args.names or known:
        fields = [f'"{k}": {json.dumps(v, separators=(",", ":"))}' for k, v in record_model(name).items()]
        references.path(name, args.out).write_text("{\n" + ",\n".join(fields) + "\n}\n")
        print("recorded", name)


if __name__ == "__main__":
    main()
