"""Damaged and unsupported tokenizers each get one line that names the cause."""

import json

import pytest
from support.tokenizer_driver import encode, refusal
from support.tokenizer_styles import write_folder, write_gguf

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}
MODEL = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
GOOD_JSON = {"pre_tokenizer": BYTE_LEVEL, "model": MODEL}
GOOD_GGUF = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "merges": ["a b"]}
SCORED = {"model": "llama", "scores": [0.0, -1.0, -2.0]}


def split(pattern, behavior="Isolated"):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior}}


def template(*items, ids=(0,)):
    single = [{"Sequence": {"id": "A"}} if item == "$A" else {"SpecialToken": {"id": item}} for item in items]
    return {"type": "TemplateProcessing", "single": single, "special_tokens": {"a": {"ids": ids}}}


def test_the_files_that_the_others_spoil_are_good(tmp_path):
    assert encode(write_folder(GOOD_JSON, tmp_path), ["aba"]) == [[2, 0]]
    assert encode(write_gguf(GOOD_GGUF, tmp_path / "a.gguf"), ["aba"]) == [[2, 0]]
    assert encode(write_gguf(GOOD_GGUF | SCORED, tmp_path / "b.gguf"), ["aba"]) == [[2, 0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": {"type": "Unigram", "vocab": [["a", 0.0]]}}, "the model 'Unigram' is not supported"),
        ({"model": {"type": "WordLevel", "vocab": {"a": 0}}}, "the model 'WordLevel' is not supported"),
        ({"model": {"type": "WordPiece", "vocab": {"a": 0}}}, "only with the prefix ##"),
        ({"model": None}, "holds no BPE model"),
        ({"model": MODEL | {"vocab": {}, "merges": []}}, "the vocabulary is empty"),
        ({"model": MODEL | {"dropout": 0.1}}, "'dropout' makes the ids random"),
        ({"model": MODEL | {"end_of_word_suffix": "</w>"}}, "'end_of_word_suffix' is not supported"),
        ({"model": MODEL | {"ignore_merges": "yes"}}, "'ignore_merges' should be true or false"),
        ({"model": MODEL | {"merges": [["b", "a"]]}}, "merge 0 needs the token 'ba'"),
        ({"model": MODEL | {"merges": ["ab"]}}, "the merge 'ab' is not two tokens"),
        ({"model": MODEL | {"merges": [["a", "b", "a"]]}}, "expected a merge of two tokens"),
        ({"model": MODEL | {"merges": [["a" * 3000, "b" * 3000]]}}, "a token of more than 4096 bytes"),
        ({"model": MODEL | {"vocab": {"a": 0, "b": 0}}}, "id 0 is given to both 'a' and 'b'"),
        ({"model": MODEL | {"vocab": {"a": -1}}}, "expected a colon and an id"),
        ({"model": MODEL | {"vocab": {"a": 1 << 40}}}, "the id of 'a' is above the limit"),
        ({"model": MODEL | {"unk_token": "?"}, "pre_tokenizer": None}, "the unk_token '?' is not in"),
        ({"added_tokens": {}}, "'added_tokens' should be a list"),
        ({"added_tokens": [{"content": "x"}]}, "needs a content and an id"),
        ({"added_tokens": [{"id": 1, "content": "x"}]}, "id 1 is given to both 'b' and 'x'"),
        ({"added_tokens": [{"id": 3, "content": "a"}]}, "'a' has two ids, 0 and 3"),
        ({"added_tokens": [{"id": 3, "content": "x" * 2000}]}, "added token 3 is longer than 1024"),
        ({"normalizer": {"type": "NFKC"}}, "normalizer: 'NFKC' is not supported"),
        ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}]}}, "'NFKC' is not"),
        ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 17}}, "more than 16 steps"),
        ({"normalizer": {"type": "Sequence"}}, "no list of normalizers"),
        ({"normalizer": {"type": "Prepend", "prepend": "x"}}, "'Prepend' is supported only with ▁"),
        ({"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}}}, "'Replace' is supported only"),
        ({"normalizer": "NFC"}, "a step has no type"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "pre_tokenizer: 'Whitespace' is not supported"),
        (
            {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [BYTE_LEVEL] * 2}},
            "only before 'ByteLevel'",
        ),
        (
            {"pre_tokenizer": {"type": "Metaspace", "replacement": "_"}},
            "'Metaspace' is supported only with ▁",
        ),
        ({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "x"}}, "scheme 'x'"),
        ({"pre_tokenizer": {"type": "Split"}}, "'Split' has no pattern"),
        (split("a", "Sideways"), "the unknown behavior 'Sideways'"),
        (split("(a"), "the pattern '(a': is invalid"),
        (split("a)"), "a ) closes no group"),
        (split("[a"), "a class has no ]"),
        (split("[b-a]"), "a range runs backwards"),
        (split("+a"), "nothing to repeat"),
        (split("a{3,2}"), "a count is too large"),
        (split(r"\x{110000}"), "a code is no character"),
        (split("(?<=a+)b"), "a text of no fixed length"),
        (split("(?:(?:ab){99}){99}"), "is too large"),
        (split("(" * 99 + "a" + ")" * 99), "groups more than 32 deep"),
        (split("a*"), "can match an empty text"),
        ({"post_processor": {"type": "RobertaProcessing"}}, "'RobertaProcessing' is not supported"),
        ({"post_processor": template("b", "$A")}, "a token that its special_tokens do not list"),
        ({"post_processor": template("a", "$A", ids=[3])}, "an id that the vocabulary lacks"),
        ({"post_processor": template("$A", "$A")}, "holds the text once"),
        ({"post_processor": {"type": "Sequence", "processors": [template("a", "$A")] * 2}}, "only once"),
        ({"decoder": {"type": "WordPiece"}}, "decoder: 'WordPiece' is supported only with"),
        ({"decoder": {"type": "Strip", "content": " ", "start": 2, "stop": 0}}, "for one leading space"),
        ({"decoder": BYTE_LEVEL, "pre_tokenizer": None}, "only with the pre_tokenizer of that name"),
    ],
)
def test_bad_tokenizer_json(change, message, tmp_path):
    line = refusal(write_folder(GOOD_JSON | change, tmp_path))
    assert line.startswith(f"{tmp_path}: tokenizer.json: ")
    assert message in line


