"""Seeded weights and quantised blocks.

Everything comes from SplitMix64 and exactly rounded arithmetic, because NumPy does not promise that its
own distributions stay the same from one version to the next.
"""

import hashlib
import math
from typing import NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def words(seed: str | int, count: int) -> NDArray[np.uint64]:
    start = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8], "little")
    z = np.uint64(start) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: NDArray[np.uint64] = z ^ (z >> np.uint64(31))
    return mixed


def random_bytes(seed: str | int, count: int) -> NDArray[np.uint8]:
    return words(seed, -(-count // 8)).astype("<u8").view(np.uint8)[:count]


def random_floats(seed: str | int, shape: tuple[int, ...], std: float, mean: float = 0.0) -> Floats:
    """Bell-shaped values of at most eight significant bits, which both BF16 and F16 hold exactly."""
    draws = random_bytes(seed, 4 * math.prod(shape)).reshape(4, *shape)
    centred = draws.sum(axis=0, dtype=np.int32) - 510  # within 510 of zero, with a deviation of 147.8
    gain = std / 147.8
    step = math.ldexp(1, math.frexp(abs(mean) + 510 * gain)[1] - 8)
    values: Floats = (np.rint((mean + centred * gain) / step) * step).astype(np.float32)
    return values


class Block(NamedTuple):
    """Where a block keeps its scales. Every other bit of a block may take any value."""

    scale_at: int
    spread: float  # the deviation of the weights when the scale is 1 and the other bits are random
    offset: float = 0.0  # the second field, in scales, that centres the weights; 0 if there is none


BLOCKS = {
    "Q4_0": Block(0, 4.6),
    "Q4_1": Block(0, 4.6, -7.5),
    "Q5_0": Block(0, 9.2),
    "Q5_1": Block(0, 9.2, -15.5),
    "Q8_0": Block(0, 74),
    "Q4_K": Block(0, 258, 7.5),
    "Q5_K": Block(0, 527, 15.5),
    "Q6_K": Block(208, 1366),
    "IQ4_NL": Block(0, 67),
    "Q2_K": Block(80, 13.9, 1.5),
    "Q3_K": Block(108, 43),
    "IQ1_S": Block(0, 7.21),
    "IQ1_M": Block(48, 7.19),
    "IQ2_XXS": Block(0, 53.1),
    "IQ2_XS": Block(0, 55.7),
    "IQ2_S": Block(0, 56.5),
    "IQ3_XXS": Block(0, 142),
    "IQ3_S": Block(0, 137),
    "IQ4_XS": Block(0, 1250),
    "MXFP4": Block(0, 5.9),
}


def random_blocks(
    kind: str, rows: int, columns: int, seed: str | int = 0, std: float = 0.1
) -> NDArray[np.uint8]:
    """A raw [rows][bytes in a row] matrix of a type in BLOCKS, whose weights deviate by about `std`.

    Scales take both signs. The integers cover their whole range, even where a quantiser never goes (-128).
    """
    block = BLOCKS[kind]
    weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    if columns % weights:
        raise ValueError(f"a row of {columns} is not a whole number of {kind} blocks")
    count = rows * columns // weights
    raw = random_bytes(seed, count * size).reshape(count, size)
    magnitude, sign, skew = random_bytes(f"{seed} scales", 3 * count).reshape(3, count) / 256
    scale = std / block.spread * (0.5 + magnitude) * np.where(sign < 0.5, -1, 1)
    if kind == "MXFP4":  # whose scale is the nearest power of two, with no sign
        raw[:, block.scale_at] = np.frexp(scale * math.sqrt(2))[1] + 127
        return raw.reshape(rows, -1)
    if kind == "IQ1_M":  # whose scale is the top nibbles of four 16-bit words
        nibbles = scale.astype("<f2").view("<u2")[:, None] >> np.arange(0, 16, 4) & 15
        raw[:, block.scale_at + 1 :: 2] = raw[:, block.scale_at + 1 :: 2] & 15 | nibbles << 4
        return raw.reshape(rows, -1)
    fields = [scale, scale * block.offset * (0.9 + 0.2 * skew)] if block.offset else [scale]
    halves = np.stack(fields, axis=1).astype("<f2").view(np.uint8)
    raw[:, block.scale_at : block.scale_at + halves.shape[1]] = halves
    return raw.reshape(rows, -1)
