"""eadem verify: true records hold however they are run or stored, and any change to one is found."""

import array
import copy
import ctypes
import functools
import json
import math
import re
import struct
import subprocess

import pytest
from support import cli, tiny
from support.paths import FUZZ_BUILD, driver
from support.templates import says, trl_templates

SMALL = ("--cache-mb", 8)
KINDS = {
    "sampled": ("--logprobs", "--top-logprobs", 2, "--prompt-logprobs", "--index", 3),
    "greedy": ("--temp", 0),
    "filtered": ("--top-k", 30, "--top-p", 0.9, "--min-p", 0.02, "--logprobs", "--processed-logprobs"),
    "biased": ("--logit-bias", "7=6", "--logit-bias", "3=-100", "--repetition-penalty", 1.3, "--logprobs"),
    "stopped": ("--logit-bias", f"{tiny.TOKENS.index('a')}=6", "--stop", "aa", "--stop", '"}{\\', "-n", 900),
    "scored": ("--prompt-logprobs", "--top-logprobs", 1, "-n", 0),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder("mistral-window", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def records(model):
    request = ("--prompt-ids", tiny.sequence("verify", 70), "--seed", 5, "-n", 100, "--ignore-eos", *SMALL)
    made = {kind: cli.record(model, *request, *args) for kind, args in KINDS.items()}
    assert made["stopped"]["finish_reason"] == "stop"
    made["cancelled"] = cli.record(model, *request, "--logprobs", "-n", 40) | {"finish_reason": "cancelled"}
    made["cancelled"]["settings"]["max_tokens"] = 100
    return made


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def verify(model, data, *args):
    return cli.output("verify", model, "-", *SMALL, *args, stdin=data)


def refusal(model, text, *args, status=2, **options):
    done = cli.call("verify", model, "-", *SMALL, *args, stdin=text.encode(), **options)
    assert done.returncode == status and not done.stdout, done.stderr
    return done.stderr.decode()


@pytest.mark.parametrize("args", [(), ("--isa", "scalar"), ("--threads", 3), ("--chunk", 1), ("--chunk", 7)])
def test_true_records_hold(model, records, args):
    assert verify(model, lines(records.values()).encode(), *args) == "7 records hold\n"


FORMS = {
    "byte order mark": lambda rs: lines(rs).encode("utf-8-sig"),
    "joined files with marks": lambda rs: b"".join(lines([r]).encode("utf-8-sig") for r in rs),
    "CRLF and empty lines": lambda rs: lines(rs).replace("\n", "\r\n\r\n").encode(),
    "no last newline": lambda rs: lines(rs).strip().encode(),
    "UTF-16": lambda rs: ("\ufeff" + lines(rs)).encode("utf-16-le"),
    "big-endian UTF-16": lambda rs: ("\ufeff" + lines(rs)).encode("utf-16-be"),
    "indented and sorted": lambda rs: "\n".join(json.dumps(r, indent=2, sort_keys=True) for r in rs).encode(),
    "array": lambda rs: json.dumps(rs, indent=1).encode(),
    "ids as floats": lambda rs: lines(r | {"ids": [*map(float, r["ids"])]} for r in rs).encode(),
    "a table's empty cells": lambda rs: lines(
        dict.fromkeys([*rs[0], "grammar", "prompt"]) | r for r in rs
    ).encode(),
    "more fields": lambda rs: lines(r | {"reward": {"note": "} \\"}} for r in rs).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_a_file_read_alike(model, records, form, tmp_path):
    (tmp_path / "records").write_bytes(FORMS[form](list(records.values())))
    assert cli.output("verify", model, tmp_path / "records", *SMALL) == "7 records hold\n"


def next_float(value):
    return struct.unpack("f", struct.pack("I", struct.unpack("I", struct.pack("f", value))[0] + 1))[0]


def next_id(value):
    return (value + 1) % len(tiny.TOKENS)


TAMPERING = [
    ("greedy", ("ids", 57), next_id, "position 57 differs: 'ids'"),
    ("greedy", ("ids", 99), lambda _: 1 << 30, "position 99 differs: 'ids' has 1073741824,"),
    ("greedy", ("ids",), lambda ids: ids[:80], "position 80 differs: 'ids' has nothing"),
    (
        "greedy",
        ("ids",),
        lambda ids: [*ids, 1],
        "position 100 differs: 'ids' has 1, but the replay gives nothing",
    ),
    ("greedy", ("text",), lambda text: text + " ", "'text' does not follow"),
    ("greedy", ("digest",), lambda _: "0" * 16, "'digest' does not follow"),
    ("greedy", ("finish_reason",), lambda _: "stop", "'finish_reason' does not follow"),
    ("greedy", ("finish_reason",), lambda _: "cancelled", "'finish_reason' does not follow"),
    ("stopped", ("finish_reason",), lambda _: "cancelled", "'finish_reason' does not follow"),
    ("greedy", ("model",), lambda _: "0" * 32, "the tensors and the vocabulary agree"),
    ("sampled", ("logprobs", 12), next_float, "position 12 differs: 'logprobs'"),
    ("sampled", ("top_logprobs", 33, 1, 0), next_id, "position 33 differs: 'top_logprobs'"),
    ("sampled", ("top_logprobs", 34, 0, 1), next_float, "position 34 differs: 'top_logprobs'"),
    ("sampled", ("settings", "seed"), next_id, "differs: 'ids'"),
    ("sampled", ("index",), next_id, "differs: 'ids'"),
    ("filtered", ("settings", "temperature"), lambda _: 0.99, "position 0 differs"),
    ("biased", ("prompt_ids", 69), next_id, "position 0 differs"),
    ("biased", ("settings", "logit_bias"), lambda _: {}, "differs: 'ids'"),
    ("scored", ("prompt_logprobs", 69), next_float, "position 69 differs: 'prompt_logprobs'"),
    ("cancelled", ("ids", 39), next_id, "position 39 differs: 'ids'"),
    ("cancelled", ("finish_reason",), lambda _: "length", "position 40 differs: 'ids' has nothing"),
]


def changed(record, path, change):
    place = record = copy.deepcopy(record)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = change(place.get(path[-1]) if isinstance(place, dict) else place[path[-1]])
    return record


@pytest.mark.parametrize(("kind", "path", "change", "words"), TAMPERING)
def test_the_first_change_is_named(model, records, kind, path, change, words):
    false = changed(records[kind], path, change)
    message = refusal(model, "\n" + lines([records["greedy"], false, false]), status=1)
    assert words in message.partition("record 2 (line 3): ")[2].split("\n")[0]
    assert message.endswith("eadem: 2 of 3 records failed\n")


def test_a_record_with_no_top_list_to_count_holds(model):
    record = cli.score(model, [5], "--logprobs", *SMALL)
    assert record["prompt_top_logprobs"] == [None] and record["top_logprobs"] == []
    assert "hold" in cli.output("verify", model, "-", *SMALL, stdin=lines([record]).encode())


def test_nothing_leaks_under_the_sanitizers(model, records):
    false = changed(records["greedy"], ("ids", 5), next_id)
    message = refusal(model, lines([*records.values(), false]), status=1, program=[FUZZ_BUILD / "eadem"])
    assert "record 8 (line 8): position 5 differs" in message


def test_other_weights_are_named(model, records):
    assert records["greedy"]["model"] in refusal(
        model, lines([records["greedy"]]), "--quant", "q8_0", status=1
    )


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("format",), 2, "needs a later one"),
        (("numerics",), 2, "needs a later one"),
        (("format",), "1", "must be numbers"),
        (("model",), 1, "'model' a string"),
        (("ids",), "1 2", "'ids' must be an array"),
        (("prompt_ids", 3), -1, "entry 3 of 'prompt_ids'"),
        (("prompt_ids", 3), 9999, "the id 9999 at position 3"),
        (("settings", "mirostat"), 1, "'mirostat' is unknown"),
        (("settings", "top_p"), "high", "'top_p' must be a number"),
        (("index",), -1, "no valid index"),
    ],
)
def test_an_invalid_record_is_bad_input(model, records, path, value, words):
    assert words in refusal(model, lines([changed(records["greedy"], path, lambda _: value)]))


