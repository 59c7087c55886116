"""Small tokenizers in each model family's style, and writers for their folders and GGUF files."""

import json
import re
from collections import Counter
from functools import cache

import gguf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from support.tokenizer_texts import texts

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_START = _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?"
_END = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "llama-bpe": _START + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _END,
    "qwen2": _START + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _END,
    "qwen35": _START + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + _END,
    "tekken": rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
    + _END,
    "gpt-4o": rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}?"
    + rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
    + _END,
}
PATTERNS["dbrx"] = PATTERNS["glm4"] = PATTERNS["llama-bpe"]
PATTERNS["deepseek-v3"] = PATTERNS["joyai-llm"] = (
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*" + _END
)
# The cuts that come before a style's pattern.
EARLIER_PATTERNS = {
    style: [r"\p{N}{1,3}", "[一-龥\u3040-ゟ゠-ヿ]+"] for style in ("deepseek-v3", "joyai-llm")
}
SENTENCEPIECE = ["llama2", "mistral", "gemma3", "gemma4"]
STYLES = [*PATTERNS, *SENTENCEPIECE]

SPECIAL = ["<s>", "</s>", "<|im_end|>"]
ORDINARY = ["<think>", "</think>", "<think>\n"]
EXTRAS = (*SPECIAL, *ORDINARY, "<|fim_prefix|>", "[INST]")
# The special tokens that llama.cpp's converter types as user-defined.
GEMMA4_VISIBLE = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>']
GEMMA4_VISIBLE += ["<|tool_response>", "<tool_response|>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def _train(pre_tokenizer, corpus, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(show_progress=False, **options))
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


@cache
def byte_model(size):
    """Trained on uncut text, so that a cut in the wrong place changes the ids."""
    uncut = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return _train(uncut, texts(size, seed=1), vocab_size=size, initial_alphabet=pre.ByteLevel.alphabet())


def merges_of(pieces):
    """Every way to join two pieces into a third, in that third's order, as SentencePiece merges."""
    known = set(pieces)
    cuts = ((piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece)))
    return [(left, right) for left, right in cuts if left in known and right in known]


@cache
def character_model(size):
    corpus = [text.replace(" ", "▁").replace("<s>", "") for text in texts(size, seed=1)]
    alphabet = {character for character, _ in Counter("".join(corpus)).most_common(size // 8)}
    corpus = ["".join(character for character in text if character in alphabet) for text in corpus]
    vocab, _ = _train(None, corpus, vocab_size=size, max_token_length=8)
    # Where one piece can be made in two overlapping places, SentencePiece takes the left and a list of
    # merges takes the better ranked. Only a piece that overlaps itself allows that.
    pieces = [p for p in sorted(vocab, key=vocab.get) if len(p) < 3 or p[0] not in p[1:]]
    tokens = ["<unk>", "<s>", "</s>", *BYTES, *pieces]
    return {token: index for index, token in enumerate(tokens)}, merges_of(pieces)


def byte_level(style, vocab, merges):
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=style in ("llama-bpe", "tekken", "glm4")))
    splits = [
        pre.Split(Regex(text), "isolated") for text in [*EARLIER_PATTERNS.get(style, []), PATTERNS[style]]
    ]
    tokenizer.pre_tokenizer = pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    if style.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def sentencepiece(style, vocab, merges):
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps if "gemma" in style else [*steps, decoders.Strip(" ", 1, 0)])
    if style == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    elif style == "mistral":
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    tokenizer.add_special_tokens(["<unk>"])
    return tokenizer


def build(style, size=3000):
    """A new tokenizers.Tokenizer, which a test may change."""
    if style in SENTENCEPIECE:
        tokenizer = sentencepiece(style, *character_model(size))
    else:
        vocab, merges = byte_model(size)
        # Without its merge, a piece is reached only as a whole word.
        tokenizer = byte_level(style, vocab, [merge for rank, merge in enumerate(merges) if rank % 20 != 19])
    tokenizer.add_special_tokens(SPECIAL + ["[INST]"] * (style == "mistral"))
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in [*ORDINARY, "<|fim_prefix|>"]])
    tokenizer.post_processor = processors.ByteLevel()
    if not style.startswith(("qwen", "gpt-4o", "dbrx", "glm4", "deepseek", "joyai")):
        bos = [("<s>", tokenizer.token_to_id("<s>"))]
        template = processors.TemplateProcessing(single="<s> $A", special_tokens=bos)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def write_folder(tokenizer, folder, **configs):
    """`tokenizer` is a Tokenizer or its JSON; each of `configs` names another file, without .json."""
    folder.mkdir(exist_ok=True)
    text = tokenizer.to_str(pretty=True) if isinstance(tokenizer, Tokenizer) else json.dumps(tokenizer)
    (folder / "tokenizer.json").write_text(text, encoding="utf-8")
    for name, value in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder


def gguf_keys(tokenizer, style, bos="<s>", eos="</s>", padding=5):
    """The tokenizer.ggml.* keys that llama.cpp's converter writes."""
    kind = gguf.TokenType
    tokens = [tokenizer.id_to_token(index) for index in range(tokenizer.get_vocab_size())]
    types = [kind.BYTE if style in SENTENCEPIECE and re.match("<0x..>$", t) else kind.NORMAL for t in tokens]
    for index, added in tokenizer.get_added_tokens_decoder().items():
        control = added.special or re.fullmatch(r"<\|.*\|>|<｜.*｜>", added.content)
        control = control and added.content not in GEMMA4_VISIBLE
        types[index] = kind.UNKNOWN if added.content == "<unk>" else kind.CONTROL
        if not control:
            tokens[index], types[index] = added.content.replace("▁", " "), kind.USER_DEFINED
    keys = {
        "tokens": tokens + [f"[PAD{len(tokens) + index}]" for index in range(padding)],
        "token_type": [int(t) for t in types + [kind.UNUSED] * padding],
        "bos_token_id": tokenizer.token_to_id(bos),
        "eos_token_id": tokenizer.token_to_id(eos),
    }
    if style in SENTENCEPIECE and style != "gemma4":
        scores = [-float(index) for index in range(len(tokens) + padding)]
        return keys | {"model": "llama", "scores": scores, "add_space_prefix": style != "gemma3"}
    merges = [" ".join(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]]
    if style == "gemma4":
        scores = [-1000.0] * (len(tokens) + padding)
        return keys | {"model": "gemma4", "scores": scores, "merges": merges, "add_space_prefix": False}
    return keys | {"model": "gpt2", "pre": style, "merges": merges}


def write_gguf(keys, path, chat_template=None, architecture="llama"):
    """A key whose value is None is left out."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    if chat_template:
        writer.add_chat_template(chat_template)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def write_both(tokenizer, style, folder):
    """The folder and its GGUF."""
    write_folder(tokenizer, folder, tokenizer_config={"bos_token": "<s>", "eos_token": "</s>"})
    return folder, write_gguf(gguf_keys(tokenizer, style), folder / "model.gguf")
