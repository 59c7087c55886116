"""Talks to drive_grammar, with a small vocabulary whose tokens cross every kind of boundary."""

import itertools
import json
import subprocess

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from support.paths import driver
from support.tokenizer_driver import info

AUTO, NONE, REQUIRED = range(3)
CONVENTIONS = [
    "auto",
    "hermes",
    "llama3",
    "qwen-xml",
    "gemma4",
    "harmony",
    "deepseek-v4",
    "deepseek-v4.1",
    "glm",
    "mistral",
    "granite",
]
HERMES, LLAMA3 = 1, 2
ALLOWED, OPEN = 2, 3

MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
PIECES = "|".join(
    [
        '{"|":|": |": "|",|", |", "|"}|"}}|"}}\n|}}|}\n|"]|"],|]}|[]|{}|[{"|},|}, {"|.",|": {"|: |, |a"|""',
        r"\n|\"|\\|\u|\u00|\u00e9|\ud83d|\ude00|\/|true|false|null|00|12|-1|0.|.5|e-|e+1|1,|9}|@a|.co",
        "<t|</|think|k>|>\n|>\n\n|>{|tool|_call|<tool_call>\n{|name|arguments|parameters|\n\n| \n",
        "the| the|The|ab|abab|AB| a b|_id|(x|-x|éü|é.|日本| 語|😀|a😀|\u2028|٣",
        "a" * 40,
        "." * 40,
        " " * 300,
        " " * 40 + "\n",
    ]
).split("|")
BROKEN = [b"\xe6\x97", b"a\xc3", b"\xa9a", b'\xa5"', b"\xf0\x9f", b"\x98\x80", b"\xed\xa0", b"\xc0\x80"]


def write_vocabulary(folder, tokens=None):
    """The tokens, which are bytes, keep their order as ids. The markers and an end token follow."""
    tokens = tokens or [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in PIECES] + BROKEN
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = {byte: 0x100 + at for at, byte in enumerate(b for b in range(256) if b not in printable)}
    vocab = {token.decode("latin-1").translate(others): at for at, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = Tokenizer(models.BPE(vocab, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", *MARKERS[2:]])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in MARKERS[:2]])
    return write_folder(tokenizer, folder)


def write_folder(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    return folder


class Refused(Exception):
    def __init__(self, error, field, unsupported):
        super().__init__(error)
        self.field, self.unsupported = field, unsupported


class Grammars:
    """A constraint is ead_constraint's fields; a schema and tools may be values or JSON."""

    def __init__(self, folder):
        vocabulary = info(folder)
        self.ids = {piece: at for at, piece in enumerate(vocabulary.pieces)}
        self.end = vocabulary.ends[0]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen([driver("drive_grammar"), folder], **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _, errors = self.process.communicate()
        assert self.process.returncode == 0, errors.decode()

    def ask(self, **request):
        for name in ("json_schema", "tools"):
            if not isinstance(request.get(name, ""), str):
                request[name] = json.dumps(request[name])
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"{self.process.stderr.read().decode()} on {request | {'texts': '...'}}"
        answer = json.loads(line)
        if "error" in answer:
            raise Refused(**answer)
        return answer

    def spell(self, text):
        """A token for each byte of a string, or for each item of a list."""
        if isinstance(text, list):
            return [self.ids[piece if isinstance(piece, bytes) else piece.encode()] for piece in text]
        return [self.ids[bytes([byte])] for byte in (text if isinstance(text, bytes) else text.encode())]

    def accepted(self, texts, complete=True, **constraint):
        """Those of the texts that are whole replies or, if not `complete`, that begin one."""
        spelt = [self.spell(text) + [self.end] * complete for text in texts]
        answers = self.ask(texts=spelt, **constraint)["texts"]
        return [
            text for text, ids, got in zip(texts, spelt, answers, strict=True) if got["taken"] == len(ids)
        ]

    def forced(self, text, **constraint):
        ids = self.spell(text)
        (answer,) = self.ask(texts=[ids], **constraint)["texts"]
        assert answer["taken"] == len(ids)
        return bytes.fromhex(answer["forced"]).decode(), answer["ends"]

    def usual(self, text, **constraint):
        (answer,) = self.ask(texts=[self.spell(text)], **constraint)["texts"]
        return bytes.fromhex(answer["usual"]).decode()

    def read(self, text, **constraint):
        """A reply's reasoning, content and calls. It must read the same whole as a character at a time."""
        whole, steps = self.ask(reads=[[text], list(text)], **constraint)["reads"]
        assert whole[-1] == steps[-1]
        for earlier, later in itertools.pairwise(steps):
            assert all(map(str.startswith, later, earlier)), (earlier, later)
        reasoning, content, rest = whole[-1]
        calls = []
        while rest:
            call, end = json.JSONDecoder().raw_decode(rest)
            calls.append((call["name"], call["arguments"]))
            rest = rest[end:]
        return reasoning, content, calls

    def replies(self, count, start="", thorough=False, most=200, **constraint):
        """Of `count` random replies that begin with `start`, those that end."""
        ids = self.spell(start)
        answer = self.ask(texts=[ids], walks=count, thorough=thorough, most=most, **constraint)
        assert answer["texts"][0]["taken"] == len(ids)
        return [start + bytes.fromhex(walk["text"]).decode() for walk in answer["walks"] if walk["ended"]]