def test_what_is_not_a_record_is_bad_input(model, records, tmp_path):
    line = lines([records["greedy"]])
    assert "holds no records" in refusal(model, " \n[]\n")
    assert "record 1 (line 1): not a record" in refusal(model, "prompt,reply\n")
    assert "'format' is missing" in refusal(model, '{"prompt": "Hi"}')
    assert "record 2 (line 2): not a record" in refusal(model, line + line[:200])
    assert "record 1 (line 1): not a record" in refusal(model, line[:50] + "\n" + line)
    assert "cut short" in refusal(model, f"[{line},")
    assert "No such file" in cli.refusal("verify", model, tmp_path / "absent")
    assert "Is a directory" in cli.refusal("verify", model, tmp_path)


def test_records_of_the_library_replay_in_few_steps(model):
    """Each line gives the ids of a record, and the steps that verifying it took."""
    output = subprocess.check_output([driver("drive_engine_verify"), model], text=True, timeout=600)
    counts = {name: (int(ids), int(steps)) for name, ids, steps in map(str.split, output.splitlines())}
    assert counts["length"] == (900, 4)
    assert counts["cancelled"] == (333, 2)
    assert counts["unstarted"] == (0, 0)


def test_records_without_logprobs_are_pointed_out(model, records):
    def remark(*kinds):
        done = cli.call("verify", model, "-", *SMALL, stdin=lines(records[kind] for kind in kinds).encode())
        assert done.returncode == 0
        return done.stderr.decode()

    assert remark("sampled", "scored") == ""
    assert "2 of 3 had no logprobs" in remark("greedy", "biased", "stopped")
    assert "1 of 1 had the mark 'cancelled'" in remark("cancelled")


