"""The tokenizer's ids, bytes and end tokens, against the `tokenizers` package and transformers."""

import itertools
import json
import random
import unicodedata
from pathlib import Path

import pytest
from gguf import TokenType
from support import tokenizer_styles as styles
from support.tokenizer_driver import assert_ids, encode, info, oracle_ids, refusal
from support.tokenizer_styles import EXTRAS, STYLES, build, gguf_keys, write_both, write_folder, write_gguf
from support.tokenizer_texts import texts
from tokenizers import AddedToken, Regex, Tokenizer, models, processors
from tokenizers import pre_tokenizers as pre

FRAGMENTS = (*EXTRAS, "<|endoftext|>", "<|im_start|>")


def assert_like_oracle(tokenizer, folder, cases, add_bos=False):
    assert_ids(write_folder(tokenizer, folder), cases, oracle_ids(tokenizer, cases, add_bos), add_bos)


def assert_family(tokenizer, folder, gguf):
    """Both files give the oracle's ids and text, and describe one vocabulary."""
    cases = texts(10_000, FRAGMENTS)
    expected = oracle_ids(tokenizer, cases, add_bos=True)
    assert_ids(folder, cases, expected, add_bos=True)
    assert_ids(gguf, cases, expected, add_bos=True)

    vocab = info(folder)
    assert vocab == info(gguf)
    assert len(vocab.pieces) == tokenizer.get_vocab_size()
    sample = encode(folder, cases[:2000])
    decoded = tokenizer.decode_batch(sample, skip_special_tokens=False)
    assert [vocab.decode(ids).decode(errors="replace") for ids in sample] == decoded
    return vocab


def test_smollm2(smol, tmp_path):
    tokenizer = Tokenizer.from_file(str(smol / "tokenizer.json"))
    keys = gguf_keys(tokenizer, "smollm", bos="<|im_start|>", eos="<|im_end|>") | {"unknown_token_id": 0}
    vocab = assert_family(tokenizer, smol, write_gguf(keys, tmp_path / "model.gguf"))
    assert (vocab.bos, vocab.eos, vocab.ends, vocab.special) == (1, 2, [0, 2], set(range(17)))
    # It has no token for the byte 04, whose neighbours then merge.
    assert encode(smol, ["-\x04-"]) == encode(smol, ["--"]) == oracle_ids(tokenizer, ["-\x04-"])


def test_gpt2(tmp_path):
    from huggingface_hub import snapshot_download

    folder = Path(
        snapshot_download("openai-community/gpt2", allow_patterns=["tokenizer.json", "config.json"])
    )
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    keys = gguf_keys(tokenizer, "gpt-2", bos="<|endoftext|>", eos="<|endoftext|>")
    vocab = assert_family(tokenizer, folder, write_gguf(keys, tmp_path / "model.gguf"))
    assert (vocab.bos, vocab.eos, vocab.ends) == (50256, 50256, [50256])


def test_phi3(tmp_path):
    """Its GGUF does not say that markers swallow white space, nor that <|assistant|> ends a reply."""
    tokenizer = styles.sentencepiece("llama2", *styles.character_model(3000))
    markers = ["</s>", "<|assistant|>", "<|end|>", "<|user|>"]
    tokenizer.add_special_tokens(["<s>", "<|endoftext|>"])
    tokenizer.add_special_tokens([AddedToken(text, rstrip=True, normalized=False) for text in markers])
    ends = [tokenizer.token_to_id(text) for text in ("<|endoftext|>", "<|assistant|>", "<|end|>")]
    write_folder(tokenizer, tmp_path, generation_config={"bos_token_id": 1, "eos_token_id": ends})
    keys = gguf_keys(tokenizer, "llama2", eos="<|endoftext|>")
    keys["token_type"][-5:] = [int(TokenType.UNKNOWN)] * 5  # as the first converter typed the padding
    gguf = write_gguf(keys, tmp_path / "model.gguf", architecture="phi3")

    cases = ["<|user|>\n a<|end|>\n<|assistant|>\n", *texts(2000, (*markers, "<s>", "<|endoftext|>"))]
    assert_ids(tmp_path, cases, oracle_ids(tokenizer, cases))
    assert_ids(gguf, cases, oracle_ids(tokenizer, cases))
    assert info(gguf) == info(tmp_path)


