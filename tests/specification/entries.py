"""numerics.md, "DeepSeek V4": how entries are made, selected and attended to."""

from typing import NamedTuple

import numpy as np

from .adapter import thin_product
from .arithmetic import F, chain, exp
from .forward import TILE, best_first, clamp, linear, norm, split_heads, stored
from .latent import rotated_tail

OVERLAPPING = 4  # the ratio whose groups overlap, and whose layers have an indexer


class Pool(NamedTuple):
    ratio: int
    entries: np.ndarray  # [entry][width], as stored
    values: np.ndarray  # [position][channel]
    gates: np.ndarray  # likewise, and without ape


def by_group(x, ratio, absent):
    """[position in the group][entry][channel]. The group before the first is filled with `absent`."""
    groups = x[: len(x) // ratio * ratio].reshape(-1, ratio, x.shape[1])
    if ratio == OVERLAPPING:
        first, second = np.split(groups, 2, -1)
        before = np.concatenate([np.full_like(first[:1], absent), first[:-1]])
        groups = np.concatenate([before, second], 1)
    return groups.swapaxes(0, 1)


def pool(model, prefix, layer, ratio, h):
    values, gates = linear(model, prefix + "wkv", h), linear(model, prefix + "wgate", h)
    if len(h) < ratio:
        return Pool(ratio, stored(values[:0]), values, gates)
    ape = model.tensors[prefix + "ape.weight"].reshape(ratio, -1)
    scores = by_group(gates + ape[np.arange(len(h)) % ratio], ratio, -np.inf)
    t = exp(scores - scores.max(0))
    pooled = norm(model, prefix + "norm", sum(t * by_group(values, ratio, 0)) / sum(t))
    return Pool(ratio, stored(rotated_tail(pooled[None], layer.rope, stride=ratio)[0]), values, gates)


def visible(pooled):
    """[position][entry]."""
    return np.arange(len(pooled.entries)) < (np.arange(len(pooled.values))[:, None] + 1) // pooled.ratio


def merits(model, prefix, layer, index, small, h):
    """[position][entry]."""
    q = rotated_tail(
        split_heads(linear(model, prefix + "wq_b", small), model.config["index_head_dim"]), layer.rope
    )
    scores = np.stack([clamp(thin_product(index.entries, head), F(0), np.inf) for head in q])
    return chain(linear(model, prefix + "weights_proj", h).T[..., None], scores)


def selected(sees, merits, count):
    kept = np.zeros_like(sees)
    np.put_along_axis(kept, best_first(np.where(sees, merits, -np.inf), count), True, 1)
    return sees & kept


def fold_entries(softmax, entries, sees):
    """Each query's entries move up to fill its tiles."""
    order = np.argsort(~sees, axis=1, kind="stable")
    sees = np.take_along_axis(sees, order, 1)
    for first in range(0, sees.sum(1).max(), TILE):
        at, tile = np.flatnonzero(sees[:, first]), slice(first, first + TILE)
        rows = entries[order[at, tile]][None]
        softmax.fold(at, rows, rows, sees[at, tile])
