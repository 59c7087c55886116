"""Watches and steers the routers of a mixture under transformers."""

from unittest import mock

import numpy as np
import torch
from transformers import AutoModelForCausalLM


def routed_logits(folder, ids, routes=None):
    """The logits [position][token], and the routers' [position][layer][expert].

    With `routes`, [position][layer][rank], each router must choose those, and keeps its own weights.
    """
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    seen = []

    def choose(scores, count, dim=-1):
        assert dim in (-1, 1) and len(scores) == len(ids)
        seen.append(scores.numpy())
        if routes is None:
            return plain(scores, count, dim)
        chosen = torch.from_numpy(routes[:, len(seen) - 1].astype(np.int64))
        return scores.gather(1, chosen), chosen

    plain = torch.topk
    with torch.inference_mode(), mock.patch("torch.topk", choose), mock.patch("torch.Tensor.topk", choose):
        logits = model(torch.tensor([ids])).logits[0]
    assert len(seen) == model.config.num_hidden_layers
    return logits, np.stack(seen, 1)
