"""numerics.md, "The forward pass", for all positions of a sequence at once."""

import numpy as np

from . import q8_cache
from .arithmetic import F, chain, constants, dot, exp, fma, lane_sum, log, sin_cos, softplus
from .checkpoint import EMBEDDING, HEAD, POSITIONS

TILE = 64
GELU = constants("0x1.2444f2p-4 0x1.988454p0")


def rms(x, w, epsilon):
    return x * (1 / np.sqrt(dot(x, x) / x.shape[-1] + epsilon))[..., None] * w


def norm(model, name, x):
    w = model.tensors[f"{name}.weight"]
    if model.architecture != "gpt2":
        return rms(x, w, model.epsilon)
    mean = lane_sum(x) / x.shape[-1]
    return rms(x - mean[..., None], w, model.epsilon) + model.tensors[f"{name}.bias"]


def linear(model, name, x):
    y = model.tensors[f"{name}.weight"].product(x)
    bias = model.tensors.get(f"{name}.bias")
    y = y if bias is None else y + bias
    return y + model.loras[name].addition(x) if model.loras and name in model.loras else y


def uses_gelu(model):
    return model.architecture in ("gemma3", "gemma4", "gpt2")


def act(model, x):
    z = x * fma(x * x, *GELU) if uses_gelu(model) else x
    return x / (1 + exp(-z))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def clamp(x, low, high, shift=0):
    return np.where(x < low, low, np.where(x > high, high, x)) + shift


def rotated(heads, rope, long=False, stride=1, back=False):
    """Row i of each head is at the position i * stride."""
    frequencies = rope.long_frequencies if long else rope.frequencies
    positions = np.arange(heads.shape[1], dtype=F) * stride
    s, c = (x * rope.amplitude for x in sin_cos(positions[:, None] * frequencies))
    s = -s if back else s
    a, b, rest = np.split(heads, [len(frequencies), 2 * len(frequencies)], -1)
    return np.concatenate([fma(a, c, -(b * s)), fma(b, c, a * s), rest], -1)


def grown(model, q):
    periods = np.arange(q.shape[1]) // model.growth_period
    return q * (1 + model.growth_rate * log((1 + periods).astype(F)))[:, None]


def stored(x):
    return np.clip(x, -65504, 65504).astype(np.float16)


def cached(model, x):
    return q8_cache.stored(x) if model.kv == "q8" else stored(x)


class Softmax:
    """The running max, sum and out of queries, which are [head][position][width]."""

    def __init__(self, q, scale, sinks=None):
        self.q, self.scale = q, scale
        self.best = np.full((*q.shape[:2], 1), -np.inf if sinks is None else sinks[:, None, None], F)
        self.total, self.out = np.full_like(self.best, sinks is not None), np.zeros_like(q)

    def fold(self, at, keys, values, sees):
        """One tile, for the positions `at`. Keys and values broadcast to [head][position][slot][width]."""
        s = chain(np.moveaxis(self.q[:, at, None], -1, 0), np.moveaxis(keys, -1, 0)) * self.scale
        # An unseen slot gets a weight of zero, which leaves every sum as it is.
        s = np.where(sees, s, -np.inf)
        m = s.max(-1, keepdims=True)
        p = exp(s - m)
        v = chain(np.moveaxis(p, -1, 0)[..., None], np.moveaxis(values, 2, 0))
        self.take(at, m, lane_sum(p)[..., None], v)

    def take(self, at, m, total, v):
        top = np.maximum(self.best[:, at], m)
        a, b = exp(self.best[:, at] - top), exp(m - top)
        self.total[:, at] = fma(total, b, self.total[:, at] * a)
        self.out[:, at] = fma(v, b, self.out[:, at] * a)
        self.best[:, at] = top

    def fold_positions(self, keys, values, window):
        """Keys and values are [key head][position][width]."""
        heads, length, _ = self.q.shape
        in_q8 = isinstance(keys, q8_cache.Heads)
        shared = np.arange(heads) // (heads // len(keys.scales if in_q8 else keys))
        distance = np.arange(length)[:, None] - np.arange(length)
        sees = (distance >= 0) & (distance < (window or length))
        for first in range(0, length, TILE):
            tile = slice(first, first + TILE)
            at = np.flatnonzero(sees[:, tile].any(1))
            if in_q8:
                k, v = (q8_cache.Heads(*(part[shared, tile] for part in x)) for x in (keys, values))
                self.take(
                    at,
                    *q8_cache.tile_results(q8_cache.queries(self.q[:, at], self.scale), k, v, sees[at, tile]),
                )
            else:
                self.fold(at, keys[shared, None, tile], values[shared, None, tile], sees[at, tile])
        if in_q8:
            self.out = q8_cache.unmixed(self.out)

    def result(self):
        return self.out / self.total


