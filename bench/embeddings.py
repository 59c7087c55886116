"""Times a batch of short texts against sentence-transformers, in turns and on the same threads.

    PYTHONPATH=build/python python bench/embeddings.py sentence-transformers/all-MiniLM-L6-v2 --threads 2

The texts are runs of 5 to 25 words from tests/data/opticks.txt. The peer gets the best of several
batch sizes.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import eadem
import numpy as np
import torch
from programs import at_least, run_main
from sentence_transformers import CrossEncoder, SentenceTransformer

TEXT = Path(__file__).resolve().parents[1] / "tests" / "data" / "opticks.txt"
QUERY = "Which rays are refracted most by a prism?"
BATCH_SIZES = (16, 32, 64, 128)


def short_texts(count: int) -> list[str]:
    words, dice = TEXT.read_text().split(), random.Random(0)
    starts = [dice.randrange(len(words) - 25) for _ in range(count)]
    return [" ".join(words[start : start + dice.randint(5, 25)]) for start in starts]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--threads", type=at_least(1), default=2)
    parser.add_argument("--texts", type=at_least(1), default=256)
    parser.add_argument("--rounds", type=at_least(1), default=5)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    texts, engine = short_texts(args.texts), eadem.Engine(args.model, threads=args.threads)
    if engine.info.dimensions == 1:
        ours = partial(engine.rerank, QUERY, texts)
        theirs = partial(CrossEncoder(args.model, device="cpu").predict, [(QUERY, text) for text in texts])
    else:
        ours = partial(engine.embed, texts)
        theirs = partial(SentenceTransformer(args.model, device="cpu").encode, texts)
    difference = np.abs(ours() - theirs()).max()
    batch = min(BATCH_SIZES, key=lambda size: seconds(partial(theirs, batch_size=size)))
    rounds = [(seconds(ours), seconds(partial(theirs, batch_size=batch))) for _ in range(args.rounds)]
    ratios = [peer / own for own, peer in rounds]
    rate = args.texts / statistics.median(own for own, _ in rounds)
    spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
    print(f"{rate:.0f} texts/s, {statistics.median(ratios):.2f} ({spread}) times the peer's")
    print(f"its best batch size is {batch}; the largest difference is {difference:.1e}")


if __name__ == "__main__":
    run_main(main)
