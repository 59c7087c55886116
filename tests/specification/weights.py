"""numerics.md, "Weights as loaded" and "Products"."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type
from gguf.quants import IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS, IQ4_NL, MXFP4

from .arithmetic import F, chain, fma

FLOATS = (Type.F32, Type.F16, Type.BF16)
BLOCK = 32
SEGMENT = 256
TINY = 2.0**-100
ROWS_AT_ONCE = 384  # keeps the running sums in the processor's cache


def widen(kind, data):
    if kind == Type.BF16:
        return (data.view("<u2").astype(np.uint32) << 16).view(F)
    return data.view("<f2" if kind == Type.F16 else "<f4").astype(F)


def unpack(data, width, run):
    """Fields of `width` bits. Each `run` of bytes gives all its lowest fields, then the next, and so on."""
    shifts = np.arange(0, 8, width, dtype=np.uint8)[:, None]
    fields = data.reshape(len(data), -1, 1, run) >> shifts & (1 << width) - 1
    return fields.reshape(len(data), -1).astype(np.int16)


def fields_of(words, width, count):
    """The lowest `count` fields of `width` bits in each word, side by side."""
    fields = words[..., None].astype(np.int64) >> width * np.arange(count) & (1 << width) - 1
    return fields.reshape(len(words), -1)


def from_grid(owner, entries):
    """The values of those entries in one of GGUF's grids, side by side."""
    owner.init_grid()
    return owner.grid.reshape(owner.grid_shape).astype(np.int16)[entries].reshape(len(entries), -1)


def even_signs(sevens):
    """Eight signs for each field of seven bits, of which an even number are negative."""
    signs = 1 - 2 * (sevens[..., None] >> np.arange(7) & 1)
    return np.concatenate([signs, signs.prod(-1, keepdims=True)], -1).reshape(len(sevens), -1)


