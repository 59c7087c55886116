"""numerics.md, "Attention in integers"."""

from typing import NamedTuple

import numpy as np

from .arithmetic import LOG2_E, F, constants, lane_sum, poly

TILE = 64
SMALLEST = F(2.0**-100)
ROUGH_EXP2 = constants("0x1.ecp-3 0x1.68p-1 1")
R = F(1.5 * 2**23 + 127)


class Heads(NamedTuple):
    integers: np.ndarray  # [head][position][width]
    scales: np.ndarray  # [head][position][1]


def block(width):
    return width & -width


def mix(x):
    w = 1
    while w < block(x.shape[-1]):
        pairs = x.reshape(*x.shape[:-1], -1, 2, w)
        a, b = pairs[..., 0, :], pairs[..., 1, :]
        x = np.stack([a + b, a - b], -2).reshape(x.shape)
        w *= 2
    return x


def rounded(x, largest, limit):
    usable = largest >= SMALLEST
    integers = np.where(usable, np.rint(x * (F(limit) / largest)), 0).astype(np.int64)
    return Heads(integers, np.where(usable, largest / F(limit), F(0)))


def stored(x):
    x = mix(x)
    return rounded(x, np.abs(x).max(-1, keepdims=True), 127)


def queries(q, scale):
    x = mix(q)
    eights = x.reshape(*x.shape[:-1], -1, 2, 2, 2)  # by the bits 4, 2 and 1 of the index
    parts = [np.maximum(sign * eights, 0) for sign in (1, -1)]
    pairs = [part[..., 0, :, :] + part[..., 1, :, :] for part in parts]
    sums = np.maximum(*(pair[..., 0] + pair[..., 1] for pair in pairs))
    integers, units = rounded(x, sums.max((-1, -2))[..., None], 126)
    return Heads(integers, units * (scale / F(block(x.shape[-1]))))


def rough_exp2(x):
    x = np.maximum(x, F(-32))
    n = (x + R) - R
    return np.ldexp(poly(ROUGH_EXP2, x - n), n.astype(np.int32))


def tile_results(q, keys, values, sees):
    """m, l and v. The queries' positions see these slots of the tile, which may lack its last ones."""
    s = (q.integers @ keys.integers.swapaxes(1, 2)).astype(F) * keys.scales.swapaxes(1, 2)
    best = np.where(sees, s, -np.inf).max(-1, keepdims=True)
    p = np.where(sees, rough_exp2((np.where(sees, s, best) - best) * (q.scales * LOG2_E)), F(0))
    w = p * values.scales.swapaxes(1, 2)
    quarters = np.split(np.pad(w, [(0, 0), (0, 0), (0, TILE - w.shape[-1])]), 4, -1)
    t = ((quarters[0] + quarters[1]) + quarters[2]) + quarters[3]
    weights, unit = rounded(w, (t[..., ::2] + t[..., 1::2]).max(-1, keepdims=True), 254)
    return best * q.scales, lane_sum(p)[..., None], (weights @ values.integers).astype(F) * unit


def unmixed(x):
    return mix(x) / F(block(x.shape[-1]))


def page_bytes(keys, values, page):
    """formats.md, "Snapshots"."""
    data = b""
    for k, k_scales, v, v_scales in zip(*keys, *values, strict=True):
        data += (k[page] + 128).astype(np.uint8).reshape(TILE, -1, 4).swapaxes(0, 1).tobytes()
        data += k_scales[page].tobytes() + v_scales[page].tobytes()
        data += v[page].astype(np.int8).reshape(TILE // 4, 4, -1).swapaxes(1, 2).tobytes()
    return data
