"""The tensors and keys that make_model.py gives to Gemma 4's E sizes and to gpt-oss, beyond Llama's."""

from dataclasses import dataclass

import gguf
import numpy as np
from numpy.typing import NDArray

Block = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Gemma4:
    period: int  # every this many layers, one is global
    shared: int  # the last layers, which read earlier ones' keys and have a double feed-forward width
    global_head_dim: int = 512
    per_layer: int = 256  # the width of the embedding that each layer is fed
    window: int = 512
    sliding_rope_base: float = 1e4

    def is_global(self, layer: int) -> bool:
        return (layer + 1) % self.period == 0

    def widening(self, layer: int, layers: int) -> int:
        return 2 if layer >= layers - self.shared else 1

    def block(self, llama: Block, layer: int, layers: int, head_dim: int) -> Block:
        """A layer that shares keys keeps the tensors to make its own, as in most published files."""
        inner, hidden = llama["ffn_up"]
        inner *= self.widening(layer, layers)
        width = self.global_head_dim if self.is_global(layer) else head_dim
        q, kv = (llama[name][0] // head_dim * width for name in ("attn_q", "attn_k"))
        return llama | {
            "attn_q": (q, hidden),
            "attn_k": (kv, hidden),
            "attn_v": (kv, hidden),
            "attn_output": (hidden, q),
            "attn_q_norm": (width,),
            "attn_k_norm": (width,),
            "post_attention_norm": (hidden,),
            "ffn_gate": (inner, hidden),
            "ffn_up": (inner, hidden),
            "ffn_down": (hidden, inner),
            "post_ffw_norm": (hidden,),
            "inp_gate": (self.per_layer, hidden),
            "proj": (hidden, self.per_layer),
            "post_norm": (hidden,),
            "layer_output_scale": (1,),
        }

    def outer_tensors(self, vocabulary: int, hidden: int, layers: int) -> Block:
        return {
            "rope_freqs.weight": (self.global_head_dim // 2,),
            "per_layer_token_embd.weight": (vocabulary, layers * self.per_layer),
            "per_layer_model_proj.weight": (layers * self.per_layer, hidden),
            "per_layer_proj_norm.weight": (self.per_layer,),
        }

    def rope_divisors(self) -> NDArray[np.float32]:
        """Only the first quarter of a global head's pairs rotate."""
        divisors = np.full(self.global_head_dim // 2, 1e30, np.float32)
        divisors[: len(divisors) // 4] = 1
        return divisors

    def add_keys(self, writer: gguf.GGUFWriter, layers: int, inner: int, head_dim: int) -> None:
        writer.add_feed_forward_length([inner * self.widening(layer, layers) for layer in range(layers)])
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            writer.add_uint32(f"gemma4.{key}", self.global_head_dim)
            writer.add_uint32(f"gemma4.{key}_swa", head_dim)
        writer.add_rope_freq_base_swa(self.sliding_rope_base)
        writer.add_final_logit_softcapping(30)
        writer.add_sliding_window(self.window)
        writer.add_sliding_window_pattern([not self.is_global(layer) for layer in range(layers)])
        writer.add_shared_kv_layers(self.shared)
        writer.add_embedding_length_per_layer_input(self.per_layer)


def gpt_oss_block(mixture: Block, heads: int) -> Block:
    biases = {f"{name}.bias": dims[:-1] for name, dims in mixture.items() if len(dims) > 1}
    renamed = {name.replace("ffn_norm", "post_attention_norm"): dims for name, dims in mixture.items()}
    return renamed | biases | {"attn_sinks": (heads,)}


def add_gpt_oss_keys(writer: gguf.GGUFWriter) -> None:
    writer.add_sliding_window(128)
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(32)
    writer.add_rope_scaling_orig_ctx_len(4096)
