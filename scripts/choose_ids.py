"""Chooses sequences on which a tiny model's routers and indexers meet no near tie.

A near tie falls one way in transformers and the other way under any other rounding, and the logprobs then
differ by far more than that rounding. So each position takes the first of its seeded candidates that gives
every choice a clear lead. Run record_references.py afterwards.

PYTHONPATH=tests python scripts/choose_ids.py NAME ...
"""

import argparse
import copy
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from record_references import float32_model
from support import references, routers, tiny
from support.tiny_random import words

SLACK = 1.01  # keeps a lead clear in a pass over the whole sequence, which rounds differently


def choose_next(model: Any, cache: Any, seed: str) -> tuple[int, Any]:
    """An id, and the cache that has read it."""
    for candidate in words(seed, len(tiny.TOKENS)).argsort().tolist():
        with routers.watched_leads(model) as leads:
            output = model(torch.tensor([[candidate]]), cache=copy.deepcopy(cache), use_cache=True)
        if all(lead.min() > SLACK * references.CLEAR_LEAD for lead in leads):
            return candidate, output.cache
    raise ValueError(f"every id meets a near tie at {seed}; change the weights")


def choose_ids(name: str) -> list[int]:
    with tempfile.TemporaryDirectory() as scratch:
        model = float32_model(tiny.write_folder(name, Path(scratch), decoded=True))
    ids, cache = [], None
    for position in range(tiny.PUBLISHED_MODELS[name].length):
        chosen, cache = choose_next(model, cache, f"{name} position {position}")
        ids.append(chosen)
    return ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", choices=tiny.PUBLISHED, metavar="NAME", help="of a mixture")
    for name in parser.parse_args().names:
        chosen = json.loads(references.CLEAR_IDS.read_text()) | {name: choose_ids(name)}
        fields = [f'"{k}": {json.dumps(v, separators=(",", ":"))}' for k, v in sorted(chosen.items())]
        references.CLEAR_IDS.write_text("{\n" + ",\n".join(fields) + "\n}\n")
        print("chose ids for", name)


if __name__ == "__main__":
    main()
