"""formats.md, "A token's bytes", with the special and end tokens of tokenizers.md."""

import json
import re
from dataclasses import dataclass, replace

from gguf import TokenType

SPECIAL_SPELLING = re.compile(r"<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]")
END_NAMES = {"</s>", "<eos>", "<end_of_turn>"} | {
    f"<|{name}|>" for name in ("end", "endoftext", "end_of_text", "eom_id", "eot_id", "im_end")
}
SPOKEN = {b"<think>", b"</think>", b"<tool_call>", b"</tool_call>"}

PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
ALPHABET = {chr(byte): byte for byte in PRINTABLE} | {
    chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}


@dataclass
class Vocabulary:
    tokens: list[bytes]
    special: set[int]
    ends: set[int]
    suppressed: tuple[int, ...] = ()

    @property
    def silent(self):
        return {i for i in self.special if self.tokens[i] not in SPOKEN}


def piece_bytes(spelling, byte_level):
    if byte_level:
        return bytes(map(ALPHABET.get, spelling)) if set(spelling) <= ALPHABET.keys() else spelling.encode()
    if re.fullmatch("<0x[0-9A-F]{2}>", spelling):
        return bytes.fromhex(spelling[3:5])
    return spelling.replace("▁", " ").encode()


def build(spellings, special, added, ends, byte_level):
    """`spellings` maps the ids that have a token, and `added` has those that are no piece."""
    special = special | {i for i in added if SPECIAL_SPELLING.fullmatch(spellings[i])}
    tokens = [b""] * (max(spellings) + 1)
    for i, spelling in spellings.items():
        literal = i in special or (byte_level and i in added)
        tokens[i] = spelling.encode() if literal else piece_bytes(spelling, byte_level)
    return Vocabulary(tokens, special, ends | {i for i in special if spellings[i] in END_NAMES})


def from_gguf(keys):
    types = keys["tokenizer.ggml.token_type"]
    spellings = {i: s for i, s in enumerate(keys["tokenizer.ggml.tokens"]) if s != f"[PAD{i}]"}
    special = {i for i in spellings if types[i] in (TokenType.CONTROL, TokenType.UNKNOWN)}
    added = {i for i in spellings if types[i] == TokenType.USER_DEFINED}
    ends = {keys.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot", "eom")} - {None}
    built = build(spellings, special, added, ends, keys["tokenizer.ggml.model"] == "gpt2")
    return replace(built, suppressed=tuple(keys.get("tokenizer.ggml.suppress_tokens", ())))


def from_folder(folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    eos = json.loads((folder / "tokenizer_config.json").read_bytes())["eos_token"]
    pieces = tokenizer["model"]["vocab"]
    ids = pieces | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    added = {ids[spelling] for spelling in ids.keys() - pieces.keys()}
    spellings = {i: spelling for spelling, i in ids.items()}
    ends = {config["eos_token_id"], ids[eos]}
    return build(spellings, special, added, ends, tokenizer["decoder"]["type"] == "ByteLevel")