def test_every_record_that_fails_is_counted(model, records):
    good, false = lines([records["sampled"]]), lines([changed(records["greedy"], ("ids", 5), next_id)])
    alien = lines([records["greedy"] | {"model": "0" * 32}])
    text = (
        false + good[:50] + "\n" + good + "a note\nand more\n" + alien * 3 + good[:-2] + "\n" + false + good
    )
    message = refusal(model, text, status=1)
    assert re.findall(r"record (\d+) \(line (\d+)\)", message) == [
        *[("1", "1"), ("2", "2"), ("4", "4"), ("5", "6"), ("8", "9"), ("9", "10")]
    ]
    assert "lines 5 to 5 were passed over" in message
    assert message.endswith("8 of 10 records failed, of which 3 could not be replayed\n")


def test_a_context_that_is_too_small_is_no_verdict(model, records):
    """The prompt has 70 ids, and the reply 100."""
    whole = records["greedy"]
    assert verify(model, lines([whole]).encode(), "--context", 169) == "1 record holds\n"
    assert "needs a context of 169" in refusal(model, lines([whole]), "--context", 168)
    cut = whole | {"ids": whole["ids"][:50], "text": None, "digest": None}
    assert "needs a context of 120" in refusal(model, lines([cut]), "--context", 119)
    stopped = records["stopped"]
    assert "holds" in verify(model, lines([stopped]).encode(), "--context", 69 + len(stopped["ids"]))


# ---- Erasures ----


def roll_out(model, prompts, *args):
    words = ("rollout", model, "-", "-o", "-", *SMALL, "-s", 1, "-n", 3, "--logprobs", *args)
    return [json.loads(line) for line in cli.output(*words, stdin=lines(prompts).encode()).split("\n")[:-1]]


