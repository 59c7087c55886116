"""numerics.md, "RoPE": the frequencies and the amplitude."""

import math
from typing import NamedTuple

import numpy as np

from .arithmetic import F


class Rope(NamedTuple):
    frequencies: np.ndarray
    amplitude: F = F(1)
    long_from: int = 0
    long_frequencies: np.ndarray | None = None


def power(b, e):
    result = 1.0
    for _ in range(64):
        if e >= 1:
            result, e = result * b, e - 1
        e, b = e * 2, math.sqrt(b)
    return result


def ln(x):
    x, e = math.frexp(x)
    x, result = 2 * x, e - 1.0
    for i in range(1, 53):
        x *= x
        if x >= 2:
            x, result = x / 2, result + 2.0**-i
    return result * float.fromhex("0x1.62e42fefa39efp-1")


def powers(base, width):
    return np.array([power(float(F(base)), float(F(2 * i / width))) for i in range(width // 2)], F)


def llama3_divisors(f, scaling):
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    turns = scaling["original_max_position_embeddings"] * f.astype(np.float64) / (2 * math.pi)
    blend = np.where(turns <= low, 0, (turns - low) / (high - low))
    return np.where(turns >= high, 1, 1 / ((1 - blend) / scaling["factor"] + blend)).astype(F)


def grow(s, factor):
    return 0.1 * float(F(s)) * ln(float(F(factor))) + 1


def yarn(base, width, settings):
    """`settings` have a folder's names."""
    factor, p = F(settings["factor"]), powers(base, width)

    def pair(key, default):
        turns = float(F(settings.get(key, default)))
        original = settings["original_max_position_embeddings"]
        return width * ln(original / (turns * 2 * math.pi)) / (2 * ln(float(F(base))))

    first, last = pair("beta_fast", 32), pair("beta_slow", 1)
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, width - 1)
    if last == first:
        last += 0.001
    kept = 1 - np.clip((np.arange(width // 2, dtype=F) - F(first)) / F(last - first), 0, 1)

    mscale, all_dim = settings.get("mscale"), settings.get("mscale_all_dim")
    grown = grow(mscale, factor) / grow(all_dim, factor) if mscale and all_dim else grow(1, factor)
    amplitude = settings.get("attention_factor", grown)
    return Rope(1 / (factor * p) * (1 - kept) + 1 / p * kept, F(amplitude))


def from_folder(config, head_dim):
    base, scaling = config["rope_theta"], config["rope_scaling"]
    width = int(head_dim * config.get("partial_rotary_factor", 1))
    p = powers(base, width)
    if not scaling:
        return Rope(1 / p)
    kind = scaling.get("rope_type", scaling.get("type"))
    if kind == "llama3":
        return Rope(1 / p / llama3_divisors(1 / p, scaling))
    if kind == "yarn":
        return yarn(base, width, scaling)
    original = config["original_max_position_embeddings"]
    amplitude = math.sqrt(1 + ln(float(F(config["max_position_embeddings"] / original))) / ln(original))
    short, long = (1 / (np.array(scaling[f"{name}_factor"], F) * p) for name in ("short", "long"))
    return Rope(short, F(amplitude), original, long)


def from_gguf(config, tensors, head_dim):
    base, width = config["rope.freq_base"], config.get("rope.dimension_count", head_dim)
    scaling = {k.removeprefix("rope.scaling."): v for k, v in config.items() if k.startswith("rope.scaling.")}
    if scaling.get("type") == "yarn":
        names = {
            "original_context_length": "original_max_position_embeddings",
            "yarn_log_multiplier": "mscale_all_dim",
        }
        settings = {names.get(key, key.removeprefix("yarn_")): value for key, value in scaling.items()}
        return yarn(base, width, settings | {"mscale": 1})
    f = 1 / powers(base, width)
    return Rope(f / tensors.get("rope_freqs.weight", F(1)) / F(scaling.get("factor", 1)))
