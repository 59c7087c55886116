"""The layouts in which files hold a mixture's tensors. Each function starts from Qwen's."""

import re

import numpy as np

from support.tiny_random import Floats

Tensors = dict[str, Floats]
_EXPERT = re.compile(r"(.*\.experts)\.\d+\.(\w+)\.weight")


def _renamed(tensors: Tensors, names: dict[str, str]) -> Tensors:
    for old, new in names.items():
        tensors = {name.replace(old, new): values for name, values in tensors.items()}
    return tensors


def stacked(tensors: Tensors) -> Tensors:
    """As in a GGUF: one tensor for all experts' gates, one for their ups and one for their downs."""
    groups: dict[str, list[Floats]] = {}
    for name, values in tensors.items():
        groups.setdefault(_EXPERT.sub(r"\1.\2.weight", name), []).append(values)
    return {name: np.stack(group) if ".experts." in name else group[0] for name, group in groups.items()}


def fused(tensors: Tensors) -> Tensors:
    """As in the state dict of transformers 5."""
    tensors = stacked(tensors)
    for gate in [name for name in tensors if name.endswith(".experts.gate_proj.weight")]:
        stem = gate.removesuffix("gate_proj.weight")
        both = [tensors.pop(gate), tensors.pop(f"{stem}up_proj.weight")]
        tensors[f"{stem}gate_up_proj"] = np.concatenate(both, axis=1)
        tensors[f"{stem}down_proj"] = tensors.pop(f"{stem}down_proj.weight")
    return tensors


def as_published(family: str, tensors: Tensors) -> Tensors:
    if family == "mixtral":
        names = {".mlp.": ".block_sparse_moe.", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
        return _renamed(tensors, names)
    if family == "granitemoe":
        names = {
            ".mlp.gate.": ".block_sparse_moe.router.layer.",
            ".mlp.experts.gate_up_proj": ".block_sparse_moe.input_linear.weight",
            ".mlp.experts.down_proj": ".block_sparse_moe.output_linear.weight",
        }
        return _renamed(fused(tensors), names)
    return tensors


def plant_ties(tensors: Tensors) -> None:
    """Gives three experts the same logit, and so each pair of those that follow. Any count that a row chooses
    then parts some tie."""
    for name, router in tensors.items():
        if name.endswith((".mlp.gate.weight", "ffn_gate_inp.weight")):
            router[:] = router[[0, 0, 0, *(i - 1 + i % 2 for i in range(3, len(router)))]]
