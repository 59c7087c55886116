"""Random LoRA adapters in PEFT's format, for any model that transformers can describe."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

_NOT_PROJECTIONS = re.compile(
    r"embed|wte|wpe|lm_head|expert|router|\.gate\.|input_linear|output_linear|mtp\.|visual"
)


def projections(folder):
    """Each module's name as PEFT has it, with its outputs and inputs."""
    found = {}
    for path in sorted(Path(folder).glob("*.safetensors")):
        with safe_open(path, "np") as file:
            for name in file.keys():  # noqa: SIM118
                shape = file.get_slice(name).get_shape()
                if len(shape) == 2 and name.endswith(".weight") and not _NOT_PROJECTIONS.search(name):
                    found[name.removesuffix(".weight")] = shape[::-1] if ".c_" in name else shape
    return found


def state_dict(
    folder: str | Path, seed: int, rank: int = 8, targets: str = "", strength: float = 0.3
) -> dict[str, Any]:
    """`targets` is a pattern of the modules' names."""
    random, state = np.random.default_rng(seed), {}
    for name, (outputs, inputs) in projections(folder).items():
        if re.search(targets, name):
            key = f"base_model.model.{name}.lora_"
            state[key + "A.weight"] = random.normal(0, inputs**-0.5, (rank, inputs)).astype(np.float32)
            state[key + "B.weight"] = random.normal(0, strength * rank**-0.5, (outputs, rank)).astype(
                np.float32
            )
    return state


def config(state: dict[str, Any], **changes: Any) -> dict[str, Any]:
    rank = next(len(value) for name, value in state.items() if ".lora_A." in name)
    modules = sorted({name.removeprefix("base_model.model.").partition(".lora_")[0] for name in state})
    return {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": modules} | changes


def save(state, path, **changes):
    path.mkdir(parents=True, exist_ok=True)
    save_file(state, path / "adapter_model.safetensors")
    (path / "adapter_config.json").write_text(json.dumps(config(state, **changes)))
    return path


def write(folder, path, seed=0, **options):
    return save(state_dict(folder, seed, **options), path)


def merge(folder, state, scale=1.0):
    """The folder's float32 weights with the adapter added to them."""
    merged = {}
    for path in Path(folder).glob("*.safetensors"):
        with safe_open(path, "np") as file:
            merged |= {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    for key, down in state.items():
        if ".lora_A." in key:
            name = key.removeprefix("base_model.model.").replace(".lora_A", "")
            change = scale * state[key.replace("_A.", "_B.")] @ down
            merged[name] = merged[name] + (change.T if ".c_" in name else change)
    return merged