def decode(kind, b):
    """The q, scale and min (or None) of GGUF's blocks, which are the rows of `b`."""

    def half(offset):
        return widen(Type.F16, b[:, offset : offset + 2])

    def words(first, end, dtype):
        return np.ascontiguousarray(b[:, first:end]).view(dtype)

    def odd(scales):
        return (1 + 2 * scales).astype(np.int16)

    match kind:
        case Type.Q8_0:
            return b[:, 2:].view(np.int8), half(0), None
        case Type.Q4_0:
            return unpack(b[:, 2:], 4, 16) - 8, half(0), None
        case Type.Q5_0:
            return unpack(b[:, 6:], 4, 16) + 16 * unpack(b[:, 2:6], 1, 1) - 16, half(0), None
        case Type.IQ4_NL:
            return np.array(IQ4_NL.kvalues)[unpack(b[:, 2:], 4, 16)], half(0), None
        case Type.Q4_1:
            return unpack(b[:, 4:], 4, 16), half(0), half(2)
        case Type.Q5_1:
            return unpack(b[:, 8:], 4, 16) + 16 * unpack(b[:, 4:8], 1, 1), half(0), half(2)
        case Type.Q4_K | Type.Q5_K:
            scales = np.hstack([b[:, 4:8] & 63, b[:, 12:16] & 15 | b[:, 4:8] >> 6 << 4])
            minima = np.hstack([b[:, 8:12] & 63, b[:, 12:16] >> 4 | b[:, 8:12] >> 6 << 4])
            q = unpack(b[:, -128:], 4, 32)
            if kind == Type.Q5_K:
                q += 16 * unpack(b[:, 16:48], 1, 32)
            return q, half(0) * scales, -half(2) * minima
        case Type.Q6_K:
            code = unpack(b[:, :128], 4, 64) + 16 * unpack(b[:, 128:192], 2, 32)
            return (code - 32) * b[:, 192:208].view(np.int8).repeat(16, 1), half(208).repeat(8, 1), None
        case Type.Q2_K:
            q = unpack(b[:, 16:80], 2, 32) * (b[:, :16] & 15).repeat(16, 1)
            return q, half(80).repeat(8, 1), -half(82) * (b[:, :16] >> 4)
        case Type.Q3_K:
            code = unpack(b[:, 32:96], 2, 32) + 4 * unpack(b[:, :32], 1, 32)
            scales = unpack(b[:, 96:104], 4, 8) + 16 * unpack(b[:, 104:108], 2, 4)
            return (code - 4) * (scales - 32).repeat(16, 1), half(108).repeat(8, 1), None
        case Type.IQ1_S:
            rest = words(34, 50, "<u2")
            values = from_grid(IQ1_S, b[:, 2:34] + 256 * fields_of(rest, 3, 4))
            q = 8 * values + np.where(rest >> 15, -1, 1).repeat(32, 1)
            return q, half(0) / 8 * odd(rest >> 12 & 7), None
        case Type.IQ1_M:
            nibbles, rest = unpack(b[:, 32:48], 4, 1), words(48, 56, "<u2")
            values = from_grid(IQ1_S, b[:, :32] + 256 * (nibbles & 7))
            q = 8 * values + np.where(nibbles & 8, -1, 1).repeat(8, 1)
            d = widen(Type.F16, (rest >> 12 << np.arange(0, 16, 4)).sum(1, keepdims=True).astype("<u2"))
            return q * odd(fields_of(rest, 3, 4)).repeat(16, 1), (d / 8).repeat(8, 1), None
        case Type.IQ2_XXS:
            pairs = words(2, 66, "<u4")
            entries, rest = fields_of(pairs[:, ::2], 8, 4), pairs[:, 1::2]
            q = from_grid(IQ2_XXS, entries) * even_signs(fields_of(rest, 7, 4))
            return q, half(0) / 8 * odd(rest >> 28), None
        case Type.IQ2_XS:
            both = words(2, 66, "<u2")
            q = from_grid(IQ2_XS, both & 511) * even_signs(both >> 9)
            return q * odd(unpack(b[:, 66:], 4, 1)).repeat(16, 1), (half(0) / 8).repeat(8, 1), None
        case Type.IQ2_S:
            sizes = from_grid(IQ2_S, b[:, 2:34] + 256 * unpack(b[:, 66:74], 2, 1))
            q = sizes * (1 - 2 * unpack(b[:, 34:66], 1, 1))
            return q * odd(unpack(b[:, 74:], 4, 1)).repeat(16, 1), (half(0) / 8).repeat(8, 1), None
        case Type.IQ3_XXS:
            rest = words(66, 98, "<u4")
            q = from_grid(IQ3_XXS, b[:, 2:66]) // 2 * even_signs(fields_of(rest, 7, 4))
            return q, half(0) / 2 * odd(rest >> 28), None
        case Type.IQ3_S:
            sizes = from_grid(IQ3_S, b[:, 2:66] + 256 * unpack(b[:, 66:74], 1, 1))
            signs = 1 - 2 * unpack(b[:, 74:106], 1, 1)
            return signs * sizes, half(0) * (1 + 2 * unpack(b[:, 106:], 4, 1)), None
        case Type.IQ4_XS:
            scales = unpack(b[:, 4:8], 4, 1) + 16 * unpack(b[:, 2:4], 2, 1)
            return np.array(IQ4_NL.kvalues)[unpack(b[:, 8:], 4, 16)], half(0) * (scales - 32), None
        case Type.MXFP4:
            scale = np.ldexp(F(1), b[:, :1].astype(np.int32) - 128)
            return np.array(MXFP4.kvalues)[unpack(b[:, 1:], 4, 16)], scale, None
    raise ValueError(f"{kind.name} is not in numerics 1")


def quantise_inputs(x):
    x = x.reshape(len(x), -1, BLOCK)
    m = np.abs(x).max(-1, keepdims=True)
    return np.where(m < TINY, 0, np.rint(x * (127 / m))), np.where(m < TINY, 0, m / 127)[..., 0]