def published(repository):
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(repository, allow_patterns=["*.json"]))
    return Tokenizer.from_file(str(folder / "tokenizer.json")), folder


@pytest.mark.full
def test_smollm3(tmp_path):
    tokenizer, folder = published("HuggingFaceTB/SmolLM3-3B")
    keys = gguf_keys(tokenizer, "smaug-bpe", bos="<|begin_of_text|>", eos="<|im_end|>")
    vocab = assert_family(tokenizer, folder, write_gguf(keys, tmp_path / "m.gguf", architecture="smollm3"))
    assert vocab.ends == [128001, 128008, 128009, 128012]


@pytest.mark.full
def test_granite(tmp_path):
    """The converter gives it Refact's name, though only Refact splits off digits."""
    tokenizer, folder = published("ibm-granite/granite-3.1-1b-a400m-instruct")
    keys = gguf_keys(tokenizer, "refact", bos="<|end_of_text|>", eos="<|end_of_text|>")
    gguf = write_gguf(keys, tmp_path / "model.gguf", architecture="granite")
    cases = texts(10_000, FRAGMENTS)
    assert_ids(folder, cases, oracle_ids(tokenizer, cases))
    tokenizer.pre_tokenizer = pre.Sequence([pre.Digits(individual_digits=True), tokenizer.pre_tokenizer])
    assert_ids(gguf, cases, oracle_ids(tokenizer, cases))
    assert info(folder) == info(gguf) and info(gguf).ends == [0]


@pytest.mark.parametrize("style", STYLES)
def test_family(style, tmp_path):
    tokenizer = build(style)
    vocab = assert_family(tokenizer, *write_both(tokenizer, style, tmp_path))
    special = {tokenizer.id_to_token(token) for token in vocab.special}
    assert special - {"<unk>", "[INST]"} == {*styles.SPECIAL, "<|fim_prefix|>"}


def test_gpt_oss_takes_whole_words_and_phi4_mini_does_not(tmp_path):
    """Their GGUF files name one pre-tokenizer."""
    tokenizer, cases = build("gpt-4o"), texts(500)
    keys, merged = gguf_keys(tokenizer, "gpt-4o"), oracle_ids(tokenizer, cases)
    tokenizer.model.ignore_merges = True
    whole = oracle_ids(tokenizer, cases)
    assert whole != merged
    assert_ids(write_gguf(keys, tmp_path / "a.gguf", architecture="gpt-oss"), cases, whole)
    assert_ids(write_gguf(keys, tmp_path / "b.gguf", architecture="phi3"), cases, merged)


@pytest.mark.parametrize("wrong", [TokenType.NORMAL, TokenType.USER_DEFINED])
def test_gemma4_from_a_file_that_says_little(wrong, tmp_path):
    """Its merges count and its scores do not, `<s>` is HTML, and BOS comes first whatever the flag says."""
    markers = ["<eos>", "<bos>", "<|turn>", "<turn|>", "<|tool_call>", "<|tool_response>", '<|"|>']
    tokens = [*markers, "<s>", "</s>", "<|>", "|>", "ab", "bc", "a", "b", "c", "▁"]
    keys = {"model": "gemma4", "tokens": tokens, "token_type": [int(wrong)] * 7 + [1] * 10}
    keys |= {"merges": ["b c", "a b"], "scores": [-1000.0] * 17, "add_bos_token": False}
    path = write_gguf(keys, tmp_path / "model.gguf")
    vocab = info(path)
    assert (vocab.bos, vocab.eos, vocab.ends, vocab.special) == (1, 0, [0, 3, 5], set(range(7)))
    assert encode(path, ["abc<|turn> a"], add_bos=True) == [[1, 13, 12, 2, 16, 13]]


