"""Runs llama.cpp's converter and library, from the checkout that EADEM_LLAMA_CPP names.

Each runs in a process of its own, since the converter brings its own gguf package and the library may abort.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import references, tiny

# The converter knows vocabularies by a hash, and the tiny one is no real model's. For Gemma 4 and GLM it
# would also insist on their own kind of tokenizer.
_CONVERT = """
import sys
sys.path[:0] = [sys.argv[1] + "/gguf-py", sys.argv.pop(1)]
import conversion.base, conversion.deepseek, conversion.gemma, convert_hf_to_gguf
pre = sys.argv.pop(1)
text = conversion.base.TextModel
text.get_vocab_base_pre = lambda self, tokenizer: pre
text._set_vocab_glm = conversion.gemma.Gemma4Model.set_vocab = text._set_vocab_gpt2
"""

# It takes DeepSeek V4's experts only as MXFP4.
_STACK_FLOAT_EXPERTS = """
def stack(self, layer, matrix, key):
    import numpy
    experts = range(self.hparams["n_routed_experts"])
    names = [f"layers.{layer}.ffn.experts.{expert}.{matrix}.weight" for expert in experts]
    eager = conversion.base.LazyTorchTensor.to_eager
    values = numpy.stack([eager(self.model_tensors[name]()).float().numpy() for name in names])
    self.gguf_writer.add_tensor(self.format_tensor_name(key, layer), values)
    return names
conversion.deepseek.DeepseekV4Model._write_mxfp4_expert_tensor = stack
"""

# The options pass through as bytes, more of them than either struct has, so only their defaults are used.
_SCORE = """
import ctypes as c, json, sys
library, file, ids = c.CDLL(sys.argv[1]), sys.argv[2].encode(), json.loads(sys.argv[3])
class Options(c.Structure):
    _fields_ = [("words", c.c_uint64 * 128)]
class Batch(c.Structure):
    _fields_ = [("count", c.c_int32), ("ids", c.c_void_p), ("unused", c.c_void_p * 4), ("wanted", c.c_void_p)]
def call(name, result, *args):
    function = getattr(library, "llama_" + name)
    function.restype = result
    return function(*args)
def handle(name, *args):
    return c.c_void_p(call(name, c.c_void_p, *args) or sys.exit(name + " failed"))
call("backend_init", None)
model = handle("model_load_from_file", file, call("model_default_params", Options))
context = handle("init_from_model", model, call("context_default_params", Options))
call("set_n_threads", None, context, 1, 1)
tokens, wanted = (c.c_int32 * len(ids))(*ids), (c.c_int8 * len(ids))(*[1] * len(ids))
batch = Batch(count=len(ids), ids=c.addressof(tokens), wanted=c.addressof(wanted))
if call("decode", c.c_int32, context, batch):
    sys.exit("decode failed")
rows = call("vocab_n_tokens", c.c_int32, handle("model_get_vocab", model))
sys.stdout.buffer.write(c.string_at(handle("get_logits", context), 4 * rows * len(ids)))
"""


class PeerError(Exception):
    """The converter or the library failed. The message is the end of its log."""


def source():
    if not os.environ.get("EADEM_LLAMA_CPP"):
        pytest.skip("set EADEM_LLAMA_CPP to llama.cpp's source folder")
    return Path(os.environ["EADEM_LLAMA_CPP"])


def _python(program, *args):
    done = subprocess.run([sys.executable, "-c", program, *args], capture_output=True, timeout=600)
    if done.returncode:
        raise PeerError(done.stderr.decode(errors="replace")[-3000:])
    return done.stdout


def converted(name, folder, out, *flags):
    """Converts the folder of the model `name` to the file `out`, with F32 where the converter allows it."""
    pre = "qwen35" if name == references.TRAINED.name else "gpt-2"
    program = _CONVERT + _STACK_FLOAT_EXPERTS * (name == "deepseek-v4-float") + "convert_hf_to_gguf.main()"
    _python(program, source(), pre, folder, "--outfile", out, "--outtype", "f32", *flags)
    return out


def converted_tiny(name, scratch, *flags, **changes):
    """A GGUF in `scratch` of a model of tiny.PUBLISHED, with these changes to its config.json.

    The folder has F32 for BF16, because DeepSeek V4's converter keeps BF16 whatever it is asked for.
    """
    folder = tiny.write_folder(name, scratch / name, "F32")
    tiny.edit_json(folder / "config.json", **changes)
    return converted(name, folder, scratch / f"{name}.gguf", *flags)


def logprobs(file, ids):
    """Those of ids[1:], of which there may be 512, by llama.cpp's own library."""
    library = source() / "build" / "bin" / "libllama.so"
    if not library.exists():
        pytest.skip(f"build llama.cpp with shared libraries, to make {library}")
    output = _python(_SCORE, library, file, json.dumps(ids[:-1]))
    logits = np.frombuffer(output, np.float32).reshape(len(ids) - 1, -1).astype(np.float64)
    return logits[np.arange(len(logits)), ids[1:]] - np.logaddexp.reduce(logits, axis=1)
