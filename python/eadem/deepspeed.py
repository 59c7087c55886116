"""DeepSpeed's rollout interface, as a stand-in for HybridEngineRollout."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Unpack

import deepspeed
import torch
from deepspeed.runtime.rollout.base import RolloutBatch, RolloutEngine, RolloutRequest, SamplingConfig

from eadem._engine import Engine
from eadem._errors import ArgumentError, UnsupportedError
from eadem._replies import Rollouts
from eadem._requests import Settings, derive_seed, given
from eadem._training import Weights, end_settings

if TYPE_CHECKING:
    from eadem.ray import Cluster


def _end_ids(module: Any, tokenizer: Any) -> list[int]:
    configured = getattr(getattr(module, "generation_config", None), "eos_token_id", None)
    ids = [*(configured if isinstance(configured, list | tuple) else [configured]), tokenizer.eos_token_id]
    return sorted({int(token) for token in ids if token is not None})


class EademRollout(RolloutEngine):  # type: ignore[misc]
    """Takes HybridEngineRollout's arguments. Those in `cfg` tune that engine's speed, and have no
    effect here.

    `sampler` is an Engine or a Cluster that has loaded the model; by default, an Engine loads what the module
    was loaded from. `settings` add to each SamplingConfig, such as a constraint or a `seed`, which by default
    is PyTorch's. `last` holds the latest rollouts, with their logprobs and records.
    """

    name = "eadem"

    def __init__(
        self,
        engine: Any,
        tokenizer: Any,
        cfg: Any = None,
        *,
        sampler: Engine | Cluster | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if callable(size := getattr(engine, "autotp_size", None)) and size() > 1:
            raise UnsupportedError("Eadem cannot make this engine's rollouts: AutoTP has split its matrices")
        source = getattr(getattr(engine.module, "config", None), "name_or_path", None)
        if sampler is None and not source:
            raise ArgumentError(
                "the module was not loaded from a folder or the hub; give a sampler", "sampler"
            )
        self.engine, self.tokenizer = engine, tokenizer
        self.last: Rollouts | None = None
        self._settings = given(settings, Settings.__optional_keys__)
        self._seed = self._settings.pop("seed", torch.initial_seed() % 2**63)
        self._owns_sampler = sampler is None
        self.sampler = sampler or Engine(str(source))
        self._weights = Weights(self.sampler)
        self._syncs = 0
        self._step, self._calls = -1, 0

    def _gathered(self) -> Any:
        """Under ZeRO-3 this is a collective call, so every rank must generate at the same steps."""
        return deepspeed.zero.GatheredParameters(list(self.engine.module.parameters()))

    def _next_seed(self, step: int) -> int:
        """Calls count from each step's start, so a resumed run draws what an unbroken one would."""
        self._calls = self._calls + 1 if step == self._step else 0
        self._step = step
        rank = getattr(self.engine, "global_rank", 0)
        return functools.reduce(derive_seed, (step, self._calls, rank), int(self._seed))

    def sync_weights(self, step: int) -> None:
        """Has the next `generate` push the weights. It does so unasked after an optimiser's step."""
        self._syncs += 1

    def generate(self, request: RolloutRequest, sampling: SamplingConfig) -> RolloutBatch:
        """A reply keeps its end token, and is padded after it."""
        pad = (
            self.tokenizer.eos_token_id
            if self.tokenizer.pad_token_id is None
            else self.tokenizer.pad_token_id
        )
        if pad is None:
            raise ArgumentError("the tokenizer has neither a pad token nor an EOS", "tokenizer")
        step = getattr(self.engine, "global_steps", 0)
        self._weights.sync(self.engine.module, (step, self._syncs), self._gathered)
        options: dict[str, Any] = {
            "max_tokens": sampling.max_new_tokens,
            "temperature": max(sampling.temperature, 0),
            "top_k": max(sampling.top_k, 0),
            "top_p": sampling.top_p,
            "processed_logprobs": True,
            **end_settings(self._settings, _end_ids(self.engine.module, self.tokenizer)),
            "seed": self._next_seed(step),
            "lora": self._weights.lora,
        }
        prompts, mask = request.prompt_ids, request.prompt_attention_mask
        self.last = self.sampler.rollout(prompts, sampling.n_samples_per_prompt, mask=mask, **options)
        arrays = self.last.arrays(pad)
        return RolloutBatch(
            input_ids=torch.from_numpy(arrays.ids).to(prompts),
            attention_mask=torch.from_numpy(arrays.mask).to(mask),
            response_start_idx=torch.full((len(self.last),), arrays.response_start, device=prompts.device),
        )

    def shutdown(self) -> None:
        if self._owns_sampler:
            self.sampler.close()