@pytest.mark.parametrize("style", ["llama-bpe", "qwen2", "llama2", "gemma3"])
def test_decoding_gives_the_text_back(style, tmp_path):
    folder = write_folder(build(style), tmp_path)
    cases = [text.replace("▁", "") for text in texts(1000)]
    wanted = [unicodedata.normalize("NFC", text) if style == "qwen2" else text for text in cases]
    vocab = info(folder)
    assert [vocab.decode(ids).decode() for ids in encode(folder, cases)] == wanted


def test_sentencepiece_after_a_special_token(tmp_path):
    """Llama 2 adds a space after each special token, and Mistral and Gemma do not."""
    for style, wanted in [("llama2", [" a</s>  b", "<s> G"]), ("mistral", [" a</s> b", "<s>G"])]:
        tokenizer, cases = build(style), ["a</s> b", "<s>G"]
        for model in write_both(tokenizer, style, tmp_path / style):
            ids, pieces = encode(model, cases), info(model).pieces
            assert ids == oracle_ids(tokenizer, cases)
            assert [b"".join(pieces[token] for token in row).decode() for row in ids] == wanted


def test_a_gguf_with_one_score_merges_in_order_of_id(tmp_path):
    pieces = ["▁▁", "▁b", "bc", "ab", "▁", "a", "b", "c"]
    keys = {"model": "llama", "tokens": pieces, "scores": [-1000.0] * 8, "add_space_prefix": False}
    assert encode(write_gguf(keys, tmp_path / "m.gguf"), ["abc", "  b"]) == [[5, 2], [4, 1]]


def test_equal_scores_merge_from_the_left(tmp_path):
    keys = {"model": "llama", "tokens": ["bc", "ab", "a", "b", "c"], "scores": [0.0, -0.0, -1.0, -1.0, -1.0]}
    path = write_gguf(keys | {"add_space_prefix": False}, tmp_path / "m.gguf")
    assert encode(path, ["abc"]) == [[1, 4]]


def test_user_defined_spaces_in_a_gguf(tmp_path):
    """Gemma's runs of spaces are user-defined pieces, which SentencePiece takes before it merges."""
    keys = {"model": "llama", "tokens": ["▁a", "▁", "a", "  ", "▁▁▁"], "token_type": [1, 1, 1, 4, 4]}
    path = write_gguf(
        keys | {"scores": [-1.0, -2.0, -3.0, 0.0, 0.0], "add_space_prefix": False}, tmp_path / "m"
    )
    assert encode(path, ["a  a", "a    a", "▁▁"]) == [[2, 3, 2], [2, 4, 0], [3]]


# Steps


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(scheme, split, tmp_path):
    tokenizer = build("mistral")
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=split)
    assert_like_oracle(tokenizer, tmp_path, texts(500, EXTRAS))
    space = tokenizer.token_to_id("▁")
    assert info(tmp_path).first_pieces[space] == (b" " if scheme == "never" else b"")


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "rule", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split(rule, invert, tmp_path):
    tokenizer = build("qwen2")
    steps = [pre.Split(Regex(r"[\s\p{P}]|\p{Lu}+"), rule, invert), pre.Split(".", rule)]
    tokenizer.pre_tokenizer = pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    assert_like_oracle(tokenizer, tmp_path, texts(500))


@pytest.mark.parametrize("individual", [False, True])
def test_digits_and_a_prefix_space(individual, tmp_path):
    tokenizer = build("qwen2")
    tokenizer.pre_tokenizer = pre.Sequence([pre.Digits(individual), pre.ByteLevel(add_prefix_space=True)])
    assert_like_oracle(tokenizer, tmp_path, texts(500, EXTRAS))


@pytest.mark.parametrize(
    "pattern",
    [
        r"\s|\S\S",
        r"[^\S\n]+|\d{2,}?\D",
        r"'(?i:[sdmt]|ll|ve|re)|\p{L}++|.$",
        r"(?<=\p{Ll})\p{Lu}|(?<!\x20)(?>\P{L}+)(?=e)",
        r"[\u4e00-\u9fa5\x{3040}-\x{30ff}]+|(\.|\-){2}",
    ],
)
def test_portable_patterns(pattern, tmp_path):
    tokenizer = build("qwen2")
    tokenizer.pre_tokenizer = pre.Sequence([pre.Split(Regex(pattern), "removed"), pre.ByteLevel(False)])
    assert_like_oracle(tokenizer, tmp_path, texts(500))


