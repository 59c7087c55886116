"""Trains a small Qwen3.5 with an MTP layer, so that tests have weights which use their recurrent state.

    PYTHONPATH=tests python scripts/train_hybrid.py [--out FOLDER] [--steps N]

The text is Python's language reference, which comes with the interpreter. Record the references afterwards.
"""

import argparse
import math
from pathlib import Path
from pydoc_data.topics import topics

import torch
from safetensors.torch import save_file
from support import references
from support.tokenizer_styles import PATTERNS
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, Qwen3_5ForCausalLM, Qwen3_5TextConfig
from transformers.modeling_layers import MtpModel

VOCAB = 512
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
BATCH, LENGTH, PEAK_RATE, WARM_UP = 8, 192, 6e-3, 40

# transformers' names for an MTP layer's parts, and those of Qwen's folders.
PUBLISHED = {
    "layers.0.mtp_block.": "mtp.layers.0.",
    "layers.0.eh_proj.": "mtp.fc.",
    "layers.0.enorm.": "mtp.pre_fc_norm_embedding.",
    "layers.0.hnorm.": "mtp.pre_fc_norm_hidden.",
    "layers.0.post_norm.": "mtp.norm.",
}


def train_tokenizer(text: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    split = pre_tokenizers.Split(Regex(PATTERNS["qwen35"]), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    size = VOCAB - len(SPECIAL) - len(MARKERS)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator([text], trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(MARKERS)
    return tokenizer


def configuration(tokenizer: Tokenizer) -> Qwen3_5TextConfig:
    keys = {
        "architectures": ["Qwen3_5ForCausalLM"],
        "vocab_size": VOCAB,
        "hidden_size": 96,
        "intermediate_size": 160,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
        "eos_token_id": tokenizer.token_to_id("<|im_end|>"),
        "mtp_num_hidden_layers": 1,
    }
    return Qwen3_5TextConfig.from_dict(keys)


def losses(model: Qwen3_5ForCausalLM, mtp: MtpModel, ids: torch.Tensor) -> torch.Tensor:
    """Of the next token, and of the two after it, which the MTP layer drafts in turn."""
    hidden = model.model(ids, use_cache=False).last_hidden_state
    positions = torch.arange(ids.shape[1]).expand(len(ids), -1)
    each = []
    for ahead in range(3):
        if ahead:
            hidden = mtp.forward_layer(0, hidden[:, :-1], positions[:, ahead:], None, ids[:, ahead:])
        logits = model.lm_head(hidden[:, :-1])
        each.append(torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, ahead + 1 :].flatten()))
    return torch.stack(each)


def train(model: Qwen3_5ForCausalLM, mtp: MtpModel, ids: torch.Tensor, steps: int) -> None:
    for name, parameter in model.named_parameters():
        if name.endswith("dt_bias"):  # from a memory of a few tokens to one of hundreds
            parameter.data = torch.linspace(-7, -2, len(parameter))
    parameters = [*model.parameters(), *mtp.layers.parameters()]
    optimiser = torch.optim.AdamW(parameters, weight_decay=0.01)
    for step in range(steps):
        rate = PEAK_RATE * min(1, (step + 1) / WARM_UP) * (1 + math.cos(math.pi * step / steps)) / 2
        optimiser.param_groups[0]["lr"] = rate
        starts = torch.randint(len(ids) - LENGTH, (BATCH, 1))
        each = losses(model, mtp, ids[starts + torch.arange(LENGTH)])
        torch.autograd.backward(each @ torch.tensor([1, 0.5, 0.25]))
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimiser.step()
        optimiser.zero_grad()
        if step % 100 == 0 or step == steps - 1:
            print(f"step {step}: losses", " ".join(f"{loss:.2f}" for loss in each.tolist()), flush=True)


def save(model: Qwen3_5ForCausalLM, mtp: MtpModel, tokenizer: Tokenizer, folder: Path) -> None:
    tensors = dict(model.named_parameters())
    for name, values in mtp.named_parameters():
        tensors |= {name.replace(own, theirs): values for own, theirs in PUBLISHED.items() if own in name}
    folder.mkdir(exist_ok=True)
    save_file({name: t.detach().bfloat16() for name, t in tensors.items()}, folder / "model.safetensors")
    configuration(tokenizer).save_pretrained(folder)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>").save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=references.TRAINED)
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    torch.manual_seed(0)
    text = " ".join(" ".join(topics.values()).split())
    tokenizer = train_tokenizer(text)
    model = Qwen3_5ForCausalLM(configuration(tokenizer))
    model.config.update(references.MTP_KEYS)
    mtp = MtpModel(model, 1)
    train(model, mtp, torch.tensor(tokenizer.encode(text).ids), args.steps)
    save(model, mtp, tokenizer, args.out)


if __name__ == "__main__":
    main()
