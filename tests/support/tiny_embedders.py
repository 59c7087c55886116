"""Tiny random-weight embedders and rerankers, as folders in the layout of sentence-transformers.

tests/data/embeddings.json holds what that library makes of TEXTS with each of them.
"""

import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from support import tiny
from support.paths import ROOT
from support.tiny_random import random_floats

REFERENCES = ROOT / "tests" / "data" / "embeddings.json"
HIDDEN, HEADS, INNER, LAYERS, POSITIONS, LONGEST = 48, 3, 80, 2, 320, 300
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SYMBOLS = [*string.ascii_lowercase, *string.digits]
PIECES = [
    *SPECIAL,
    *SYMBOLS,
    *(f"##{s}" for s in SYMBOLS),
    *".,?[]",
    "the",
    "cat",
    "sat",
    "##ing",
    "##at",
    "好",
]
PROMPTS = {"query": "the cat: ", "document": ""}
QUERY = "Where sat the cat?"
TEXTS = [
    "The cat sat.",
    "a",
    "Cafés, naïve 你好 ¿ cats sitting?",
    "the mat " * 9,
    "x1 y22 z333 " * 7,
    "sat at " * 40 + "q" * 99,
]

# name: the decoder that it is made of, or None for BERT; its pooling, or None for a reranker; whether
# it normalises
EMBEDDERS = {
    "bert-mean": (None, "mean", True),
    "bert-cls": (None, "cls", False),
    "qwen3-last": ("qwen3", "lasttoken", True),
    "llama-mean": ("llama", "mean", False),
    "qwen35-last": ("qwen35-odd", "lasttoken", True),
}
RERANKER = "bert-reranker"
_FLAGS = {"mean": "mean_tokens", "cls": "cls_token", "lasttoken": "lasttoken"}


def _write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1) + "\n")


def wordpiece_tokenizer(pieces=PIECES, **style):
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(**style)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]",
        "[CLS] $A [SEP] $B:1 [SEP]:1",
        [(name, pieces.index(name)) for name in ("[CLS]", "[SEP]")],
    )
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def _bert_weights(scores):
    linears = {"pooler.dense": (HIDDEN, HIDDEN)}
    norms = ["embeddings.LayerNorm"]
    for layer in (f"encoder.layer.{i}." for i in range(LAYERS)):
        squares = ("self.query", "self.key", "self.value", "output.dense")
        linears |= {f"{layer}attention.{name}": (HIDDEN, HIDDEN) for name in squares}
        linears |= {f"{layer}intermediate.dense": (INNER, HIDDEN), f"{layer}output.dense": (HIDDEN, INNER)}
        norms += [f"{layer}attention.output.LayerNorm", f"{layer}output.LayerNorm"]
    tables = {"word": len(PIECES), "position": POSITIONS, "token_type": 2}
    spreads = {
        f"embeddings.{name}_embeddings.weight": ((rows, HIDDEN), 0.5, 0) for name, rows in tables.items()
    }
    for name, shape in linears.items():
        spreads |= {f"{name}.weight": (shape, 0.2, 0), f"{name}.bias": (shape[:1], 0.2, 0)}
    for name in norms:
        spreads |= {f"{name}.weight": ((HIDDEN,), 0.2, 1), f"{name}.bias": ((HIDDEN,), 0.2, 0)}
    if scores:
        spreads = {f"bert.{name}": spread for name, spread in spreads.items()}
        spreads |= {"classifier.weight": ((1, HIDDEN), 0.4, 0), "classifier.bias": ((1,), 0.2, 0)}
    return {name: random_floats(name, *spread).astype(np.float16) for name, spread in spreads.items()}


def write_bert(folder, scores=False):
    config = {
        "architectures": ["BertForSequenceClassification" if scores else "BertModel"],
        "model_type": "bert",
        "hidden_act": "gelu",
        "hidden_size": HIDDEN,
        "intermediate_size": INNER,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
        "max_position_embeddings": POSITIONS,
        "layer_norm_eps": 1e-12,
        "type_vocab_size": 2,
        "vocab_size": len(PIECES),
    }
    _write_json(folder / "config.json", config | ({"id2label": {"0": "LABEL_0"}} if scores else {}))
    _write_json(folder / "tokenizer_config.json", {"do_lower_case": True, "model_max_length": POSITIONS})
    wordpiece_tokenizer().save(str(folder / "tokenizer.json"))
    save_file(_bert_weights(scores), folder / "model.safetensors", {"format": "pt"})
    return folder


def _write_decoder(variant, folder):
    """As in Qwen3-Embedding, each text ends in a special token, and the folder has no head."""
    tiny.write_folder(variant, folder)
    with tiny.edited_weights(folder) as tensors:
        tensors.pop("lm_head.weight", None)
    tokenizer, end = Tokenizer.from_file(str(folder / "tokenizer.json")), tiny.TOKENS[tiny.EOS_ID]
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {end}", None, [(end, tiny.EOS_ID)])
    tokenizer.save(str(folder / "tokenizer.json"))
    tiny.edit_json(folder / "tokenizer_config.json", pad_token=end, chat_template=None)


def write_modules(folder, pooling, *more):
    names = ["Transformer", "Pooling", *more]
    paths = ["", *(f"{i}_{name}" for i, name in enumerate(names) if i)]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{name}"}
        for i, (name, path) in enumerate(zip(names, paths, strict=True))
    ]
    _write_json(folder / "modules.json", modules)
    flags = {f"pooling_mode_{flag}": mode == pooling for mode, flag in _FLAGS.items()}
    _write_json(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": HIDDEN} | flags)


def write(name: str, folder: Path) -> Path:
    if name == RERANKER:
        return write_bert(folder, scores=True)
    variant, pooling, normalises = EMBEDDERS[name]
    if variant:
        _write_decoder(variant, folder)
    else:
        write_bert(folder)
        _write_json(folder / "sentence_bert_config.json", {"max_seq_length": LONGEST, "do_lower_case": True})
    write_modules(folder, pooling, *["Normalize"] * normalises)
    _write_json(
        folder / "config_sentence_transformers.json", {"prompts": PROMPTS, "default_prompt_name": None}
    )
    return folder


def reference(name):
    """A row for each of TEXTS and then one for QUERY with its prompt; or for the reranker, each text's
    score."""
    return np.float32(json.loads(REFERENCES.read_text())[name])
