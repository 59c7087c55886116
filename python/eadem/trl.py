"""Rollouts for TRL's GRPOTrainer."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Unpack

import torch

from eadem._engine import Engine
from eadem._errors import ArgumentError, UnsupportedError
from eadem._replies import Rollouts
from eadem._requests import Settings, derive_seed, given, is_conversation
from eadem._training import Weights, end_settings, merged_state_dict

if TYPE_CHECKING:
    from eadem.ray import Cluster

__all__ = ["RolloutFunc", "merged_state_dict"]

_COMPARED = 4  # replies of each call whose logprobs the trainer computes too
_RENAMED = {"max_new_tokens": "max_tokens", "min_new_tokens": "min_tokens"}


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


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Dropout would add its own difference, and move the trainer's random state."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


class RolloutFunc:
    """A `rollout_func` for GRPOTrainer, on an Engine or a Cluster that has loaded the trainer's model.

    It samples as GRPOConfig says; `settings` add to that, such as a constraint. `last` holds the latest
    rollouts, whose records replay them.
    """

    def __init__(self, engine: Engine | Cluster, **settings: Unpack[Settings]) -> None:
        self.engine = engine
        self.last: Rollouts | None = None
        self._settings = given(settings, Settings.__optional_keys__)
        self._weights = Weights(engine)
        self._step: tuple[Any, int] = None, 0
        self._calls: Counter[bool] = Counter()

    def _log_difference(self, trainer: Any, model: Any, rollouts: Rollouts) -> None:
        """Raw logprobs are compared, since the trainer applies no filter."""
        replies = [reply for reply in rollouts[:: -(-len(rollouts) // _COMPARED)] if reply.ids]
        sequences = [
            reply.prompt_ids + reply.ids[:-1] for reply in replies
        ]  # the last id may lie past the context
        scored = self.engine.rollout(sequences, max_tokens=0, prompt_logprobs=True, lora=self._weights.lora)
        differences = []
        with torch.no_grad(), _evaluating(model), trainer.accelerator.autocast():
            for reply, ours in zip(replies, scored, strict=True):
                ids, first = torch.tensor(ours.prompt_ids, device=model.device), len(reply.prompt_ids)
                logits = model(ids[None], use_cache=False).logits[0, first - 1 : -1].float()
                theirs = -torch.nn.functional.cross_entropy(logits, ids[first:], reduction="none")
                differences.append(
                    (theirs.cpu() - torch.tensor(ours.record["prompt_logprobs"][first:])).abs()
                )
        if differences and len(joined := torch.cat(differences)):
            metrics = trainer._metrics["train" if model.training else "eval"]
            metrics["sampling/sampling_logp_difference/mean"].append(joined.mean().item())
            metrics["sampling/sampling_logp_difference/max"].append(joined.max().item())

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
            **end_settings(own, list(trainer.eos_token_ids)),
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
        model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
        self._weights.sync(model, trainer.state.global_step)
        options["lora"] = self._weights.lora
        self.last = self.engine.rollout(groups, **options)
        self._log_difference(trainer, model, self.last)
        return {
            "prompt_ids": [list(reply.prompt_ids) for reply in self.last],
            "completion_ids": [list(reply.ids) for reply in self.last],
            "logprobs": [reply.logprobs.tolist() for reply in self.last if reply.logprobs is not None],
        }
