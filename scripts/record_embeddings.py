"""Writes tests/data/embeddings.json: what sentence-transformers makes of the tiny embedders.

PYTHONPATH=tests python scripts/record_embeddings.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sentence_transformers import CrossEncoder, SentenceTransformer
from support.tiny_embedders import EMBEDDERS, QUERY, REFERENCES, RERANKER, TEXTS, write


def compute(name: str, folder: Path) -> list[Any]:
    path, options = str(write(name, folder)), {"device": "cpu", "model_kwargs": {"dtype": "float32"}}
    if name == RERANKER:
        values = CrossEncoder(path, **options).predict([(QUERY, text) for text in TEXTS])
    else:
        model = SentenceTransformer(path, **options)
        values = np.vstack([model.encode(TEXTS, batch_size=1), model.encode([QUERY], prompt_name="query")])
    rounded: list[Any] = np.round(values.astype(float), 6).tolist()
    return rounded


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        lines = [
            f'"{name}": {json.dumps(compute(name, Path(folder, name)))}' for name in [*EMBEDDERS, RERANKER]
        ]
    REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