@pytest.mark.parametrize(
    ("pattern", "place"),
    [
        (r"a\w", r"\w"),
        (r"a\b", r"\b"),
        (r"a\h", r"\h"),
        (r"a\xE9", r"\xE9"),
        (r"(a)\1", r"\1"),
        (r"a\p{Han}", r"\p{Han}"),
        (r"\p{N}{1,3}+", "{1,3}+"),
        (r"ab{2}?", "{2}?"),
        (r"ab{,2}", "{,2}"),
        (r"a(?:b|)+", "+"),
        (r"[\d-z]", "-z]"),
        (r"[a&&b]", "&&b]"),
        (r"[[:alpha:]]", "[:alpha:]]"),
        (r"a(?i)b|c", "(?i)b|c"),
        (r"a(?m:.)", "(?m:.)"),
        (r"(*UCP)a", "(*UCP)a"),
        (r"(?i:ss)", "ss)"),
        (r"(?i:ß)", "ß)"),
        (r"(?i:\p{Lu})", r"\p{Lu})"),
    ],
)
def test_syntax_on_which_regex_engines_disagree(pattern, place, tmp_path):
    assert f"has syntax at '{place}'" in refusal(write_folder(GOOD_JSON | split(pattern), tmp_path))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer_config", {"eos_token": "<end>"}, "the eos_token '<end>' is not in tokenizer.json"),
        ("tokenizer_config", {"added_tokens_decoder": []}, "should be an object"),
        ("tokenizer_config", {"added_tokens_decoder": {"x": {"content": "y"}}}, "needs a content and an id"),
        ("tokenizer_config", {"added_tokens_decoder": {"0": {"content": "y"}}}, "id 0 is given to both"),
        ("special_tokens_map", {"bos_token": {"content": "<s>"}}, "the bos_token '<s>' is not in"),
        ("config", {"eos_token_id": "2"}, "'eos_token_id' should be an id or a list of ids"),
        ("generation_config", {"eos_token_id": [1.5]}, "'eos_token_id' should be an id or a list of ids"),
        ("generation_config", [], "where an object is needed"),
    ],
)
def test_bad_configuration(name, content, message, tmp_path):
    line = refusal(write_folder(GOOD_JSON, tmp_path, **{name: content}))
    assert f"{name}.json: " in line
    assert message in line