def attention(q, keys, values, scale, window, sinks=None):
    softmax = Softmax(q, scale, sinks)
    softmax.fold_positions(keys, values, window)
    return softmax.result()


def split_heads(x, width):
    """[position][head * width] to [head][position][width]."""
    return x.reshape(len(x), -1, width).swapaxes(0, 1)


def join_heads(heads):
    return heads.swapaxes(0, 1).reshape(heads.shape[1], -1)


def attend(model, prefix, layer, h):
    if model.architecture in ("gpt2", "phi3"):
        qkv = linear(model, prefix + "attn_qkv", h)
        keys = qkv.shape[1] // (model.heads + 2 * model.key_heads) * model.key_heads
        q, k, v = np.split(qkv, [-2 * keys, -keys], -1)
    else:
        q, k, v = (linear(model, prefix + name, h) for name in ("attn_q", "attn_k", "attn_v"))
    if model.recurrence:
        q, gate = (half.reshape(len(h), -1) for half in np.split(q.reshape(len(h), model.heads, -1), 2, -1))
    head_dim = q.shape[1] // model.heads
    q, k, v = (split_heads(y, head_dim) for y in (q, k, v))
    if model.architecture in ("qwen3", "qwen3moe", "gemma3") or model.recurrence:
        q, k = norm(model, prefix + "attn_q_norm", q), norm(model, prefix + "attn_k_norm", k)
    if layer.rope:
        q, k = (rotated(y, layer.rope, long=0 < model.long_from < len(h)) for y in (q, k))
    if model.growth_period:
        q = grown(model, q)
    keys, values = cached(model, k), cached(model, v)
    sinks = model.tensors.get(prefix + "attn_sinks.weight")
    out = join_heads(attention(q, keys, values, model.scale, layer.window, sinks))
    out = sigmoid(gate) * out if model.recurrence else out
    return linear(model, prefix + "attn_output", out), (keys, values)


def convolved(weights, x):
    """`weights` is [tap][channel]. Also returns the inputs that the next position will need."""
    padded = np.vstack([np.zeros((len(weights) - 1, x.shape[1]), F), x])
    rows = np.stack([padded[tap : tap + len(x)] for tap in range(len(weights))])
    return chain(weights[:, None], rows), padded[len(x) :]


def delta_rule(q, k, v, decays, strengths):
    """The first three are [position][head][width]. Also returns the last state, as [head][key][value]."""
    s, out = np.zeros((*k.shape[1:], v.shape[-1]), F), np.zeros_like(v)
    for at, (a, b) in enumerate(zip(decays[..., None], strengths[..., None], strict=True)):
        m = chain(k[at].T[..., None], s.swapaxes(0, 1))
        u = fma(-a, m, v[at]) * b
        s = fma(k[at][..., None], u[:, None], s * a[..., None])
        out[at] = chain(q[at].T[..., None], s.swapaxes(0, 1))
    return out, s


