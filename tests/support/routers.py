"""Watches and steers the routers of a mixture under transformers."""

from contextlib import contextmanager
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


@contextmanager
def watched_leads(model):
    """Lends a list, to which each choice of experts, groups or an indexer's entries adds an array [position].

    A lead is the last chosen score less the best of the others, in deviations of that position's scores.
    """
    family, leads = model.config.model_type, []

    def choose(scores, k, dim=-1, **options):
        only_sums_a_group = scores.ndim == 3 and family in ("deepseek_v3", "glm4_moe_lite")
        if k < scores.shape[-1] and not only_sums_a_group:
            rows = scores.reshape(-1, scores.shape[-1]).double().numpy()
            rows = np.log(rows) if family == "gemma4" else rows  # which ranks probabilities
            ranked = [np.sort(row[row > -1e30])[::-1] for row in rows]
            gaps = [(r[k - 1] - r[k]) / (r.std() or 1) if len(r) > k else np.inf for r in ranked]
            leads.append(np.array(gaps))
        return plain(scores, k, dim, **options)

    plain = torch.topk
    with torch.inference_mode(), mock.patch("torch.topk", choose), mock.patch("torch.Tensor.topk", choose):
        yield leads
