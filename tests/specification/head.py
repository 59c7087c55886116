"""numerics.md, "The head". Each row of x is one position."""

from functools import reduce

import numpy as np

from .arithmetic import F, cut, dot, exp, fma, lane_sum, log, parts, tanh

TILE = 256
WRAP = 2**64


def roll(h, v):
    x = (h + (v + 1) * 0x9E3779B97F4A7C15) % WRAP
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WRAP
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WRAP
    return x ^ x >> 31


def noise_key(seed, index, ids):
    return reduce(roll, [seed, index, reduce(roll, ids, 0)], 0)


def scramble(x):
    x = (x ^ x >> 16) * np.uint32(0x21F0AAAD)
    x = (x ^ x >> 15) * np.uint32(0x735A2D97)
    return x ^ x >> 15


def noise(keys, size):
    keys = np.array(keys, np.uint64)[:, None]
    low, high = keys.astype(np.uint32), (keys >> 32).astype(np.uint32)
    word = scramble(scramble(np.arange(size, dtype=np.uint32) + low) ^ high)
    u = np.minimum(fma((word >> 1).astype(F), F(2**-31), F(2**-32)), F(1 - 2**-24))
    return -log(-np.where(u < 0.25, parts(np.zeros_like(u), -u), log(1 - u)))


def ranking(x):
    return np.argsort(-x, kind="stable")


def capped(x, cap):
    """Step 1."""
    return cap * tanh(x / cap) if cap else x


def penalised(x, settings, prompt, reply, forbidden):
    """Steps 2 to 4, for one row."""
    count = np.bincount(np.array(reply, int), minlength=len(x)).astype(F)
    seen = np.isin(np.arange(len(x)), prompt + reply)
    repetition = F(settings["repetition_penalty"])
    x = np.where(seen, np.where(x > 0, x / repetition, x * repetition), x)
    penalty = fma(F(settings["frequency_penalty"]), count, F(settings["presence_penalty"]))
    bias = np.zeros_like(x)
    for token, value in (settings["logit_bias"] or {}).items():
        bias[int(token)] = value
    x = x - (np.where(count > 0, penalty, 0) - bias)
    x[bias == -100] = -np.inf
    x[forbidden] = -np.inf
    return x


def is_greedy(settings):
    return F(settings["temperature"]) < F(0.00001)


def filtered(x, settings):
    """Steps 5 to 8, for one row."""
    top_k, top_p, min_p = settings["top_k"], F(settings["top_p"]), F(settings["min_p"])
    x = x / F(settings["temperature"])
    order = ranking(x)
    if top_k:
        x[order[top_k:]] = -np.inf
    if top_p < 1:
        reached = np.cumsum((exp(x[order] - x.max()) * F(2**40)).astype(np.int64))
        needed = int(reached[-1]) * int(top_p * F(2**31)) >> 31
        x[order[np.searchsorted(reached, needed) + 1 :]] = -np.inf
    if min_p >= 2.0**-126:
        x[x < x.max() + log(np.array([min_p]))] = -np.inf
    return x


def draw(x, settings, keys):
    """Step 9. Of equal values argmax takes the first, which is the lower id."""
    return (x if is_greedy(settings) else x + noise(keys, x.shape[1])).argmax(1).tolist()


def logprobs(x):
    tiles = cut(x, TILE, -np.inf)
    m = tiles.max(-1)
    sums = np.where(m == -np.inf, 0, lane_sum(exp(tiles - m[..., None])))
    best = m.max(-1, keepdims=True)
    return x - best - log(dot(sums, exp(m - best)))[:, None]


def top_ids(x, count, vocabulary_size):
    return [i for i in ranking(x[:vocabulary_size])[:count].tolist() if x[i] > -np.inf]