def delta_net(model, prefix, h):
    r, tensors = model.recurrence, model.tensors
    mixed, history = convolved(tensors[prefix + "ssm_conv1d.weight"], linear(model, prefix + "attn_qkv", h))
    q, k, v = np.split(act(model, mixed), [r.key_heads * r.key_width, 2 * r.key_heads * r.key_width], -1)
    shared = np.arange(r.value_heads) % r.key_heads
    q, k = (y.reshape(len(h), r.key_heads, -1)[:, shared] for y in (q, k))
    q = q / (np.sqrt(dot(q, q) + F(1e-6)) * np.sqrt(F(r.key_width)))[..., None]
    k = k / np.sqrt(dot(k, k) + F(1e-6))[..., None]
    steps = softplus(linear(model, prefix + "ssm_alpha", h) + tensors[prefix + "ssm_dt.bias"])
    exponents = tensors[prefix + "ssm_a.weight"] * steps
    decays, strengths = (
        np.where(exponents < -40, 0, exp(exponents)),
        sigmoid(linear(model, prefix + "ssm_beta", h)),
    )
    out, s = delta_rule(q, k, v.reshape(len(h), r.value_heads, -1), decays, strengths)
    out = act(model, linear(model, prefix + "attn_gate", h)) * norm(model, prefix + "ssm_norm", out).reshape(
        v.shape
    )
    return linear(model, prefix + "ssm_out", out), (history, s)


def feed_forward(model, prefix, h):
    up = linear(model, prefix + "ffn_up", h)
    if model.architecture == "gpt2":
        return linear(model, prefix + "ffn_down", act(model, up))
    return linear(model, prefix + "ffn_down", act(model, linear(model, prefix + "ffn_gate", h)) * up)


def best_first(merits, count):
    return np.argsort(-merits, axis=-1, kind="stable")[..., :count]


def softmax_routes(model, logits):
    """Each position's experts, the best first, and their weights."""
    best = best_first(logits, model.chosen)
    terms = exp(logits - logits.max(1, keepdims=True))
    chosen = np.take_along_axis(terms, best, 1)
    return best, chosen / lane_sum(chosen if model.normalises else terms)[:, None]


def routed_sum(model, prefix, h, best, weights, block=feed_forward):
    y = np.zeros_like(h)
    for expert in np.unique(best):
        rows, ranks = np.nonzero(best == expert)
        y[rows] = fma(weights[rows, ranks, None], block(model, f"{prefix}{expert}.", h[rows]), y[rows])
    return y


def mixture(model, prefix, h, block=feed_forward):
    """Also returns each position's experts, the best first."""
    best, weights = softmax_routes(model, linear(model, prefix + "ffn_gate_inp", h))
    y = routed_sum(model, prefix, h, best, weights, block)
    if f"{prefix}shared.ffn_up.weight" in model.tensors:
        weight = sigmoid(linear(model, prefix + "ffn_gate_inp_shexp", h))
        y = fma(weight, feed_forward(model, prefix + "shared.", h), y)
    return y, best


@np.errstate(all="ignore")
def forward(model, ids):
    """The last layer's x at each position, and each layer's two parts of state and its routes."""
    if model.family:
        return model.family.forward(model, ids)
    gemma = model.architecture == "gemma3"
    x = model.tensors[EMBEDDING].rows(ids) * model.embedding_scale
    if model.architecture == "gpt2":
        x = x + model.tensors[POSITIONS].rows(np.arange(len(ids)))
    cache = []
    for i, layer in enumerate(model.layers):
        prefix = f"blk.{i}."
        h = norm(model, prefix + "attn_norm", x)
        y, state = delta_net(model, prefix, h) if layer.recurs else attend(model, prefix, layer, h)
        x = x + (norm(model, prefix + "post_attention_norm", y) if gemma else y * model.residual_scale)
        h = norm(model, prefix + "ffn_norm", x)
        y, routes = mixture(model, prefix, h) if model.experts else (feed_forward(model, prefix, h), None)
        cache.append((*state, routes))
        x = x + (norm(model, prefix + "post_ffw_norm", y) if gemma else y * model.residual_scale)
    return x, cache


def as_generated(model, ids):
    """The last layer's x at each position, from a pass over the ids up to that position."""
    x, _ = forward(model, ids)
    if 0 < model.long_from < len(ids):
        x[: model.long_from], _ = forward(model, ids[: model.long_from])
    return x


def routes(model, ids):
    """[position][layer][rank], for all ids but the last."""
    none = np.zeros((len(ids) - 1, model.chosen), int)
    return np.stack([none if best is None else best for *_, best in forward(model, ids[:-1])[1]], 1)


def logits(model, x):
    head = model.tensors.get(HEAD, model.tensors[EMBEDDING])
    return head.product(norm(model, "output_norm", x)) * model.logit_scale