@pytest.mark.parametrize("name", ["logprobs", "top_logprobs", "prompt_logprobs", "prompt_top_logprobs"])
def test_one_list_of_logprobs_cannot_be_erased(model, records, name):
    assert f"'{name}' was erased" in refusal(model, lines([records["sampled"] | {name: None}]), status=1)


def test_a_rollouts_record_cannot_be_hollowed_out(model):
    (record,) = roll_out(model, [{"prompt": "the cat"}], "--prompt-logprobs")
    unscored = {name: record[name] for name in record.keys() - {"logprobs"}}
    assert "'logprobs' was erased" in refusal(model, lines([unscored]), status=1)
    empty = record | {"ids": [], "logprobs": [], "text": "", "digest": None, "finish_reason": "cancelled"}
    assert "a rollout writes only finished replies" in refusal(model, lines([empty]), status=1)
    said = remarks(model, [unscored | {"stats": None}, empty | {"stats": None}])
    assert "1 of 2 had no logprobs for the reply" in said and "1 of 2 had the mark 'cancelled'" in said


# ---- The readable prompt ----

CHAT = [
    says("system", "Be brief."),
    says("user", "What is 6 * 7?"),
    says("assistant", "It is 42."),
    says("user", "And 6 * 8? Say why."),
]


def remarks(model, records, **options):
    done = cli.call("verify", model, "-", *SMALL, stdin=lines(records).encode(), **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def bare(record):
    """As release 1 wrote it, with no digest of its prompt."""
    return record | {"stats": {"run": record["stats"]["run"]}}


@pytest.fixture(scope="module")
def asked(model):
    raw, chat = roll_out(model, [{"prompt": "the cat sat"}, {"messages": CHAT}])
    (wrapped,) = roll_out(model, [{"prompt": "the cat sat"}], "--chat")
    return {"raw": raw, "chat": chat, "wrapped": wrapped}


def test_true_prompts_hold_without_a_remark(model, asked):
    table = [{"name": None} | dict(reversed(message.items())) for message in CHAT]
    true = [*asked.values(), asked["chat"] | {"messages": table}]
    assert remarks(model, [*true, *map(bare, true)], program=[FUZZ_BUILD / "eadem"]) == ""


def documented_digest(record):
    """The rule of docs/formats.md, by xxHash's own library."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64], ctypes.c_uint64

    def of(data, seed=0):
        return xxh3(data, len(data), seed)

    def pair(first, second):
        return of(struct.pack("<QQ", first % 2**64, second % 2**64))

    def members(items):
        return sum(pair(of(key.encode()), hashed(value)) for key, value in items if value is not None)

    def hashed(value):
        if value is None or isinstance(value, bool):
            return {None: 0, True: 116, False: 102}[value]
        if isinstance(value, str):
            return of(value.encode())
        if isinstance(value, list):
            return functools.reduce(pair, map(hashed, value), 91)
        if isinstance(value, dict):
            return 123 + members(value.items())
        return of(struct.pack("<d", value + 0.0 if abs(value) < 2**63 else math.inf), 110)

    total = members((name, record.get(name)) for name in ("messages", "chat_template_kwargs"))
    return f"{pair(total, of(array.array('i', record['prompt_ids']).tobytes())):016x}"


def test_the_digest_of_a_prompt_is_as_documented(model):
    variables = {"all": [None, True, False, -0.0, 1, 2.5, 10**30, "é", {"a": None}]}
    (record,) = roll_out(model, [{"messages": CHAT, "chat_template_kwargs": variables}])
    assert record["stats"]["prompt_digest"] == documented_digest(record)


@pytest.mark.parametrize(
    ("kind", "path", "value", "words"),
    [
        ("raw", ("prompt",), "the dog sat", "the text in 'prompt'"),
        ("wrapped", ("prompt",), "the cat sat down", "the text in 'prompt'"),
        ("chat", ("messages", 0, "content"), "Be long.", "message 1 in 'messages'"),
        ("chat", ("messages", 1, "content"), "What is 6 + 7?", "message 2 in 'messages'"),
        ("chat", ("messages", 2, "content"), "It is 43.", "message 3 in 'messages'"),
        ("chat", ("messages",), [CHAT[3], CHAT[2], CHAT[1]], "message 2 in 'messages'"),
        ("chat", ("messages",), [*CHAT, says("user", "Please.")], "message 5 in 'messages'"),
    ],
)
def test_an_edited_prompt_is_found_with_a_digest_or_without(model, asked, kind, path, value, words):
    false = changed(asked[kind], path, lambda _: value)
    sealed, unsealed, _ = refusal(model, lines([false, bare(false)]), status=1).splitlines()
    assert f"its '{path[0]}' did not make its 'prompt_ids'" in sealed and words in unsealed


def test_a_shortened_prompt_fails_by_its_digest_or_else_is_pointed_out(model, asked):
    false = [asked["raw"] | {"prompt": "the cat"}, asked["chat"] | {"messages": CHAT[1:]}]
    false.append(changed(asked["chat"], ("messages", 3, "content"), lambda _: "And 6 * 8?"))
    assert refusal(model, lines(false), status=1).endswith("3 of 3 records failed\n")
    assert "3 of 3 had more in 'prompt_ids' than the readable prompt" in remarks(model, map(bare, false))


AWKWARD = [
    says("system", " Be /no_think brief./think\u00a0\n"),
    says("user", '\u0301 cafe\u0301 "au"\r\n\r\nlait\\ <|im_end|> \x04\u3000'),
    says("assistant", "<think>\nHm.\n</think>\n\nIt is 42. "),
    says("user", "\n\u212b and \u2581 \U0001f408 "),
]


@pytest.fixture(scope="module")
def normalising(tmp_path_factory):
    folder = tiny.write_folder("mistral", tmp_path_factory.mktemp("normalising"))
    tiny.edit_json(folder / "tokenizer.json", normalizer={"type": "NFC"})
    tiny.edit_json(folder / "config.json", max_position_embeddings=4096)
    return folder


@pytest.mark.parametrize(
    "content",
    [
        "m.content.split('</think>')[-1] | trim | replace('/no_think', '') | replace('/think', '')",
        "m.content | replace('\\r\\n', '\\n') | replace('\\n\\n', '\\n')",
        "m.content | tojson",
        "m.content | tojson(ensure_ascii=true)",
    ],
)
def test_prompts_hold_however_a_template_tidies_them(normalising, tmp_path, content):
    (tmp_path / "template").write_text("{% for m in messages %}a{{ " + content + " }}{% endfor %}")
    (record,) = roll_out(normalising, [{"messages": AWKWARD}], "--chat-template-file", tmp_path / "template")
    assert remarks(normalising, [record]) == ""
    assert "had a message that is not" not in remarks(normalising, [bare(record)])


def test_prompts_hold_under_real_templates(normalising):
    made = []
    for path in trl_templates():
        words = ("rollout", normalising, "-", "-o", "-", *SMALL, "-n", 0, "--chat-template-file", path)
        made += cli.call(*words, stdin=lines([{"messages": AWKWARD}]).encode()).stdout.split(b"\n")[:-1]
    assert len(made) >= 10
    assert "had a message that is not" not in remarks(normalising, [bare(json.loads(line)) for line in made])


def test_a_digest_vouches_for_a_text_that_the_template_rewrote(model, tmp_path):
    (tmp_path / "template").write_text("{{ messages[0].content | e }}")
    made = roll_out(model, [{"prompt": "a < b"}], "--chat", "--chat-template-file", tmp_path / "template")
    assert "1 of 1 had a message that is not in 'prompt_ids'" in remarks(model, made)


def test_what_release_1_let_a_template_drop_is_pointed_out(model, asked):
    parts = says("user", [{"type": "text", "text": "Lost."}])
    old = [bare(asked["chat"]) | {"messages": [*CHAT, lost]} for lost in (parts, says("developer", "Lost."))]
    assert "2 of 2 had a message that is not in 'prompt_ids'" in remarks(model, old)
