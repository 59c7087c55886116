"""Times OpenVINO GenAI on a GGUF, with the flags and the output of llama-bench, as a peer for compare.py.

    python bench/compare.py model.gguf --peer 'openvino=/path/to/python bench/openvino_peer.py'

That Python needs the package openvino-genai. Its telemetry is never imported.
"""

import argparse
import importlib
import json
import sys
import time
from typing import Any

import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-m", required=True, help="a GGUF file")
    parser.add_argument("-t", type=int, required=True, help="threads")
    parser.add_argument("-p", type=int, required=True, help="tokens to prefill")
    parser.add_argument("-n", type=int, required=True, help="tokens to decode")
    parser.add_argument("-r", type=int, required=True, help="repetitions")
    parser.add_argument("-o", choices=["json"])
    parser.add_argument(
        "--set", action="append", default=[], metavar="PROPERTY=VALUE", help="for the pipeline"
    )
    args = parser.parse_args()

    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None
    openvino, genai = map(importlib.import_module, ("openvino", "openvino_genai"))
    properties = dict(setting.split("=", 1) for setting in args.set)
    pipeline = genai.LLMPipeline(args.m, "CPU", INFERENCE_NUM_THREADS=args.t, **properties)
    rng = np.random.default_rng(0)

    def seconds(prompt: int, reply: int) -> float:
        """Each prompt is new, so that none is cached."""
        ids = openvino.Tensor(rng.integers(256, 8000, (1, prompt), dtype=np.int64))
        config = genai.GenerationConfig(max_new_tokens=reply, ignore_eos=True)
        start = time.perf_counter()
        pipeline.generate(ids, config)
        return time.perf_counter() - start

    tests = []
    if args.p:
        tests.append({"n_gen": 0, "samples_ts": [args.p / seconds(args.p, 1) for _ in range(args.r)]})
    if args.n:
        tests.append({"n_gen": args.n, "samples_ts": [args.n / seconds(1, args.n) for _ in range(args.r)]})
    print(json.dumps(tests))


if __name__ == "__main__":
    main()