def test_half_a_surrogate_pair_and_a_long_number_are_read(tmp_path):
    model = {"type": "BPE", "vocab": {"a": 0, "\ud800": 1}, "merges": []}
    folder = write_folder(
        {"model": model, "note": 10**400}, tmp_path, tokenizer_config={"model_max_length": 10**30}
    )
    assert encode(folder, ["a\ufffd"]) == [[0, 1]]


def test_json_cut_short_anywhere(tmp_path):
    text = json.dumps(GOOD_JSON | {"model": MODEL | {"vocab": {"é\n": 0}}}, indent=1)
    for size in range(1, len(text), 3):
        (tmp_path / "tokenizer.json").write_text(text[:size])
        assert f"invalid JSON at line {text[:size].count(chr(10)) + 1}" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.model", "x", "has tokenizer.model but no tokenizer.json; write one with transformers"),
        ("vocab.json", "{}", "has vocab.json but no tokenizer.json; write one with transformers"),
        ("config.json", "{}", "has no tokenizer.json; copy it there"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("tokenizer.json", "", "empty"),
    ],
)
def test_a_folder_without_a_tokenizer(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    assert message in refusal(tmp_path).removeprefix(str(tmp_path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": None}, "holds no tokenizer"),
        ({"model": "t5"}, "the tokenizer model 't5' is not supported"),
        ({"model": "gemma4", "merges": None}, "merges is missing"),
        ({"pre": "chameleon"}, "the pre-tokenizer 'chameleon' is not supported"),
        ({"pre": None}, "names no pre-tokenizer; convert the model again"),
        ({"tokens": None}, "the vocabulary is empty"),
        ({"tokens": [1, 2, 3]}, "should hold an array of strings"),
        ({"token_type": [1, 1]}, "token_type has 2 entries for 3 tokens"),
        ({"token_type": [1, 1, 9]}, "token 2 has the unknown type 9"),
        ({"tokens": [b"a", b"b", b"ab", b"\xff"], "token_type": [1, 1, 1, 3]}, "added token 3 is not UTF-8"),
        ({"merges": None}, "merges is missing"),
        ({"merges": ["a c"]}, "merge 0 needs the token 'c'"),
        ({"eos_token_id": 3}, "eos_token_id is 3, but there are 3 tokens"),
        ({"add_bos_token": True}, "add_bos_token is set, but the file names no such token"),
        (SCORED | {"scores": None}, "scores has 0 entries for 3 tokens"),
        (SCORED | {"scores": [0.0, float("nan"), 0.0]}, "the score of token 1 is not a number"),
        (SCORED | {"token_type": [1, 6, 1]}, "token 1 is a byte, but is spelt 'b'"),
        (SCORED | {"remove_extra_whitespaces": True}, "remove_extra_whitespaces asks for"),
    ],
)
def test_bad_gguf(change, message, tmp_path):
    assert message in refusal(write_gguf(GOOD_GGUF | change, tmp_path / "model.gguf"))
