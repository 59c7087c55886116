"""Measures how far a GGUF's predictions are from the original model's, under Eadem and under llama.cpp.

    python bench/divergence.py HuggingFaceTB/SmolLM2-135M-Instruct smol-q8_0.gguf smol-q4_k_m.gguf

The figure is the mean of KL(original || engine), in nats, over every position of a text, where the original
is transformers in float32. Needs torch. llama.cpp is measured if llama-cpp-python is installed.
"""

import argparse
import importlib.util
import json
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from programs import BUILD, BenchError, at_least, existing_file, run, run_main

PROSE = Path(__file__).resolve().parents[1] / "tests" / "data" / "opticks.txt"
US, PEER = "eadem", "llama.cpp"

Logits = NDArray[np.float32]  # [ids][tokens]; row i predicts id i + 1


class Original:
    """The model under transformers."""

    def __init__(self, name: str, threads: int) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        torch.set_num_threads(threads)
        try:
            self.tokenizer = AutoTokenizer.from_pretrained(name)
            self.model = AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, attn_implementation="eager"
            ).requires_grad_(False)
        except (OSError, ValueError) as error:
            raise BenchError(f"transformers cannot load {name}: {str(error).splitlines()[0]}") from error

    def windows(self, text: str, length: int) -> list[list[int]]:
        """The text in pieces, each opened as the tokenizer opens a prompt (with BOS, for some)."""
        opening = self.tokenizer.encode("")
        ids = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return [opening + ids[first : first + length] for first in range(0, len(ids), length)]

    def logits(self, ids: list[int]) -> Logits:
        import torch

        rows: Logits = self.model(torch.tensor([ids])).logits[0, :, : len(self.tokenizer)].numpy()
        return rows


def eadem_logits(build: Path, model: Path, ids: list[int]) -> Logits:
    with tempfile.TemporaryDirectory() as scratch:
        ids_file, out_file = Path(scratch, "ids"), Path(scratch, "logits")
        np.array(ids, np.int32).tofile(ids_file)
        run([build / "bench" / "logits", model, ids_file, out_file])
        return np.fromfile(out_file, np.float32).reshape(len(ids), -1)


def peer_logits(threads: int, model: Path, ids: list[int]) -> Logits:
    import llama_cpp

    try:
        engine = llama_cpp.Llama(
            str(model),
            n_ctx=len(ids),
            logits_all=True,
            n_threads=threads,
            n_threads_batch=threads,
            verbose=False,
        )
    except ValueError as error:
        raise BenchError(f"{PEER}: {error}; leave it out with --only {US}") from error
    with closing(engine):
        engine.eval(ids)
        return np.array(engine.scores[: len(ids)], np.float32)


def log_softmax(row: Logits) -> NDArray[np.float64]:
    shifted = row.astype(np.float64) - row.max()
    logprobs: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum())
    return logprobs


def divergences(original: Logits, other: Logits) -> list[float]:
    """KL(original || other) for each row. Columns past the original's are the head's padding."""
    tokens = original.shape[1]
    if other.shape[1] < tokens:
        raise BenchError(
            f"the GGUF has {other.shape[1]} tokens and the original {tokens}; are they one model?"
        )
    pairs = zip(map(log_softmax, original), map(log_softmax, other[:, :tokens]), strict=True)
    return [float(np.sum(np.exp(p) * (p - q))) for p, q in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("original", help="the unquantised model: a hub name or a folder")
    parser.add_argument("models", type=existing_file, nargs="+", metavar="gguf")
    parser.add_argument("--text", type=existing_file, default=PROSE, help="UTF-8 (the tests' prose)")
    parser.add_argument("--window", type=at_least(1), default=512, help="tokens read at a time (%(default)s)")
    parser.add_argument(
        "--threads", type=at_least(1), default=2, help="for torch and llama.cpp (%(default)s)"
    )
    parser.add_argument("--only", choices=(US, PEER), help="measure just this engine")
    parser.add_argument("--build", type=Path, default=BUILD, help="Eadem's build folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each GGUF")
    args = parser.parse_args()

    engines: dict[str, Callable[[Path, list[int]], Logits]] = {}
    if args.only != PEER:
        engines[US] = partial(eadem_logits, args.build)
    if args.only != US and importlib.util.find_spec("llama_cpp"):
        engines[PEER] = partial(peer_logits, args.threads)
    if not engines:
        raise BenchError(f"measuring {PEER} needs `pip install llama-cpp-python`")
    if not importlib.util.find_spec("torch"):
        raise BenchError("running the original model needs `pip install torch transformers`")

    original = Original(args.original, args.threads)
    windows = original.windows(args.text.read_text("utf-8-sig"), args.window)
    if not windows:
        raise BenchError(f"{args.text} is empty; give a text of a few thousand tokens")
    found: dict[Path, dict[str, list[float]]] = {
        model: {name: [] for name in engines} for model in args.models
    }
    for ids in windows:
        expected = original.logits(ids)
        for model in found:
            for name, logits in engines.items():
                found[model][name] += divergences(expected, logits(model, ids))

    positions = sum(map(len, windows))
    for model, by_engine in found.items():
        figures = {name: float(np.mean(values)) for name, values in by_engine.items()}
        if US in figures and figures.get(PEER):
            figures["ratio"] = figures[US] / figures[PEER]
        if args.json:
            print(json.dumps({"model": str(model), "positions": positions} | figures))
        else:
            listed = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
            print(f"{model}: mean KL over {positions} positions: {listed}")


if __name__ == "__main__":
    run_main(main)
