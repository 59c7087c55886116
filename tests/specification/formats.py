"""formats.md: the digest, "The fingerprint" and "Snapshots"."""

import struct
from functools import reduce

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest, xxh3_128_hexdigest

from . import q8_cache
from .facts import BLOCK_ORDER, bits, head_facts, multiplier
from .forward import forward, uses_gelu
from .head import WRAP, roll
from .latent import Latents
from .weights import Matrix

PAGE = 64
SHORT_FORM = ("llama", "mistral3", "qwen2", "qwen3", "gemma3", "gpt2")
LAYER_ORDER = (
    *("attn_norm", "attn_q", "attn_k", "attn_v", "attn_qkv", "attn_q_norm", "attn_k_norm", "attn_output"),
    *("attn_gate", "ssm_beta", "ssm_alpha", "ssm_conv1d", "ssm_a", "ssm_dt", "ssm_norm", "ssm_out"),
    *("ffn_norm", *BLOCK_ORDER, "post_attention_norm", "post_ffw_norm", "ffn_gate_inp", "ffn_gate_inp_shexp"),
)


def id_bytes(ids):
    return np.array(ids, "<i4").tobytes()


def digest(ids):
    return xxh3_64_hexdigest(id_bytes(ids))


def tensor_hash(tensor):
    if not isinstance(tensor, Matrix):
        return xxh3_64_intdigest(tensor.tobytes())
    total = sum(roll(xxh3_64_intdigest(row), i) for i, row in enumerate(tensor.data)) % WRAP
    return reduce(roll, [tensor.kind.value, len(tensor.data), tensor.columns], total)


def tensor_names(model):
    """In order, with some that the model lacks. A family names a bias itself if it is not next in line."""
    if model.family:
        layers = [step for step in model.family.steps(model) if isinstance(step, str)]
    else:
        experts = [f"{expert}.{name}" for expert in [*range(model.experts), "shared"] for name in BLOCK_ORDER]
        order = [*LAYER_ORDER, *experts]
        if not has_short_form(model):
            order.remove("post_attention_norm")
            order.insert(order.index("ffn_norm"), "post_attention_norm")
        layers = [f"blk.{i}.{name}" for i in range(len(model.layers)) for name in order]
    for stem in ["token_embd", "position_embd", *layers, "output_norm", "output"]:
        yield stem if stem.endswith(".bias") else f"{stem}.weight"
        if f"{stem}.bias" not in layers:
            yield f"{stem}.bias"


def tensors_hash(model):
    tensors = [model.tensors[name] for name in tensor_names(model) if name in model.tensors]
    return reduce(roll, map(tensor_hash, tensors), 0)


def vocabulary_hash(vocabulary):
    value = 0
    for i, token in enumerate(vocabulary.tokens):
        value = xxh3_64_intdigest(token, (value + (i in vocabulary.special)) % WRAP)
    return value


def recurrent_facts(model, prefix):
    r = model.recurrence
    rule = {
        2: bits(model.epsilon),
        6: r.key_heads,
        7: r.key_width,
        25: r.value_heads,
        26: r.value_width,
        27: 1,
    }
    return [{24: len(model.tensors[prefix + "ssm_conv1d.weight"])}, rule]


def attention_facts(model, prefix, layer):
    head_dim = model.tensors[prefix + "attn_output.weight"].columns // model.heads
    found = head_facts(model, layer, model.key_heads, head_dim)
    found |= {17: bits(model.growth_rate), 18: model.growth_period, 23: model.recurrence is not None}
    if prefix + "attn_q_norm.weight" in model.tensors:
        found[2] = bits(model.epsilon)
    return found


def layer_facts(model):
    """Those of each step, for any model but GPT-2."""
    norm, residual, steps = {2: bits(model.epsilon)}, {3: multiplier(model.residual_scale)}, []
    block = {4: 2 if uses_gelu(model) else 1}
    after = norm if model.architecture == "gemma3" else {}
    if model.experts:
        shared = 2 if "blk.0.ffn_gate_inp_shexp.weight" in model.tensors else 0
        block |= {19: model.experts, 20: model.chosen, 21: shared, 22: model.normalises}
    for i, layer in enumerate(model.layers):
        prefix = f"blk.{i}."
        mixer = recurrent_facts(model, prefix) if layer.recurs else [attention_facts(model, prefix, layer)]
        steps += [norm, *mixer, after, residual, norm, block, after, residual]
    return steps


