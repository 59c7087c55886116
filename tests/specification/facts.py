"""formats.md, "The fingerprint": the steps that several families have.

A family's `steps` yields them in order. Each is a dict of facts, or the name of a tensor without ".weight".
"""

import numpy as np
from xxhash import xxh3_64_intdigest

BLOCK_ORDER = ("ffn_gate", "ffn_up", "ffn_down")
SILU, GELU = 1, 2


def bits(value):
    return int(value.view(np.uint32))


def multiplier(value):
    return 0 if value == 1 else bits(value)


def rope_facts(rope, head_dim):
    width = 2 * len(rope.frequencies)
    found = {10: xxh3_64_intdigest(rope.frequencies.tobytes()), 13: width if width < head_dim else 0}
    found |= {14: multiplier(rope.amplitude), 15: rope.long_from}
    return found | {16: xxh3_64_intdigest(rope.long_frequencies.tobytes()) if rope.long_from else 0}


def head_facts(model, layer, key_heads, head_dim):
    found = {
        5: model.heads,
        6: key_heads,
        7: head_dim,
        8: layer.window,
        9: bits(model.scale),
        51: model.kv == "q8",
    }
    return found | (rope_facts(layer.rope, head_dim) if layer.rope else {})


def routing_facts(model, activation):
    return {4: activation, 19: model.experts, 20: model.chosen, 22: model.normalises}


def named(prefix, *names):
    return [prefix + name for name in names]


def norm_steps(model, name):
    return [name, {2: bits(model.epsilon)}]


def block_steps(prefix, activation):
    return [*named(prefix, *BLOCK_ORDER), {4: activation}]


def group_steps(stem, count, passed=0):
    return [*(f"{stem}.{g}" for g in range(count)), {34: count, 35: passed}]


def expert_matrices(model, prefix, *shared):
    return [f"{prefix}{expert}.{name}" for expert in [*range(model.experts), *shared] for name in BLOCK_ORDER]
