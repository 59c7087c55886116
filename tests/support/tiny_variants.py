"""What each tiny model is: its dimensions, vocabulary and weights, apart from any file format."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from support.tiny_random import Floats, random_floats, words

MERGES = [
    merge.replace("_", "Ġ")
    for merge in (
        *("_ t", "h e", "_ a", "i n", "r e", "o n", "_t he", "e r", "_ s", "a t", "_ w", "_ o", "e n", "_ c"),
        *("i t", "i s", "a n", "o r", "e s", "_ b", "e d", "_ f", "in g", "_ p", "o u", "_a n", "a l", "a r"),
        *("_t o", "_ m", "_o f", "_ in", "_ d", "_ h", "_an d", "i c", "a s", "l e", "u s", "us er", "_ _"),
        "Ã ©",
    )
]
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS: list[str] = [*sorted(ByteLevel.alphabet()), *(m.replace(" ", "") for m in MERGES), *SPECIAL_TOKENS]
BOS_ID, EOS_ID = TOKENS.index("<|endoftext|>"), TOKENS.index("<|im_end|>")
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


@dataclass(frozen=True)
class Variant:
    family: str  # config.json's model_type, but gemma3 for gemma3_text
    hidden: int = 96
    intermediate: int = 160
    layers: int = 2
    heads: int = 3
    kv_heads: int = 1
    head_dim: int = 32
    vocab: int = len(TOKENS)  # rows of the head; those past the tokenizer's are padding
    context: int = 1024
    epsilon: float = 0.01  # so large that the wrong one shows in the logprobs
    tied: bool = False
    biases: bool = False  # Llama's attention_bias and mlp_bias
    rope_base: float = 5000.0
    rope_scaling: dict[str, Any] | None = None
    rotated: float = 1.0  # the share of a head
    window: int | None = None
    multimodal: bool = False
    own_keys: dict[str, Any] = field(default_factory=dict)  # those of config.json that only this family has
    # Mixtures only.
    experts: int = 0
    chosen: int = 0
    expert_inner: int = 0  # unless it is `intermediate`
    shared_inner: int = 0
    # Qwen3.5 only.
    interval: int = 0  # every this many layers one attends, and the others are recurrent
    key_heads: int = 2
    value_heads: int = 6
    key_dim: int = 32
    value_dim: int = 32
    taps: int = 4
    mtp: bool = False
    # Gemma only.
    local_rope_base: float = 10000.0
    window_pattern: int = 6  # every this many layers, one is global
    query_scalar: int = 256
    # What a folder puts before the name of each tensor but the head.
    prefix: str = "model."
    # Why llama.cpp's converter would lose part of this model, if it would.
    not_in_gguf: str | None = None


_GEMMA = Variant(
    "gemma3",
    layers=7,
    heads=2,
    head_dim=64,
    tied=True,
    rope_base=20000.0,
    rope_scaling={"rope_type": "linear", "factor": 8.0},
    window=37,
    local_rope_base=500.0,
    query_scalar=64,
)
_GPT2 = Variant("gpt2", intermediate=384, kv_heads=3, tied=True, prefix="")
_QWEN35 = Variant("qwen3_5", heads=4, kv_heads=2, head_dim=64, rotated=0.25, interval=2, mtp=True)
_GRANITE_MULTIPLIERS = {
    "embedding_multiplier": 0.7,
    "attention_multiplier": 0.14,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.1,
}

VARIANTS = {
    "llama": Variant("llama", hidden=288, intermediate=352, heads=9, kv_heads=3),
    "llama-tied": Variant("llama", kv_heads=3, tied=True, biases=True),
    "llama3": Variant(
        "llama",
        heads=4,
        kv_heads=2,
        head_dim=64,
        tied=True,
        rope_scaling={
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    ),
    "mistral": Variant("mistral", heads=4, kv_heads=2, head_dim=80),
    "mistral-window": Variant(
        "mistral", window=45, not_in_gguf="the llama architecture has no sliding window"
    ),
    "qwen2": Variant("qwen2", hidden=224, heads=7, vocab=333),
    "qwen3": Variant("qwen3", heads=4, kv_heads=2, head_dim=128, vocab=333, tied=True),
    "gemma3": _GEMMA,
    "gemma3-scalar": replace(
        _GEMMA,
        layers=4,
        window_pattern=2,
        window=75,
        query_scalar=40,
        not_in_gguf="GGUF has no key for query_pre_attn_scalar",
    ),
    # A GGUF of 62 layers is taken for the 27B model, whose scalar is hidden / heads rather than head_dim.
    "gemma3-deep": replace(_GEMMA, layers=62, intermediate=32, query_scalar=48),
    # Its config.json leaves out whatever has transformers' default value, as that of gemma-3-4b-it does.
    "gemma3-multimodal": replace(
        _GEMMA,
        hidden=64,
        layers=6,
        heads=8,
        kv_heads=4,
        head_dim=256,
        vocab=333,
        context=131072,
        epsilon=1e-6,
        rope_base=1e6,
        local_rope_base=1e4,
        query_scalar=256,
        multimodal=True,
        prefix="language_model.model.",
    ),
    "gpt2": _GPT2,
    "gpt2-prefixed": replace(_GPT2, prefix="transformer."),  # as distilgpt2 is stored
    "wide": Variant("llama", hidden=256, intermediate=768, heads=8, kv_heads=2, head_dim=64),
    "qwen2-yarn": Variant(
        "qwen2",
        rope_scaling={
            "rope_type": "yarn",
            "factor": 16.0,
            "original_max_position_embeddings": 64,
            "beta_fast": 4.0,
            "beta_slow": 0.5,
            "truncate": False,
        },
    ),
    "smollm3": Variant(
        "smollm3",
        layers=5,
        tied=True,
        own_keys={"no_rope_layers": [1, 1, 1, 0, 1], "use_sliding_window": False, "max_window_layers": 28},
    ),
    "granite": Variant(
        "granite",
        tied=True,
        biases=True,
        own_keys=_GRANITE_MULTIPLIERS,
    ),
    "ministral3": Variant(
        "ministral3",
        heads=4,
        kv_heads=2,
        rope_scaling={
            "rope_type": "yarn",
            "factor": 16.0,
            "original_max_position_embeddings": 64,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "mscale": 1.0,
            "mscale_all_dim": 0.7,
            "llama_4_scaling_beta": 0.3,
        },
        multimodal=True,
        prefix="language_model.model.",
    ),
    "phi3": Variant("phi3", hidden=192, heads=2, kv_heads=2, head_dim=96, intermediate=168, window=45),
    "phi4-mini": Variant(
        "phi3",
        tied=True,
        rotated=0.75,
        window=2048,
        rope_scaling={
            "rope_type": "longrope",
            "original_max_position_embeddings": 128,
            "short_factor": [1 + 0.1 * pair for pair in range(12)],
            "long_factor": [1.08 + 0.6 * pair for pair in range(12)],
        },
    ),
    "mixtral": Variant("mixtral", intermediate=64, experts=4, chosen=2),
    "qwen2-moe": Variant("qwen2_moe", experts=6, chosen=3, expert_inner=32, shared_inner=96),
    "qwen3-moe": Variant(
        "qwen3_moe",
        heads=4,
        kv_heads=2,
        experts=20,
        chosen=4,
        expert_inner=32,
        own_keys={"norm_topk_prob": True},
    ),
    "qwen3-moe-sparse": Variant(
        "qwen3_moe",
        layers=4,
        experts=5,
        chosen=1,
        expert_inner=40,
        own_keys={"decoder_sparse_step": 2, "mlp_only_layers": [3], "norm_topk_prob": False},
        not_in_gguf="GGUF has no keys for dense layers among the mixtures",
    ),
    "granite-moe": Variant(
        "granitemoe", intermediate=64, tied=True, experts=8, chosen=3, own_keys=_GRANITE_MULTIPLIERS
    ),
    "qwen35": replace(
        _QWEN35, layers=4, interval=4, tied=True, multimodal=True, prefix="model.language_model."
    ),
    "qwen35-moe": replace(
        _QWEN35, family="qwen3_5_moe", value_heads=4, experts=6, chosen=2, expert_inner=32, shared_inner=64
    ),
    # Its last layer is recurrent, and the value heads cross a panel.
    "qwen35-odd": replace(_QWEN35, layers=3, value_heads=18, key_dim=16, value_dim=48, taps=3, mtp=False),
}


def sequence(name: str, length: int = 200) -> list[int]:
    """Seeded ids, all within the tokenizer."""
    return [int(word) % len(TOKENS) for word in words(f"{name} ids", length)]


def mixes(v: Variant, layer: int) -> bool:
    in_step = (layer + 1) % v.own_keys.get("decoder_sparse_step", 1) == 0
    return v.experts > 0 and in_step and layer not in v.own_keys.get("mlp_only_layers", [])


def recurs(v: Variant, layer: int) -> bool:
    return v.interval > 0 and (layer + 1) % v.interval != 0


class _Builder:
    """Draws tensors that keep activations near 1, and give scores and logits a deviation of 2 to 3."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.variant = VARIANTS[name]
        self.tensors: dict[str, Floats] = {}

    def draw(self, tensor: str, shape: tuple[int, ...], std: float, mean: float = 0.0) -> None:
        self.tensors[tensor] = random_floats(f"{self.name} {tensor}", shape, std, mean)

    def linear(self, module: str, outputs: int, inputs: int, gain: float = 1.0, bias: bool = False) -> None:
        self.draw(f"{module}.weight", (outputs, inputs), gain / math.sqrt(inputs))
        if bias:
            self.draw(f"{module}.bias", (outputs,), 0.3)

    def conv1d(self, module: str, outputs: int, inputs: int, gain: float = 1.0) -> None:
        """GPT-2's linear layer, which is stored [inputs][outputs]."""
        self.draw(f"{module}.weight", (inputs, outputs), gain / math.sqrt(inputs))
        self.draw(f"{module}.bias", (outputs,), 0.3)

    def norm(self, module: str, size: int, gain: float = 1.0) -> None:
        implied = 1.0 if self.variant.family == "gemma3" or self.variant.interval else 0.0
        self.draw(f"{module}.weight", (size,), 0.2 * gain, gain - implied)
        if self.variant.family == "gpt2":
            self.draw(f"{module}.bias", (size,), 0.2)

    def gpt2(self) -> None:
        v = self.variant
        self.linear("wte", v.vocab, v.hidden, 2.5)
        self.linear("wpe", v.context, v.hidden, 2.5)
        for layer in range(v.layers):
            self.norm(f"h.{layer}.ln_1", v.hidden)
            self.conv1d(f"h.{layer}.attn.c_attn", 3 * v.hidden, v.hidden, 1.5)
            self.conv1d(f"h.{layer}.attn.c_proj", v.hidden, v.hidden, 0.5)
            self.norm(f"h.{layer}.ln_2", v.hidden)
            self.conv1d(f"h.{layer}.mlp.c_fc", v.intermediate, v.hidden)
            self.conv1d(f"h.{layer}.mlp.c_proj", v.hidden, v.intermediate)
        self.norm("ln_f", v.hidden)

    def feed_forward(self, module: str, inner: int) -> None:
        v = self.variant
        self.linear(f"{module}.gate_proj", inner, v.hidden, 1.0, v.biases)
        self.linear(f"{module}.up_proj", inner, v.hidden, 1.0, v.biases)
        self.linear(f"{module}.down_proj", v.hidden, inner, 1.0, v.biases)

    def mixture(self, module: str) -> None:
        v = self.variant
        self.linear(f"{module}.gate", v.experts, v.hidden, 2.0)
        for expert in range(v.experts):
            self.feed_forward(f"{module}.experts.{expert}", v.expert_inner or v.intermediate)
        if v.shared_inner:
            self.feed_forward(f"{module}.shared_expert", v.shared_inner)
            self.linear(f"{module}.shared_expert_gate", 1, v.hidden)

    def llama_layer(self, at: str) -> None:
        v = self.variant
        q, kv = v.heads * v.head_dim, v.kv_heads * v.head_dim
        qkv_bias = v.biases or v.family in ("qwen2", "qwen2_moe")
        self.norm(f"{at}.input_layernorm", v.hidden)
        self.linear(f"{at}.self_attn.q_proj", q, v.hidden, 1.5, qkv_bias)
        self.linear(f"{at}.self_attn.k_proj", kv, v.hidden, 1.5, qkv_bias)
        self.linear(f"{at}.self_attn.v_proj", kv, v.hidden, 1.0, qkv_bias)
        self.linear(f"{at}.self_attn.o_proj", v.hidden, q, 0.5, v.biases)
        if mixes(v, int(at.rpartition(".")[2])):
            self.mixture(f"{at}.mlp")
        else:
            self.feed_forward(f"{at}.mlp", v.intermediate)
        if v.family in ("qwen3", "qwen3_moe", "gemma3"):
            self.norm(f"{at}.self_attn.q_norm", v.head_dim, 1.5)
            self.norm(f"{at}.self_attn.k_norm", v.head_dim, 1.5)
        if v.family == "gemma3":
            # These two set what a layer adds. Holding the total down keeps a deep model from being chaotic.
            self.norm(f"{at}.post_attention_layernorm", v.hidden, 0.25 / math.sqrt(v.layers))
            self.norm(f"{at}.post_feedforward_layernorm", v.hidden, 0.7 / math.sqrt(v.layers))
            self.norm(f"{at}.pre_feedforward_layernorm", v.hidden)
        else:
            self.norm(f"{at}.post_attention_layernorm", v.hidden)

    def delta_net(self, module: str) -> None:
        """The heads' memories last from a few positions to a few hundred."""
        v = self.variant
        values = v.value_heads * v.value_dim
        channels = 2 * v.key_heads * v.key_dim + values
        for part, rows in {"qkv": channels, "z": values, "b": v.value_heads, "a": v.value_heads}.items():
            self.linear(f"{module}.in_proj_{part}", rows, v.hidden)
        self.draw(f"{module}.conv1d.weight", (channels, 1, v.taps), 0.6)
        self.draw(f"{module}.A_log", (v.value_heads,), 1.0, -1.0)
        self.draw(f"{module}.dt_bias", (v.value_heads,), 1.5, -2.0)
        self.draw(f"{module}.norm.weight", (v.value_dim,), 0.2, 1.0)
        self.linear(f"{module}.out_proj", v.hidden, values, 0.5)

    def hybrid_layer(self, at: str, is_recurrent: bool) -> None:
        v = self.variant
        self.norm(f"{at}.input_layernorm", v.hidden)
        self.norm(f"{at}.post_attention_layernorm", v.hidden)
        if v.experts:
            self.mixture(f"{at}.mlp")
        else:
            self.feed_forward(f"{at}.mlp", v.intermediate)
        if is_recurrent:
            self.delta_net(f"{at}.linear_attn")
            return
        for part, heads in {"q": 2 * v.heads, "k": v.kv_heads, "v": v.kv_heads}.items():
            self.linear(f"{at}.self_attn.{part}_proj", heads * v.head_dim, v.hidden)
        self.linear(f"{at}.self_attn.o_proj", v.hidden, v.heads * v.head_dim)
        self.norm(f"{at}.self_attn.q_norm", v.head_dim, 1.5)
        self.norm(f"{at}.self_attn.k_norm", v.head_dim, 1.5)

    def mtp(self) -> None:
        v = self.variant
        self.hybrid_layer("mtp.layers.0", is_recurrent=False)
        self.linear("mtp.fc", v.hidden, 2 * v.hidden)
        for norm in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
            self.norm(f"mtp.{norm}", v.hidden)

    def llama(self) -> None:
        v = self.variant
        # Gemma enlarges its embedding on the way in. At full size, every token would predict itself.
        shrink = 8.0 if v.family == "gemma3" else 1.0
        self.linear("embed_tokens", v.vocab, v.hidden, 2.5 / shrink)
        for layer in range(v.layers):
            if v.interval:
                self.hybrid_layer(f"layers.{layer}", recurs(v, layer))
            else:
                self.llama_layer(f"layers.{layer}")
        if v.mtp:
            self.mtp()
        self.norm("norm", v.hidden, shrink)
        if not v.tied:
            self.linear("lm_head", v.vocab, v.hidden, 2.5)

    def fuse(self, module: str, *parts: str) -> None:
        """In each layer, stacks these siblings of `module` to make it."""
        for layer in range(self.variant.layers):
            parent = f"layers.{layer}.{module.partition('.')[0]}"
            stack = [self.tensors.pop(f"{parent}.{part}.weight") for part in parts]
            self.tensors[f"layers.{layer}.{module}.weight"] = np.vstack(stack)


def weights(name: str) -> dict[str, Floats]:
    """The tensors in transformers' layout, under its names less the prefix. Experts lie as Qwen's do."""
    builder = _Builder(name)
    if builder.variant.family == "gpt2":
        builder.gpt2()
    else:
        builder.llama()
    if builder.variant.family == "phi3":
        builder.fuse("self_attn.qkv_proj", "q_proj", "k_proj", "v_proj")
        builder.fuse("mlp.gate_up_proj", "gate_proj", "up_proj")
    return builder.tensors


def fingerprint(name: str) -> str:
    """Changes when the weights do."""
    digest = hashlib.sha256()
    for tensor, values in sorted(weights(name).items()):
        digest.update(f"{tensor} {values.shape}".encode() + values.astype("<f4").tobytes())
    return digest.hexdigest()[:16]


@contextmanager
def shrunken(name: str) -> Iterator[str]:
    """Lends the name of a variant like this one, but with one narrow layer."""
    sizes = {"hidden": 32, "intermediate": 32, "layers": 1, "heads": 1, "kv_heads": 1, "head_dim": 32}
    with mock.patch.dict(VARIANTS, {"shrunken": replace(VARIANTS[name], context=8, **sizes)}):
        yield "shrunken"
