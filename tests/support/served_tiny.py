"""Serves a tiny model under a real chat template."""

from tokenizers import Tokenizer

from support import tiny
from support.served import serve
from support.templates import trl_templates

MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
THINK, END_THINK, CALL, _ = range(len(tiny.TOKENS), len(tiny.TOKENS) + 4)
TALKATIVE = {"logit_bias": {str(THINK): 12, str(CALL): 4}, "thinking_budget": 6}


def template(name):
    return next(path for path in trl_templates() if path.stem == name)


def serve_tiny(factory, template_name, *flags, markers, **options):
    """With `markers`, each is one token, as in Qwen's vocabulary. Without, they are spelt out."""
    folder = tiny.write_folder("qwen3", factory.mktemp("model"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=4096)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(MARKERS if markers else [])
    tokenizer.save(str(folder / "tokenizer.json"))
    return serve(folder, "--chat-template-file", template(template_name), *flags, **options)
