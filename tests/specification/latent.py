"""numerics.md, "Latent attention": what DeepSeek V3 and V4 share."""

from typing import NamedTuple

import numpy as np

from .arithmetic import F, fma
from .facts import SILU, multiplier, routing_facts
from .forward import linear, rotated, routed_sum


class Latents(NamedTuple):
    rows: np.ndarray  # [position][width], as stored
    pools: tuple = ()  # DeepSeek V4's entries, and then its indexer's


def rotated_tail(heads, rope, **options):
    """Rotates the last values of each head, in pairs of neighbours."""
    width = 2 * len(rope.frequencies)
    at = heads.shape[-1] - width + np.arange(width).reshape(-1, 2).T.ravel()
    result = heads.copy()
    result[..., at] = rotated(heads[..., at], rope, **options)
    return result


def part_groups(tensors, stem, count):
    """Group g's rows become a matrix called STEM.g."""
    for g, matrix in enumerate(tensors.pop(f"{stem}.weight").split(count)):
        tensors[f"{stem}.{g}.weight"] = matrix


def grouped(model, stem, parts):
    return np.stack([linear(model, f"{stem}.{g}", part) for g, part in enumerate(parts)])


def scored_experts(model, prefix, h, scores, best, block):
    chosen = np.take_along_axis(scores, best, 1)
    total = sum(chosen.T)[:, None] + F(1e-20) if model.normalises else 1
    y = routed_sum(model, prefix, h, best, chosen / total * F(model.config["routed_scaling_factor"]), block)
    return fma(F(1), block(model, prefix + "shared.", h), y)


def scored_facts(model, scoring):
    return routing_facts(model, SILU) | {
        21: 1,
        46: scoring,
        48: multiplier(F(model.config["routed_scaling_factor"])),
    }
