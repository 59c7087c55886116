"""BERT's tokenizer against `tokenizers`."""

import os
import random
from pathlib import Path

import pytest
from support import tiny_embedders as embedders
from support.tokenizer_driver import assert_ids, encode, info, oracle_ids
from tokenizers import BertWordPieceTokenizer, Tokenizer

CODES = [code for code in range(0x110000) if not 0xD800 <= code < 0xE000]
STYLES = {
    "uncased": {},
    "cased": {"lowercase": False},
    "accents kept": {"strip_accents": False},
    "raw": {"clean_text": False, "handle_chinese_chars": False, "lowercase": False, "strip_accents": True},
}
LETTERS = [
    chr(code) for code in [*range(0xA1, 0x530), *range(0x1100, 0x1200), 0x4E00, 0xAC00, 0x1D165, 0x1D16D]
]
PIECES = [*dict.fromkeys([*embedders.PIECES, "A", "##A", *LETTERS, *(f"##{letter}" for letter in LETTERS)])]


def check(style, texts, folder):
    tokenizer = embedders.wordpiece_tokenizer(PIECES, **STYLES[style])
    tokenizer.save(str(folder / "tokenizer.json"))
    assert_ids(folder, texts, oracle_ids(tokenizer, texts, True), True)


@pytest.mark.parametrize("style", STYLES)
def test_mixed_texts(style, tmp_path):
    dice = random.Random(0)
    parts = [
        *"aAİΣς \t\n\0.#$\u00a0\u200b\ufffd\u0301\u0327한好",
        "\U0001d165",
        "\U0001d16d",
        "cat",
        "ing",
        "[SEP]",
        "##",
    ]
    texts = ["".join(dice.choices(parts, k=dice.randrange(12))) for _ in range(3000)]
    check(style, [*texts, "a" * 100, "a" * 101, "é" * 100, "é" * 101], tmp_path)


@pytest.mark.parametrize("style", ["uncased", pytest.param("raw", marks=pytest.mark.full)])
def test_every_character(style, tmp_path):
    """Between two letters, it vanishes, parts them, stands alone or joins them."""
    codes = [code for code in CODES if code < 0x1F000 or 0xE0000 <= code < 0xE0200 or code % 16 in (0, 15)]
    check(
        style,
        [" ".join(f"a{chr(code)}a" for code in codes[at : at + 16]) for at in range(0, len(codes), 16)],
        tmp_path,
    )


def test_the_packages_own_bert_tokenizer(tmp_path):
    """It frames a text by BertProcessing, and not by a template."""
    BertWordPieceTokenizer({piece: i for i, piece in enumerate(PIECES)}).save(
        str(tmp_path / "tokenizer.json")
    )
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert_ids(tmp_path, embedders.TEXTS, oracle_ids(tokenizer, embedders.TEXTS, True), True)


def test_ids_read_back_as_words(tmp_path):
    embedders.wordpiece_tokenizer().save(str(tmp_path / "tokenizer.json"))
    (ids,) = encode(tmp_path, ["The cats sitting"], False)
    assert info(tmp_path).decode(ids) == b"the cats sitting"


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-multilingual-cased"]
)
def test_real_vocabularies(name):
    from huggingface_hub import hf_hub_download

    file = hf_hub_download(name, "tokenizer.json")
    tokenizer, dice = Tokenizer.from_file(file), random.Random(0)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    words = sorted(word.removeprefix("##") for word in tokenizer.get_vocab())
    texts = [
        "".join(word + dice.choice(["", " "]) for word in dice.choices(words, k=9)).title()
        for _ in range(5000)
    ]
    assert_ids(Path(file).parent, texts, oracle_ids(tokenizer, texts, True), True)


@pytest.mark.full
def test_llama_cpps_vocabulary():
    file = Path(os.environ.get("EADEM_VOCAB_DIR", ""), "ggml-vocab-bert-bge.gguf")
    if not file.exists():
        pytest.skip("set EADEM_VOCAB_DIR to llama.cpp's folder of vocabularies")
    *texts, _ = file.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = file.with_suffix(".gguf.out").read_text().splitlines()
    assert_ids(file, texts, [[int(word) for word in line.split()] for line in lines])