@pytest.mark.parametrize(("unknown", "fuse"), [(None, False), ("<unk>", False), ("<unk>", True)])
def test_characters_that_cannot_be_spelt(unknown, fuse, tmp_path):
    tokenizer = build("llama2")
    tokenizer.model = models.BPE(*styles.character_model(3000), unk_token=unknown, fuse_unk=fuse)
    assert_like_oracle(tokenizer, tmp_path, texts(500))


def test_what_goes_around_a_text(tmp_path):
    tokenizer = build("llama2")
    around = [("<s>", 1), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=around)
    keys = gguf_keys(tokenizer, "llama2")
    for model in (
        write_folder(tokenizer, tmp_path),
        write_gguf(keys | {"add_eos_token": True}, tmp_path / "a"),
    ):
        assert_ids(model, ["", "the"], oracle_ids(tokenizer, ["", "the"], add_bos=True), add_bos=True)
        assert encode(model, ["<s>the"])[0].count(1) == 1  # a template writes its own
    assert encode(write_gguf(keys | {"add_bos_token": False}, tmp_path / "b"), [""], add_bos=True) == [[]]


def test_any_spelling_of_the_json(tmp_path):
    """Escapes, NULs in keys, merges as strings, sorted keys, a BOM and CRLF."""
    tokenizer = build("llama2")
    data = json.loads(tokenizer.to_str())
    assert "\0" in data["model"]["vocab"]
    data["model"]["merges"] = ["#version: 0.2", *(" ".join(merge) for merge in data["model"]["merges"])]
    data["note"] = {"model": {"vocab": {"x": "y"}}, "merges": ['\\"{']}
    text = json.dumps(data, indent="\t", sort_keys=True).replace("/", "\\/").replace("\n", "\r\n")
    (tmp_path / "tokenizer.json").write_bytes(text.encode("utf-8-sig"))
    assert_ids(tmp_path, texts(500), oracle_ids(tokenizer, texts(500)))


# Added tokens


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("style", ["qwen2", "llama2", "mistral"])
def test_added_tokens_with_any_settings(style, seed, tmp_path):
    rng, tokenizer = random.Random(seed), build(style)
    contents = ("<a>", "<a>b", "b<", "<é>", "the", "he t", "世", " x ", "_")
    for content in contents:
        settings = {key: rng.random() < 0.4 for key in ("lstrip", "rstrip", "single_word", "normalized")}
        tokenizer.add_tokens([AddedToken(content, **settings)])
    assert_like_oracle(tokenizer, tmp_path, texts(1000, (*contents, "<e\u0301>", "<a> <a>b")))


@pytest.mark.parametrize("lstrip", [False, True])
def test_added_white_space_that_another_token_swallows(lstrip, tmp_path):
    tokenizer = build("qwen2")
    tokenizer.add_tokens([AddedToken("\t", lstrip=lstrip, rstrip=True), AddedToken("<a>", rstrip=True)])
    cases = ["".join(parts) for parts in itertools.product(["<a>", "\t", " ", "x"], repeat=4)]
    assert_like_oracle(tokenizer, tmp_path, cases)


def test_the_configuration_adds_tokens_as_in_transformers(tmp_path):
    from transformers import PreTrainedTokenizerFast

    tokenizer = build("qwen2")
    size = tokenizer.get_vocab_size()
    settings = {"lstrip": False, "rstrip": True, "single_word": False, "normalized": False, "special": True}
    by_id = {
        size: {"content": "<new>", **settings},
        tokenizer.token_to_id("</s>"): {"content": "</s>", **settings},
    }
    config = {"added_tokens_decoder": by_id, "pad_token": "the", "additional_special_tokens": ["world"]}
    write_folder(tokenizer, tmp_path, tokenizer_config=config)
    oracle, cases = PreTrainedTokenizerFast.from_pretrained(tmp_path), texts(500, ("<new>", "</s>"))
    assert_ids(tmp_path, cases, oracle(cases, add_special_tokens=False).input_ids)
    assert {size, tokenizer.token_to_id("the"), tokenizer.token_to_id("world")} <= info(tmp_path).special


