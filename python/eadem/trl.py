"""Rollouts for TRL's GRPOTrainer."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Unpack

import torch

from eadem._engine import Engine
from eadem._errors import ArgumentError, UnsupportedError
from eadem._replies import Rollouts
from eadem._requests import Settings, derive_seed, given, is_conversation

if TYPE_CHECKING:
    from eadem.ray import Cluster

_CONSTRAINTS = ("json_schema", "regex", "choice", "tools", "thinking_budget")
_RENAMED = {"max_new_tokens": "max_tokens", "min_new_tokens": "min_tokens"}


def _merged(module: Any) -> Any:
    """Merges on a copy: to merge in place and then unmerge would round the trainer's weights at each step."""
    if hasattr(module, "unload_and_optionally_merge_module"):
        return copy.deepcopy(module).unload_and_optionally_merge_module(True, False, None)
    if hasattr(module, "base_layer"):
        module = copy.deepcopy(module)
        module.merge()
        return module.get_base_layer()
    return module


def _is_plain_lora(module: Any) -> bool:
    return (
        type(module) is getattr(sys.modules.get("peft.tuners.lora"), "Linear", None)
        and type(module.base_layer) is torch.nn.Linear
        and not (module.lora_variant or module.merged or any(module.lora_bias.values()))
    )


def _lora_weight(module: Any) -> Any:
    """The usual case, in one pass over new memory where a copy and PEFT's merge make four."""
    weight = module.base_layer.weight
    for name in filter(module.lora_A.__contains__, module.active_adapters):
        down, up = module.lora_A[name].weight, module.lora_B[name].weight
        weight = torch.addmm(weight.to(up.dtype), up, down, alpha=module.scaling[name])
    return weight.detach().to("cpu", module.base_layer.weight.dtype)


def _parameters(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if _is_plain_lora(module):
        yield f"{prefix}weight", _lora_weight(module)
        if module.base_layer.bias is not None:
            yield f"{prefix}bias", module.base_layer.bias.detach().cpu()
        return
    module = _merged(module)
    for name, parameter in module.named_parameters(recurse=False):
        yield prefix + name, parameter.detach().cpu()
    for name, child in module.named_children():
        yield from _parameters(child, f"{prefix}{name}.")


def merged_state_dict(model: Any) -> dict[str, Any]:
    """A model's parameters under their plain names, with active PEFT adapters merged. It is not changed."""
    if hasattr(model, "get_base_model"):
        if model.active_peft_config.is_prompt_learning:
            raise UnsupportedError("a learnt prompt cannot be merged into the weights")
        model = model.get_base_model()
    with torch.no_grad():
        return dict(_parameters(model, ""))


def _refuse_unsupported(trainer: Any) -> None:
    reasons = {
        "use_vllm is set as well": trainer.args.use_vllm,
        "TRL would write the turns after a tool call itself": trainer.tools or trainer.environment_factories,
        "the model is sharded by FSDP or ZeRO-3": trainer.is_fsdp_enabled
        or getattr(trainer.accelerator.state.deepspeed_plugin, "zero_stage", 0) == 3,
        "it takes no images": hasattr(trainer.processing_class, "image_processor"),
    }
    for reason, applies in reasons.items():
        if applies:
            raise UnsupportedError(f"Eadem cannot make this trainer's rollouts: {reason}")


def _tokenize(prompt: Any, trainer: Any) -> list[int]:
    """By the trainer's tokenizer, so that it trains on the ids that it would have made itself."""
    if not is_conversation(prompt):
        return list(trainer.processing_class(text=prompt)["input_ids"])
    encoded = trainer.processing_class.apply_chat_template(
        prompt,
        chat_template=trainer.chat_template,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        **trainer.chat_template_kwargs,
    )
    return list(encoded["input_ids"])


class RolloutFunc:
    """A `rollout_func` for GRPOTrainer, on an Engine or a Cluster that has loaded the trainer's model.

    It samples as GRPOConfig says; `settings` add to that, such as a constraint. `last` holds the latest
    rollouts, whose records replay them.
    """

    def __init__(self, engine: Engine | Cluster, **settings: Unpack[Settings]) -> None:
        self.engine = engine
        self.last: Rollouts | None = None
        self._settings = given(settings, Settings.__optional_keys__)
        self._pushed: tuple[object, str] | None = None
        self._step: tuple[Any, int] = None, 0
        self._calls: Counter[bool] = Counter()

    def _push_weights(self, trainer: Any) -> None:
        model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
        # Loading a checkpoint changes the weights within a step. PyTorch counts such writes.
        stamp = trainer.state.global_step, [(p.data_ptr(), p._version) for p in model.parameters()]
        if self._pushed != (stamp, self.engine.info.fingerprint):
            self._pushed = stamp, self.engine.update_weights(merged_state_dict(model))

    def _next_seed(self, trainer: Any, base: int) -> int:
        """Calls count from each step's start, and evaluation's apart, so neither resuming nor evaluating
        moves the seeds of training."""
        state, training = trainer.state, trainer.model.training
        if self._step[0] is not state or self._step[1] != state.global_step:
            self._step, self._calls = (state, state.global_step), Counter()
        parts = state.global_step, int(training), self._calls[training], trainer.accelerator.process_index
        self._calls[training] += 1
        return functools.reduce(derive_seed, parts, base)

    def _options(self, trainer: Any) -> dict[str, Any]:
        extra = {_RENAMED.get(name, name): v for name, v in (trainer.args.generation_kwargs or {}).items()}
        try:
            own = given(extra, Settings.__optional_keys__) | self._settings
        except ArgumentError as error:
            error._prefix("generation_kwargs")
            raise
        return {
            "seed": trainer.args.seed,
            "max_tokens": trainer.max_completion_length,
            "temperature": trainer.temperature,
            "top_k": trainer.top_k,
            "top_p": trainer.top_p,
            "min_p": trainer.min_p,
            "repetition_penalty": trainer.repetition_penalty,
            "processed_logprobs": True,
            # The trainer takes a reply that ends otherwise than by its own end tokens to be truncated.
            "ignore_eos": not any(name in own for name in _CONSTRAINTS),
            **own,
            "stop_token_ids": [*trainer.eos_token_ids, *own.get("stop_token_ids", ())],
        }

    def __call__(self, prompts: list[Any], trainer: Any) -> dict[str, Any]:
        """Gives one completion for each entry, since the trainer has repeated each prompt already."""
        _refuse_unsupported(trainer)
        options = self._options(trainer)
        options["seed"] = self._next_seed(trainer, options["seed"])
        groups = [
            {"prompt_ids": _tokenize(prompt, trainer), "samples": len(list(repeats))}
            for prompt, repeats in itertools.groupby(prompts)
        ]
        self._push_weights(trainer)
        self.last = self.engine.rollout(groups, **options)
        return {
            "prompt_ids": [list(reply.prompt_ids) for reply in self.last],
            "completion_ids": [list(reply.ids) for reply in self.last],
            "logprobs": [reply.logprobs.tolist() for reply in self.last if reply.logprobs is not None],
        }
