"""Writes a BF16 GGUF with a named shape and random weights, for timing.

    python bench/make_model.py qwen3-0.6b model-bf16.gguf
    llama-quantize model-bf16.gguf model-q4_0.gguf Q4_0

Quantising with llama.cpp's own tool gives the mix of types that published files have. To time one type,
--type makes every matrix random blocks of it instead, and needs PYTHONPATH=tests.

gpt-oss's experts are always random MXFP4 blocks, so it needs PYTHONPATH=tests too. With --type Q8_0 it has
the published file's mix. --layers keeps some of a shape's layers, and the same share of its tokens, so that
the head keeps its usual part of the work.
"""

import argparse
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from model_families import Gemma4, add_gpt_oss_keys, gpt_oss_block
from numpy.typing import NDArray

ROUTER_SPREAD = 0.2  # gives a quarter of the experts half of the rows, as in Granite's real mixture
FAINT_ATTENTION = 1 / 64  # random attention averages the rows, until all of them choose the same experts
KEY_HEADS, RECURRENT_WIDTH, TAPS, INTERVAL = 16, 128, 4, 4  # of every Qwen3.5
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{{ m['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class Shape:
    """A model whose head is its embedding, unless it is gpt-oss."""

    architecture: str
    pre_tokenizer: str
    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    context: int
    rope_base: float
    epsilon: float
    experts: int = 0  # each as wide as `intermediate`
    chosen: int = 0
    value_heads: int = 0  # of Qwen3.5's recurrent layers
    mtp: bool = False
    gemma4: Gemma4 | None = None


QWEN35_SMALL = Shape("qwen35", "qwen35", 248320, 1024, 3584, 24, 8, 2, 256, 262144, 1e7, 1e-6, value_heads=16)
QWEN35_MEDIUM = replace(
    QWEN35_SMALL, hidden=2560, intermediate=9216, layers=32, heads=16, kv_heads=4, value_heads=32
)
SHAPES = {
    "qwen3-0.6b": Shape("qwen3", "qwen2", 151936, 1024, 3072, 28, 16, 8, 128, 40960, 1e6, 1e-6),
    "qwen3-8b": Shape("qwen3", "qwen2", 151936, 4096, 12288, 36, 32, 8, 128, 40960, 1e6, 1e-6),
    "llama-3.2-1b": Shape("llama", "llama-bpe", 128256, 2048, 8192, 16, 32, 8, 64, 131072, 5e5, 1e-5),
    # For weight types: eight layers of Llama-3.2-1B's widths, and so few tokens that the head hardly counts.
    "wide-layers": Shape("llama", "llama-bpe", 8192, 2048, 8192, 8, 32, 8, 64, 8192, 5e5, 1e-5),
    # Six of Qwen3-30B-A3B's 48 layers, and an eighth of its tokens, so that the head has its usual share.
    "qwen3-30b-a3b-layers": Shape(
        "qwen3moe", "qwen2", 18992, 2048, 768, 6, 32, 4, 128, 40960, 1e6, 1e-6, 128, 8
    ),
    "qwen3.5-0.8b": QWEN35_SMALL,
    "qwen3.5-0.8b-mtp": replace(QWEN35_SMALL, mtp=True),
    "qwen3.5-4b": QWEN35_MEDIUM,
    "qwen3.5-4b-mtp": replace(QWEN35_MEDIUM, mtp=True),
    "gemma-4-e2b": Shape(
        "gemma4",
        "qwen2",
        262144,
        1536,
        6144,
        35,
        8,
        1,
        256,
        131072,
        1e6,
        1e-6,
        gemma4=Gemma4(period=5, shared=20),
    ),
    "gpt-oss-20b": Shape("gpt-oss", "gpt-4o", 201088, 2880, 2880, 24, 64, 8, 64, 131072, 1.5e5, 1e-5, 32, 4),
    # For last_row.c: so few layers that the head is three quarters of a position's work.
    "four-layers": Shape("llama", "qwen2", 151936, 1024, 2816, 4, 16, 16, 64, 32768, 1e6, 1e-6),
}


def with_layers(shape: Shape, layers: int) -> Shape:
    """Sliding and global layers stay in their proportion, and Gemma 4 shares keys in whole periods."""
    if not 1 <= layers <= shape.layers:
        raise ValueError(f"--layers must be from 1 to {shape.layers}")
    gemma4 = shape.gemma4
    period = gemma4.period if gemma4 else 2 if shape.architecture == "gpt-oss" else 1
    if layers % period:
        raise ValueError(f"--layers must be a multiple of {period} for this shape")
    if gemma4:
        periods = layers * gemma4.shared // shape.layers // gemma4.period
        gemma4 = replace(gemma4, shared=periods * gemma4.period)
    tokens = 32 * math.ceil(shape.vocabulary * layers / shape.layers / 32)
    return replace(shape, layers=layers, vocabulary=tokens, gemma4=gemma4)


def byte_symbols() -> list[str]:
    """The character that byte-level BPE writes for each byte."""
    stand_ins = itertools.count(0x100)
    return [chr(b if 0x21 <= b <= 0x7E or (b >= 0xA1 and b != 0xAD) else next(stand_ins)) for b in range(256)]


def vocabulary(size: int) -> tuple[list[str], list[str]]:
    """Tokens and merges: the bytes, runs of lower-case letters (shortest first), the special tokens."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    runs = ("".join(run) for n in itertools.count(2) for run in itertools.product(letters, repeat=n))
    merged = list(itertools.islice(runs, size - 256 - len(SPECIAL_TOKENS)))
    return byte_symbols() + merged + SPECIAL_TOKENS, [f"{run[:-1]} {run[-1]}" for run in merged]


def hybrid_block(shape: Shape, layer: int, block: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Qwen3.5's, from Qwen3's."""
    block = {name.replace("ffn_norm", "post_attention_norm"): dims for name, dims in block.items()}
    block["attn_q"] = (2 * shape.heads * shape.head_dim, shape.hidden)
    if layer == shape.layers:
        norms = {f"nextn.{name}": (shape.hidden,) for name in ("enorm", "hnorm", "shared_head_norm")}
        return block | norms | {"nextn.eh_proj": (shape.hidden, 2 * shape.hidden)}
    if (layer + 1) % INTERVAL == 0:
        return block
    values = shape.value_heads * RECURRENT_WIDTH
    channels = 2 * KEY_HEADS * RECURRENT_WIDTH + values
    return {
        name: dims for name, dims in block.items() if name == "attn_norm" or not name.startswith("attn")
    } | {
        "attn_qkv": (channels, shape.hidden),
        "attn_gate": (values, shape.hidden),
        "ssm_beta": (shape.value_heads, shape.hidden),
        "ssm_alpha": (shape.value_heads, shape.hidden),
        "ssm_conv1d": (channels, TAPS),
        "ssm_a": (shape.value_heads,),
        "ssm_dt": (shape.value_heads,),
        "ssm_norm": (RECURRENT_WIDTH,),
        "ssm_out": (shape.hidden, values),
    }


def layer_block(shape: Shape, layer: int, block: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    if shape.value_heads:
        return hybrid_block(shape, layer, block)
    if shape.gemma4:
        return shape.gemma4.block(block, layer, shape.layers, shape.head_dim)
    return gpt_oss_block(block, shape.heads) if shape.architecture == "gpt-oss" else block


def tensor_shapes(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    q, kv = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    block = {
        "attn_norm": (shape.hidden,),
        "attn_q": (q, shape.hidden),
        "attn_k": (kv, shape.hidden),
        "attn_v": (kv, shape.hidden),
        "attn_output": (shape.hidden, q),
        "ffn_norm": (shape.hidden,),
    }
    stack, suffix = ((shape.experts,), "_exps") if shape.experts else ((), "")
    if shape.experts:
        block["ffn_gate_inp"] = (shape.experts, shape.hidden)
    block[f"ffn_gate{suffix}"] = (*stack, shape.intermediate, shape.hidden)
    block[f"ffn_up{suffix}"] = (*stack, shape.intermediate, shape.hidden)
    block[f"ffn_down{suffix}"] = (*stack, shape.hidden, shape.intermediate)
    if shape.architecture.startswith("qwen3"):
        block |= {"attn_q_norm": (shape.head_dim,), "attn_k_norm": (shape.head_dim,)}
    yield "token_embd.weight", (shape.vocabulary, shape.hidden)
    if shape.gemma4:
        yield from shape.gemma4.outer_tensors(shape.vocabulary, shape.hidden, shape.layers).items()
    ends = {"ssm_a": "", "ssm_dt": ".bias"}
    for layer in range(shape.layers + shape.mtp):
        for name, dims in layer_block(shape, layer, block).items():
            end = "" if name.endswith(".bias") else ends.get(name, ".weight")
            yield f"blk.{layer}.{name}{end}", dims
    yield "output_norm.weight", (shape.hidden,)
    if shape.architecture == "gpt-oss":
        yield "output.weight", (shape.vocabulary, shape.hidden)


def add_recurrence(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_rope_dimension_count(shape.head_dim // 4)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(TAPS)
    writer.add_ssm_state_size(RECURRENT_WIDTH)
    writer.add_ssm_group_count(KEY_HEADS)
    writer.add_ssm_time_step_rank(shape.value_heads)
    writer.add_ssm_inner_size(shape.value_heads * RECURRENT_WIDTH)
    writer.add_full_attention_interval(INTERVAL)
    if shape.mtp:
        writer.add_nextn_predict_layers(1)


def add_metadata(writer: gguf.GGUFWriter, name: str, shape: Shape) -> None:
    writer.add_name(f"{name} with random weights")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_block_count(shape.layers + shape.mtp)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    if shape.gemma4:
        shape.gemma4.add_keys(writer, shape.layers, shape.intermediate, shape.head_dim)
    else:
        writer.add_feed_forward_length(shape.intermediate)
        writer.add_key_length(shape.head_dim)
        writer.add_value_length(shape.head_dim)
    writer.add_rope_freq_base(shape.rope_base)
    writer.add_layer_norm_rms_eps(shape.epsilon)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.chosen)
        writer.add_expert_feed_forward_length(shape.intermediate)
    if shape.value_heads:
        add_recurrence(writer, shape)
    if shape.architecture == "gpt-oss":
        add_gpt_oss_keys(writer)

    tokens, merges = vocabulary(shape.vocabulary)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(shape.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in SPECIAL_TOKENS else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(merges)
    writer.add_bos_token_id(tokens.index("<|endoftext|>"))
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHATML)


def is_router(tensor: str) -> bool:
    return tensor.endswith("ffn_gate_inp.weight")


def uneven_router(rng: np.random.Generator, dims: tuple[int, ...]) -> NDArray[np.float32]:
    """Trained routers favour some experts. Here those with longer rows win more often."""
    gains = rng.lognormal(0, ROUTER_SPREAD, (dims[0], 1))
    return (0.02 * gains * rng.standard_normal(dims)).astype(np.float32)


def matrix_kind(shape: Shape, tensor: str, kind: str) -> str:
    if shape.architecture == "gpt-oss" and "_exps" in tensor:
        return "MXFP4"
    return "BF16" if tensor == "per_layer_model_proj.weight" else kind  # which llama-quantize leaves alone


def write_model(name: str, shape: Shape, path: Path, kind: str = "BF16") -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    add_metadata(writer, name, shape)
    for tensor, dims in tensor_shapes(shape):
        count = int(np.prod(dims))
        if len(dims) == 1 or is_router(tensor) or "conv1d" in tensor or tensor.endswith(".bias"):
            writer.add_tensor_info(tensor, dims, np.dtype(np.float32), 4 * count)
        else:
            number = gguf.GGMLQuantizationType[matrix_kind(shape, tensor, kind)]
            values, size = gguf.GGML_QUANT_SIZES[number]
            writer.add_tensor_info(tensor, dims, np.dtype(np.uint16), count // values * size, number)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    # Drawing from a table of normal values costs a fraction of drawing each weight afresh.
    rng = np.random.default_rng(0)
    normal = 0.02 * rng.standard_normal(1 << 16, np.float32)
    table: NDArray[np.uint16] = (normal.view(np.uint32) >> 16).astype(np.uint16)
    for tensor, dims in tensor_shapes(shape):
        if tensor.endswith(("ssm_a", "conv1d.weight")):
            writer.write_tensor_data(-rng.random(dims, np.float32))
        elif shape.gemma4 and tensor == "rope_freqs.weight":
            writer.write_tensor_data(shape.gemma4.rope_divisors())
        elif shape.architecture == "gpt-oss" and tensor.endswith(".bias"):
            writer.write_tensor_data(np.zeros(dims, np.float32))  # any other would pull all rows one way
        elif len(dims) == 1:
            is_faint = shape.experts and tensor.endswith("attn_norm.weight")
            writer.write_tensor_data(np.full(dims, FAINT_ATTENTION if is_faint else 1, np.float32))
        elif is_router(tensor):
            writer.write_tensor_data(uneven_router(rng, dims))
        elif (own_kind := matrix_kind(shape, tensor, kind)) == "BF16":
            writer.write_tensor_data(table[rng.integers(0, table.size, dims, np.uint16)])
        else:
            from support.tiny_random import random_blocks

            writer.write_tensor_data(random_blocks(own_kind, math.prod(dims[:-1]), dims[-1], tensor, 0.02))
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("out", type=Path, help="the GGUF file to write")
    parser.add_argument(
        "--type",
        default="BF16",
        choices=[t.name for t in gguf.GGMLQuantizationType],
        metavar="TYPE",
        help="of the matrices (%(default)s)",
    )
    parser.add_argument("--layers", type=int, metavar="N", help="keep only this many layers")
    args = parser.parse_args()
    try:
        shape = SHAPES[args.shape] if args.layers is None else with_layers(SHAPES[args.shape], args.layers)
        write_model(args.shape, shape, args.out, args.type)
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        parser.exit(1, f"cannot write {args.out}: {error.strerror or error}\n")


if __name__ == "__main__":
    main()