# Text from messages


@pytest.mark.parametrize("style", STYLES)
def test_plain_text_holds_no_special_token(style, tmp_path):
    tokenizer = build(style)
    folder, gguf = write_both(tokenizer, style, tmp_path)
    cases = texts(500, (*styles.SPECIAL, *styles.ORDINARY))
    tokenizer.encode_special_tokens = True
    expected = oracle_ids(tokenizer, cases)
    assert any(tokenizer.token_to_id("</think>") in ids for ids in expected)
    for model in folder, gguf:
        assert_ids(model, [["", text] for text in cases], expected)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("style", ["qwen2", "llama2", "mistral", "gemma3"])
def test_spans_change_nothing_else(style, normalized, tmp_path):
    tokenizer = build(style)
    tokenizer.add_special_tokens([AddedToken("<｜é｜>", normalized=normalized, lstrip=True, special=True)])
    messages = texts(1000, tuple(styles.ORDINARY))
    cases = [
        ["<｜é｜>", a, "<｜é｜>th", b, "</s>"] for a, b in zip(messages[::2], messages[1::2], strict=True)
    ]
    assert_ids(write_folder(tokenizer, tmp_path), cases, oracle_ids(tokenizer, ["".join(c) for c in cases]))


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("style", ["qwen2", "llama2"])
def test_one_plain_byte_spoils_a_special_token(style, normalized, tmp_path):
    tokenizer = build(style)
    tokenizer.add_special_tokens([AddedToken("<é K>", normalized=normalized, special=True)])
    folder, token = write_folder(tokenizer, tmp_path), tokenizer.token_to_id("<é K>")
    shifted = "e\u0301 e\u0301 "  # normalising moves the bytes that follow
    for text in ["<é K>"] + ["<e\u0301 \u212a>"] * (normalized and style == "qwen2"):
        cases = [[shifted + text[:at], text[at], text[at + 1 :] + shifted] for at in range(len(text))]
        assert not any(token in ids for ids in encode(folder, cases))
        assert token in encode(folder, [["", shifted, text, shifted]])[0]


@pytest.mark.parametrize("whole_words", [False, True])
def test_merges_make_no_special_token(whole_words, tmp_path):
    vocab = {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4, "!": 5}
    tokenizer = Tokenizer(models.BPE(vocab, [("<", "s"), ("<s", ">")], ignore_merges=whole_words))
    tokenizer.add_special_tokens(["<s>"])
    characters = write_folder(tokenizer, tmp_path / "characters")
    scored = write_gguf(gguf_keys(tokenizer, "gemma3"), tmp_path / "scored.gguf")
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.add_special_tokens(["!"])
    byte_level = write_folder(tokenizer, tmp_path / "bytes")
    for model in characters, scored, byte_level:
        assert encode(model, ["<s>", ["", "<s>"], ["", "!"]]) == [[4], [3, 2], [5]]
        assert info(model).special == {4}  # the only token for a byte cannot be special


def test_a_conversation_gives_transformers_ids(smol):
    from transformers import PreTrainedTokenizerFast

    oracle = PreTrainedTokenizerFast.from_pretrained(smol)
    contents = ["\nBe brief. ", " In 1234, <|im <think>?\n"]
    messages = [{"role": "system", "content": contents[0]}, {"role": "user", "content": contents[1]}]
    parts = [
        "<|im_start|>system\n",
        contents[0],
        "<|im_end|>\n<|im_start|>user\n",
        contents[1],
        "<|im_end|>\n",
    ]
    assert encode(smol, [parts]) == [oracle.apply_chat_template(messages, return_dict=False)]
    parts[3] = "<|im_end|>"
    assert encode(smol, [parts])[0].count(oracle.eos_token_id) == 2