def facts(model):
    """The pairs of number and value, in order."""
    steps = [
        {0: len(model.layers), 11: bits(model.cap), 12: multiplier(model.logit_scale)},
        {3: multiplier(model.embedding_scale)},
        *(model.family.steps(model) if model.family else layer_facts(model)),
        {2: bits(model.epsilon)},
    ]
    return [pair for step in steps if isinstance(step, dict) for pair in sorted(step.items()) if pair[1]]


def has_short_form(model):
    return model.architecture in SHORT_FORM and all(number < 12 for number, _ in facts(model))


def short_form(model):
    fields = struct.pack(
        "<8Q",
        model.heads,
        model.key_heads,
        2 if uses_gelu(model) else 1,
        model.architecture == "gpt2",
        model.architecture == "gemma3",
        *map(bits, (model.epsilon, model.scale, model.cap)),
    )
    for layer in model.layers:
        fields += struct.pack("<Q", layer.window)
        if layer.rope:
            fields += layer.rope.frequencies.tobytes()
    return fields


def fingerprint(model):
    fields = struct.pack("<2Q", tensors_hash(model), vocabulary_hash(model.vocabulary))
    if has_short_form(model):
        fields += short_form(model)
    else:
        fields += np.array(facts(model), "<u8").tobytes()
    return xxh3_128_hexdigest(
        fields + id_bytes(sorted(model.vocabulary.ends) + sorted(model.vocabulary.suppressed))
    )


def recurrent_state(model, ids):
    state = b""
    for layer, kept in zip(model.layers, forward(model, ids)[1], strict=True):
        if layer.recurs:
            history, s, _ = kept
            state += history.tobytes() + s.reshape(*s.shape[:2], -1, 16).swapaxes(1, 2).tobytes()
        elif isinstance(kept[0], Latents):
            state += b"".join(map(open_groups, kept[0].pools))
    return state


def open_groups(pool):
    count = 7 if pool.ratio == 4 else 127
    return np.pad(np.hstack([pool.values, pool.gates]), [(count, 0), (0, 0)])[-count:].tobytes()


def page_entries(pool, n):
    """Those that the page before position n completes, or zeros in place of one."""
    return pool.entries[(n - PAGE) // pool.ratio : n // pool.ratio].tobytes() or bytes(
        2 * pool.entries.shape[1]
    )


def page_state(model, cache, n):
    """The paged and the windowed state of the page before position n."""
    kinds, page = [b"", b""], slice(n - PAGE, n)
    for layer, (*kept, routes) in zip(model.layers, cache, strict=True):
        if kept and isinstance(kept[0], Latents):
            kinds[layer.window > 0] += kept[0].rows[page].tobytes()
            kinds[0] += b"".join(page_entries(pool, n) for pool in kept[0].pools)
        elif kept and not layer.recurs and model.kv == "q8":
            kinds[layer.window > 0] += q8_cache.page_bytes(*kept, page)
        elif kept and not layer.recurs:
            for k, v in zip(*kept, strict=True):
                kinds[layer.window > 0] += k[page].T.tobytes() + v[page].tobytes()
        if routes is not None:
            kinds[0] += routes[page].astype("<u2").tobytes()
    return kinds


def snapshots(model, ids, saved=()):
    """The name and the bytes of the file for each whole page of these ids. No window may span the context.

    The pages that end at the positions `saved` have the recurrent state.
    """
    owner = fingerprint(model).encode()
    _, cache = forward(model, ids)
    files = {}
    for n in range(PAGE, len(ids) + 1, PAGE):
        kinds = [*page_state(model, cache, n), recurrent_state(model, ids[:n]) if n in saved else b"", b""]
        prefix = id_bytes(ids[:n])
        seed = xxh3_64_intdigest(prefix)
        if kinds[1] or model.recurrence:
            entries = [(len(kind), xxh3_64_intdigest(kind, seed) if kind else 0) for kind in kinds]
            checked = b"".join(struct.pack("<QQ", *entry) for entry in entries)
            version, body = 2, checked + b"".join(kinds)
        else:
            version, checked, body = 1, kinds[0], kinds[0]
        checksum = xxh3_64_intdigest(checked, seed)
        header = struct.pack("<8sII32sQQQ", b"EADSNAP", version, 1, owner, n, len(body), checksum)
        files[f"{xxh3_128_hexdigest(prefix, xxh3_64_intdigest(owner))}.snapshot"] = header + prefix + body
    return files
