"""Records a greedy reply of each model that has an MTP layer, and what transformers' MtpModel drafts
along it.

PYTHONPATH=tests python scripts/record_drafts.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from record_references import float32_model
from support import references, tiny
from tokenizers import Tokenizer
from transformers.modeling_layers import MtpModel

PROMPT, REPLY, DEPTH = 150, 80, 3
TEXT = (
    "A class definition is an executable statement. The inheritance list usually gives a list of base "
    "classes, so each item in the list should evaluate to a class object which allows subclassing. "
)


def best_two(logits: torch.Tensor) -> tuple[int, float]:
    best = logits.topk(2)
    return int(best.indices[0]), float(best.values[0] - best.values[1])


def draft(model: Any, mtp: MtpModel, hidden: torch.Tensor, ids: list[int], vocab: int) -> dict[str, Any]:
    """`hidden` has the model's state at each position but the last. The layer's own results follow those."""
    tokens: list[int] = []
    margins = []
    for _ in range(DEPTH):
        inputs = torch.tensor([[*ids[1:], *tokens]])
        positions = 1 + torch.arange(inputs.shape[1])[None]
        last = mtp.forward_layer(0, hidden, positions, None, inputs)[:, -1:]
        token, margin = best_two(model.lm_head(last)[0, 0, :vocab])
        hidden = torch.cat([hidden, last], 1)
        tokens.append(token)
        margins.append(round(margin, 3))
    return {"tokens": tokens, "margins": margins}


def record_folder(folder: Path, prompt: list[int]) -> dict[str, Any]:
    model = float32_model(folder)
    model.config.get_text_config().update(references.MTP_KEYS)
    mtp = MtpModel.from_pretrained(model)
    vocab = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab_size()
    ids, drafts = list(prompt), {}
    for _ in range(REPLY):
        hidden = model.get_decoder()(torch.tensor([ids]), use_cache=False).last_hidden_state
        drafts[len(ids)] = draft(model, mtp, hidden[:, :-1], ids, vocab)
        ids.append(best_two(model.lm_head(hidden)[0, -1, :vocab])[0])
    return {"prompt": prompt, "reply": ids[len(prompt) :], "drafts": drafts}


def record_model(name: str) -> dict[str, Any]:
    torch.set_grad_enabled(False)
    if name == references.TRAINED.name:
        tokenizer = Tokenizer.from_file(str(references.TRAINED / "tokenizer.json"))
        return record_folder(references.TRAINED, tokenizer.encode(3 * TEXT).ids[:PROMPT])
    with tempfile.TemporaryDirectory() as scratch:
        return record_folder(tiny.write_folder(name, Path(scratch)), tiny.sequence(name, PROMPT))


def main() -> None:
    for name in references.DRAFTING:
        references.path(f"{name}-drafts").write_text(
            json.dumps(record_model(name), separators=(",", ":")) + "\n"
        )
        print("recorded", name)


if __name__ == "__main__":
    main()