# End tokens and the hash


@pytest.mark.parametrize(
    ("configs", "eos", "listed"),
    [
        ({}, -1, []),
        ({"generation_config": {"eos_token_id": [9, 7, 9]}}, 9, [7, 9]),
        ({"config": {"eos_token_id": 7}, "generation_config": {"eos_token_id": 8}}, 7, [7, 8]),
        ({"config": {"eos_token_id": None, "text_config": {"eos_token_id": [5, 6]}}}, 5, [5, 6]),
        ({"config": {"eos_token_id": [50256, -1, 7]}}, 7, [7]),
        ({"tokenizer_config": {"eos_token": "<unk>"}, "config": {"eos_token_id": 7}}, 0, [0, 7]),
        ({"special_tokens_map": {"eos_token": {"content": "<s>"}}}, 1, [1]),
    ],
)
def test_end_tokens_of_a_folder(configs, eos, listed, tmp_path):
    tokenizer = build("llama2")
    vocab = info(write_folder(tokenizer, tmp_path, **configs))
    assert (vocab.eos, vocab.ends) == (eos, sorted({*listed, 2, tokenizer.token_to_id("<|im_end|>")}))


def test_end_tokens_of_a_gguf(tmp_path):
    tokens = ["a", "b", "c", "<end_of_turn>", "</s>", "<|eot_id|>", "[PAD6]", "<x>", "[PAD8]", "[PAD9]"]
    keys = {"model": "llama", "tokens": tokens, "token_type": [1, 1, 1, 3, 1, 4, 5, 3, 4, 5]}
    keys |= {
        "scores": [0.0] * 10,
        "eos_token_id": 2,
        "eot_token_id": 0,
        "eom_token_id": 7,
        "bos_token_id": -1,
    }
    vocab = info(write_gguf(keys, tmp_path / "model.gguf"))
    assert (vocab.bos, vocab.eos, vocab.ends) == (-1, 2, [0, 2, 3, 5, 7])
    assert vocab.pieces[6:] == [b"", b"<x>"]


GEMMA_TEMPLATE = "{{ bos_token }}<start_of_turn>model\n<start_function_call><end_of_turn>"


@pytest.mark.parametrize("wrong", [TokenType.NORMAL, TokenType.USER_DEFINED])
@pytest.mark.parametrize("style", ["gemma3", "qwen2"])
def test_markers_that_a_gguf_mistypes(style, wrong, tmp_path):
    tokenizer = build(style)
    markers = ["<start_of_turn>", "<end_of_turn>", "<start_of_image>", "<|eot_id|>", "<｜User｜>"]
    tokenizer.add_special_tokens(markers)
    tokenizer.add_tokens([AddedToken("<start_function_call>", normalized=False)])
    keys = gguf_keys(tokenizer, style)
    right = info(write_gguf(keys, tmp_path / "right.gguf"))
    for marker in [*markers, "<s>", "</s>", "<|im_end|>", "<start_function_call>"]:
        keys["token_type"][tokenizer.token_to_id(marker)] = int(wrong)
    mistyped = write_gguf(keys, tmp_path / "mistyped.gguf", GEMMA_TEMPLATE)
    assert info(mistyped) == right
    assert tokenizer.token_to_id("<end_of_turn>") in right.ends
    cases = texts(300, (*markers, "<start_function_call>"))
    assert_ids(mistyped, cases, oracle_ids(tokenizer, cases))
    assert tokenizer.token_to_id("<end_of_turn>") not in encode(mistyped, [["", "<end_of_turn>"]])[0]


def test_pieces_that_only_look_like_markers(tmp_path):
    """Qwen has `</s>` as a piece, and names a comma as its BOS."""
    tokens = [*"<|>/s,b", "</s>", "<|>", "<||>", "<b>", "<|"]
    keys = {"model": "gpt2", "pre": "qwen2", "tokens": tokens, "merges": ["< |"], "bos_token_id": 5}
    path = write_gguf(keys, tmp_path / "model.gguf", "<|>")
    vocab = info(path)
    assert (vocab.special, vocab.ends) == (set(), [])
    assert encode(path, ["<b>", "<|>"]) == [[0, 6, 2], [11, 2]]