@dataclass
class Matrix:
    kind: Type
    data: np.ndarray  # [row][byte], as GGUF has them

    @property
    def columns(self):
        weights, size = GGML_QUANT_SIZES[self.kind]
        return self.data.shape[1] // size * weights

    @cached_property
    def blocks(self):
        """q as [row][block][32], scale as [row][block], and min as [row][block][part of the block]."""
        rows = len(self.data)
        q, scale, low = decode(self.kind, self.data.reshape(-1, GGML_QUANT_SIZES[self.kind][1]))
        low = None if low is None else low.reshape(rows, self.columns // BLOCK, -1)
        return q.reshape(rows, -1, BLOCK), scale.reshape(rows, -1), low

    def rows(self, ids):
        if self.kind in FLOATS:
            return widen(self.kind, self.data[ids])
        q, scale, low = self.blocks
        minima = 0 if low is None else low[ids].repeat(BLOCK // low.shape[-1], -1)
        values = scale[ids, :, None] * q[ids].astype(F) + minima
        return values.reshape(len(ids), -1)

    def split(self, cuts):
        """Parts its rows, as np.split does."""
        return [Matrix(self.kind, rows) for rows in np.split(self.data, cuts)]

    def quantised(self, kind):
        if self.kind not in FLOATS or self.columns % BLOCK:
            return self
        x = widen(self.kind, self.data).reshape(-1, BLOCK)
        v = np.take_along_axis(x, np.abs(x).argmax(1)[:, None], 1)
        s = np.abs(v) / 127 if kind == Type.Q8_0 else v / -8
        y = np.where(np.abs(v) < TINY, 0, x * (1 / s))
        if kind == Type.Q8_0:
            # Adding a half is exact only in float64.
            codes = np.trunc(y.astype(np.float64) + np.copysign(0.5, y)).astype(np.int8).view(np.uint8)
        else:
            codes = np.minimum(y + 8.5, 15).astype(np.uint8)
            codes = codes[:, :16] | codes[:, 16:] << 4
        blocks = np.hstack([s.astype("<f2").view(np.uint8), codes])
        return Matrix(kind, blocks.reshape(len(self.data), -1))

    def product(self, x):
        """[position][input] to [position][row]."""
        segment_sum = self.float_sum if self.kind in FLOATS else self.block_sum
        segments = [slice(at, at + SEGMENT) for at in range(0, self.columns, SEGMENT)]
        totals = []
        for first in range(0, len(self.data), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            totals.append(sum(segment_sum(rows, inputs, x[:, inputs]) for inputs in segments))
        return np.hstack(totals)

    def float_sum(self, rows, inputs, x):
        w = widen(self.kind, self.data[rows])[:, inputs]
        return chain(w.T.copy()[:, None, :], x.T[:, :, None])

    def block_sum(self, rows, inputs, x):
        q, scale, low = self.blocks
        x_q, x_scale = quantise_inputs(x)
        total = F(0)
        for i in range(x_q.shape[1]):
            block = inputs.start // BLOCK + i
            # These integers stay under 2^24, so float32 adds them exactly in any order.
            dots = np.einsum("pi,ri->pr", x_q[:, i], q[rows, block].astype(F))
            total = fma(dots, scale[rows, block] * x_scale[:, i, None], total)
            if low is not None:
                for part, x_part in enumerate(np.split(x_q[:, i], low.shape[-1], -1)):
                    total = fma(low[rows, block, part], (x_scale[:, i] * x_part.sum(-1))[:, None], total)
        return total


def from_mxfp4(pairs, exponents):
    """The matrix of a folder's two tensors of bytes, with GGUF's blocks."""
    codes = unpack(pairs.reshape(-1, BLOCK // 2), 4, 1).astype(np.uint8)
    blocks = np.hstack([exponents.reshape(-1, 1), codes[:, :16] | codes[:, 16:] << 4])
    return Matrix(Type.MXFP4, blocks.reshape(-1, exponents.shape[-1] * blocks.shape[1]))


def fp8_values(codes):
    sign, e, m = np.where(codes < 128, 1.0, -1.0), (codes >> 3 & 15).astype(int), codes & 7
    magnitude = np.where(e == 0, m * 2.0**-9, (8 + m) * 2.0 ** (e - 10))
    return np.where(codes & 127 == 127, np.nan, sign * magnitude).astype(F)


def decode_fp8(codes, scales, block):
    """`block` is the rows and the columns that share a scale."""
    rows, columns = (np.arange(n) // size for n, size in zip(codes.shape, block, strict=True))
    bits = (fp8_values(codes) * scales[np.ix_(rows, columns)]).view(np.uint32)
    halves = (bits + 0x7FFF + (bits >> 16 & 1) >> 16).astype("<u2")
    return Matrix(Type.BF16, halves.view(np.uint8))
