"""numerics.md, "Arithmetic". NumPy rounds each operation on float32 arrays once, as the page asks."""

import numpy as np

F = np.float32
LANES = 32


def constants(text):
    return [F(float.fromhex(word)) for word in text.split()]


EXP = constants("0x1.6a4efp-10 0x1.123982p-7 0x1.5558aep-5 0x1.555492p-3 0x1.fffffcp-2 1 1")
LOG = constants(
    "0x1.65fa8cp-4 -0x1.251226p-3 0x1.3180e8p-3 -0x1.535ad8p-3 "
    "0x1.98d312p-3 -0x1.0004acp-2 0x1.5556f2p-2 -0x1.fffffap-2"
)
TANH = constants("-0x1.768fbep-8 0x1.52503ap-6 -0x1.b84338p-5 0x1.11076p-3 -0x1.555534p-2")
SIN = constants("0x1.6e26dp-19 -0x1.a0216ap-13 0x1.11114p-7 -0x1.555556p-3")
COS = constants("0x1.93997ep-16 -0x1.6be7c2p-10 0x1.5554cap-5 -0x1.fffffep-2 1")
R, LOG2_E, LN2, LN2_EXCESS = constants("0x1.8p23 0x1.715476p0 0x1.62e43p-1 0x1.05c61p-29")
TWO_OVER_PI, *MINUS_HALF_PI = constants("0x1.45f306p-1 -0x1.921fb6p0 0x1.777a5cp-25 0x1.ee59dap-50")


def fma(a, b, c):
    """a * b + c with one rounding, where c is a scalar or has the shape of a * b.

    The product is exact in float64, but the sum is not, and rounding twice goes wrong if the first rounding
    lands halfway between two float32 values. Such a sum ends in 28 zero bits, even among the denormals.
    Those few are moved one step towards the exact sum, whose error comes from Knuth's two-sum.
    """
    product = np.multiply(a, b, dtype=np.float64, order="C")
    total = np.add(product, c, order="C")
    rounded = total.astype(F)
    doubtful = ((total.view(np.int64).astype(np.uint32) << 4 == 0) & (rounded != total)).ravel().nonzero()[0]
    if doubtful.size:
        p, t = product.take(doubtful), total.take(doubtful)
        part = t - p
        error = (p - (t - part)) + ((c.take(doubtful) if c.ndim else c) - part)
        rounded.put(doubtful, np.nextafter(t, t + np.sign(error) * np.abs(t)).astype(F))
    return rounded


def chain(a, b):
    """fma(a[i], b[i], ·) from zero, over the first axis."""
    total = F(0)
    for left, right in zip(a.astype(np.float64), b.astype(np.float64), strict=True):
        total = fma(left, right, total)
    return total


def cut(x, size, fill=0):
    """Cuts the last axis into pieces of `size`, and fills up the last piece."""
    padding = np.full((*x.shape[:-1], -x.shape[-1] % size), fill, x.dtype)
    return np.concatenate([x, padding], -1).reshape(*x.shape[:-1], -1, size)


def dot(a, b):
    lanes = chain(np.moveaxis(cut(a, LANES), -2, 0), np.moveaxis(cut(b, LANES), -2, 0))
    return fold(lanes)


def lane_sum(x):
    return fold(sum(np.moveaxis(cut(x, LANES), -2, 0)))


def fold(lanes):
    while w := lanes.shape[-1] // 2:
        lanes = lanes[..., :w] + lanes[..., w:]
    return lanes[..., 0]


def poly(terms, x):
    total = terms[0]
    for term in terms[1:]:
        total = fma(total, x, term)
    return total


def exp(x):
    inside = np.clip(x, -87, 88)
    n = fma(inside, LOG2_E, R) - R
    r = fma(n, LN2_EXCESS, fma(n, -LN2, inside))
    y = np.ldexp(poly(EXP, r), n.astype(np.int32))
    return np.where(x < -87, F(0), np.where(x > 88, F(np.inf), y))


def parts(e, f):
    return fma(e, LN2, fma(f * f, poly(LOG, f), f))


def log(x):
    b = x.view(np.int32) + (0x3F800000 - 0x3F3504F3)
    return parts(((b >> 23) - 127).astype(F), ((b & 0x7FFFFF) + 0x3F3504F3).view(F) - 1)


def softplus(x):
    r = exp(-np.abs(x))
    return np.maximum(x, 0) + np.where(r < 0.375, parts(np.zeros_like(r), r), log(1 + r))


def tanh(x):
    a = np.abs(x)
    small = fma(a * (a * a), poly(TANH, a * a), a)
    return np.copysign(np.where(a < 0.625, small, 1 - 2 / (exp(a + a) + 1)), x)


def sin_cos(x):
    n = fma(x, TWO_OVER_PI, R) - R
    r = x
    for piece in MINUS_HALF_PI:
        r = fma(n, piece, r)
    s, c = fma(r * (r * r), poly(SIN, r * r), r), poly(COS, r * r)
    quadrant = n.astype(np.int32) % 4
    return np.choose(quadrant, [s, c, -s, -c]), np.choose(quadrant, [c, -s, -c, s])