def test_the_hash_sees_bytes_order_and_flags(tmp_path):
    def digest(tokens, types):
        keys = {"model": "llama", "tokens": tokens, "token_type": types, "scores": [0.0] * len(tokens)}
        return info(write_gguf(keys, tmp_path / "model.gguf")).hash

    variants = [["a", "bc"], ["ab", "c"], ["bc", "a"], ["a", "bd"]]
    assert len({digest(tokens, types) for tokens in variants for types in ([1, 1], [1, 3], [3, 1])}) == 12


# Long and awkward texts

MEGABYTE = 1 << 20
RUNS = ["a", " ", "A", "\n ", "7", "the", "世", "\u0301\u0323"]


@pytest.mark.full
@pytest.mark.parametrize("style", ["qwen2", "tekken", "llama2"])
def test_long_runs(style, tmp_path):
    """A shorter run gives the oracle's ids, and a megabyte of it ends and decodes."""
    tokenizer = build(style)
    assert_like_oracle(tokenizer, tmp_path, [run * 3000 + "x" for run in RUNS])
    cases = [run * (MEGABYTE // len(run.encode())) for run in ["the", " ", "A", "\u0301\u0323"]]
    vocab = info(tmp_path)
    assert [len(vocab.decode(ids)) for ids in encode(tmp_path, cases)] == [len(c.encode()) for c in cases]


def test_thousands_of_added_tokens(tmp_path):
    tokenizer = build("gemma3")
    tokenizer.add_tokens([AddedToken(f"<extra{index}>", lstrip=True) for index in range(6000)])
    tokenizer.add_tokens([AddedToken("\t", rstrip=True)])
    assert_like_oracle(tokenizer, tmp_path, [" ".join(f"<extra{n}><extra{n}" for n in range(0, 7000, 7))])
    tabs, near_misses = encode(tmp_path, ["\t" * MEGABYTE, "<extra59" * (MEGABYTE // 8)])
    assert set(tabs) == {tokenizer.token_to_id("\t")}
    assert max(near_misses) < tokenizer.token_to_id("<extra0>")


def test_a_pattern_that_repeats_a_group_very_often(tmp_path):
    tokenizer = build("qwen2")
    tokenizer.pre_tokenizer = pre.Sequence(
        [pre.Split(Regex("(?:th|t|e)+e"), "removed"), pre.ByteLevel(False)]
    )
    assert_like_oracle(tokenizer, tmp_path, ["a" + "the" * 30_000 + "t"])


def test_a_pattern_that_explodes(tmp_path):
    tokenizer = build("qwen2")
    tokenizer.pre_tokenizer = pre.Sequence([pre.Split(Regex(r"(?:a|aa)+\d"), "isolated"), pre.ByteLevel()])
    assert "backtracks too much" in refusal(write_folder(tokenizer, tmp_path), "a" * 80)


def test_nfc_of_every_character(tmp_path):
    """Each character that Unicode 3.2 can decompose, whole and in parts, against Python's NFC."""
    tokenizer = build("qwen2")
    old = unicodedata.ucd_3_2_0
    characters = [chr(code) for code in range(0x1E000) if old.decomposition(chr(code))[:1] not in ("", "<")]
    text = "".join(f"{c} {old.normalize('NFD', c)}\u0323 " for c in characters)
    (ids,) = encode(write_folder(tokenizer, tmp_path), [text])
    assert info(tmp_path).decode(ids).decode() == unicodedata.normalize("NFC", text)


@pytest.mark.parametrize(("text", "offset"), [(b"\xe6\xad", 0), (b"ab\xff", 2), (b"a\xed\xa0\x80", 1)])
def test_invalid_utf8_is_refused(text, offset, tmp_path):
    assert f"not UTF-8 at offset {offset}" in refusal(write_folder(build("qwen2"), tmp_path), text)
