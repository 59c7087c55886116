"""Times a draw from given logits against llama.cpp's sampler chain, in one thread's processor time.

    pip install llama-cpp-python
    python bench/head_samplers.py

Both get 300 biases and top-p 0.95, at temperature 1 and with top-k off. Each is timed around one C call, so
filling llama.cpp's array of candidates is not counted. They take turns; a draw counts at its fastest try, and
draws are averaged, so that the head's slower path counts as often as it is taken.
"""

import argparse
import ctypes as c
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from programs import BUILD, BenchError, at_least, run_main

VOCAB, BIASES, TOP_P = 151936, 300, 0.95
Logits = NDArray[np.float32]
Sampler = Callable[[Logits, int], tuple[float, int]]  # from logits and a seed, to seconds and a token


class Rule(c.Structure):
    _fields_ = (
        ("temperature", c.c_float),
        ("top_k", c.c_uint32),
        ("top_p", c.c_float),
        ("min_p_and_penalties", c.c_float * 4),
        ("bias", c.c_void_p),
        ("n_bias", c.c_size_t),
        ("seed", c.c_uint64),
        ("processed_logprobs", c.c_bool),
    )


class Row(c.Structure):
    _fields_ = (("want", c.c_int), ("rule", c.POINTER(Rule)), ("zeros", c.c_char * 256))


class Options(c.Structure):
    _fields_ = (
        ("n_logits", c.c_size_t),
        ("vocab", c.c_size_t),
        ("scale", c.c_float),
        ("cap", c.c_float),
        ("threads", c.c_size_t),
        ("zeros", c.c_char * 256),
    )


def eadem_sampler(library: Path, bias: NDArray[np.void]) -> Sampler:
    try:
        lib = c.CDLL(str(library))
    except OSError as error:
        raise BenchError(f"{error}; run `make`") from error
    head, token, message = c.c_void_p(), c.c_int32(), c.create_string_buffer(512)
    if lib.ead_head_create(c.byref(Options(VOCAB, 0, 1, 0, 1)), c.byref(head), message):
        raise BenchError(message.value.decode())
    lib.ead_rule_defaults.restype = Rule
    rule = lib.ead_rule_defaults()
    rule.top_p, rule.bias, rule.n_bias = TOP_P, bias.ctypes.data, len(bias)
    want_token, f32 = 1, 0
    row = Row(want_token, c.pointer(rule))
    rest = (f32, c.c_size_t(VOCAB), c.byref(row), c.c_size_t(1), c.byref(token), None, message)

    def draw(logits: Logits, seed: int) -> tuple[float, int]:
        rule.seed = seed
        fresh = logits.copy()  # as warm in the cache as llama.cpp's candidates
        pointer = c.c_void_p(fresh.ctypes.data)
        start = time.thread_time()
        status = lib.ead_head_from_logits(head, pointer, *rest)
        seconds = time.thread_time() - start
        if status:
            raise BenchError(message.value.decode())
        return seconds, token.value

    return draw


def llama_sampler(bias: NDArray[np.void]) -> Sampler:
    try:
        import llama_cpp as ll
    except ImportError as error:
        raise BenchError("this needs llama-cpp-python; install it with pip") from error
    print(f"llama-cpp-python {ll.__version__}")
    chain = ll.llama_sampler_chain_init(ll.llama_sampler_chain_default_params())
    for sampler in (
        ll.llama_sampler_init_logit_bias(
            VOCAB, len(bias), bias.ctypes.data_as(c.POINTER(ll.llama_logit_bias))
        ),
        ll.llama_sampler_init_top_p(TOP_P, 1),
        ll.llama_sampler_init_dist(0),
    ):
        ll.llama_sampler_chain_add(chain, sampler)
    candidates = np.zeros(VOCAB, [("id", "i4"), ("logit", "f4"), ("p", "f4")])
    ids = np.arange(VOCAB, dtype=np.int32)

    def draw(logits: Logits, _: int) -> tuple[float, int]:
        candidates["id"], candidates["logit"], candidates["p"] = ids, logits, 0
        data = candidates.ctypes.data_as(c.POINTER(ll.llama_token_data))
        array = ll.llama_token_data_array(data, VOCAB, -1, False)
        pointer = c.byref(array)
        start = time.thread_time()
        ll.llama_sampler_apply(chain, pointer)
        return time.thread_time() - start, array.data[array.selected].id

    return draw


def make_logits(rng: np.random.Generator, peaked: bool) -> Logits:
    """Peaked logits follow Zipf's law at the top, as a trained model's do; flat ones are a random model's."""
    logits = rng.normal(0, 2 if peaked else 0.6, VOCAB).astype(np.float32)
    if peaked:
        logits[rng.choice(VOCAB, 200, replace=False)] = 20 - 2 * np.log(np.arange(1, 201))
    return logits


def nucleus(logits: Logits, bias: NDArray[np.void], share: float) -> NDArray[np.intp]:
    values = logits.astype(np.float64)
    values[bias["id"]] += bias["value"]
    order = np.argsort(-values)
    mass = np.cumsum(np.exp(values[order] - values.max()))
    return order[: int(np.searchsorted(mass, share * mass[-1])) + 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--library", type=Path, default=BUILD / "libeadem.so")
    parser.add_argument("--draws", type=at_least(1), default=400)
    parser.add_argument("--tries", type=at_least(1), default=3)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    bias = np.zeros(BIASES, [("id", "i4"), ("value", "f4")])
    bias["id"], bias["value"] = np.sort(rng.choice(VOCAB, BIASES, replace=False)), rng.uniform(-3, 3, BIASES)
    samplers = [eadem_sampler(args.library, bias), llama_sampler(bias)]
    print(f"{'logits':8}{'kept':>8}{'Eadem':>12}{'its slowest':>14}{'llama.cpp':>12}{'ratio':>8}")
    for name in ("peaked", "flat"):
        logits = make_logits(rng, name == "peaked")
        allowed = set(nucleus(logits, bias, TOP_P + 0.002).tolist())
        best = np.full((len(samplers), args.draws), np.inf)
        for seed, _, which in np.ndindex(args.draws, args.tries, len(samplers)):
            seconds, token = samplers[which](logits, seed)
            if token not in allowed:
                raise BenchError(f"{('Eadem', 'llama.cpp')[which]} drew {token}, which top-p drops")
            best[which, seed] = min(best[which, seed], 1e6 * seconds)
        ours, theirs = best.mean(axis=1)
        print(
            f"{name:8}{len(nucleus(logits, bias, TOP_P)):8}{ours:9.0f} us{best[0].max():11.0f} us"
            f"{theirs:9.0f} us{theirs / ours:7.1f}x"
        )


if __name__ == "__main__":
    run_main(main)
