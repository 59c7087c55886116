"""Seeds for fuzz_tokenizer, whose source describes the layout of an input."""

import json
from pathlib import Path

from tokenizers import AddedToken, pre_tokenizers

from support import tokenizer_styles as styles

TEXT = "Hello  wörld's 123 e\u0301\u0323 가\n<s> <think>a word </s>\t🦙 ▁x" + "the" * 20
CONFIGS = [
    {
        "bos_token": "<s>",
        "eos_token": {"content": "</s>"},
        "added_tokens_decoder": {"700": {"content": "<a>"}},
    },
    {"additional_special_tokens": ["the"], "extra_special_tokens": {"image_token": "e"}},
    {"bos_token_id": 1, "text_config": {"eos_token_id": 2}},
    {"eos_token_id": [3, 4]},
]


def _small(style):
    """A tokenizer, and its JSON cut to a few tokens, so that mutations land on the steps."""
    tokenizer = styles.build(style, size=400)
    tokenizer.add_tokens([AddedToken("word", single_word=True, lstrip=True, rstrip=True)])
    if style == "qwen35":
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(), pre_tokenizers.ByteLevel()]
        )
    data = json.loads(tokenizer.to_str())
    model = data["model"]
    model["merges"] = model["merges"][:20]
    kept = {*"Helowrd", "<unk>", "<0x0A>", *(t for a, b in model["merges"] for t in (a, b, a + b))}
    model["vocab"] = {token: index for token, index in model["vocab"].items() if token in kept}
    if style == "qwen2":
        model["merges"] = [" ".join(merge) for merge in model["merges"]]
    return tokenizer, data


def write_seeds(folder):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for index, style in enumerate(styles.STYLES):
        tokenizer, data = _small(style)
        files = [json.dumps(value, ensure_ascii=index % 2 == 1).encode() for value in [data, *CONFIGS]]
        (folder / f"{style}-json").write_bytes(b"\xff".join([TEXT.encode(), *files]))
        path = styles.write_gguf(styles.gguf_keys(tokenizer, style), folder / f"{style}-gguf")
        path.write_bytes(TEXT.encode() + b"\xff" + path.read_bytes())
