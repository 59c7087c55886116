"""eadem rollout: what a line asks for, what its records hold, and bad input."""

import ctypes
import json
import re
import resource
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
from support import cli, tiny
from support.paths import BUILD, EADEM, FUZZ_BUILD, ROOT
from tokenizers import Tokenizer

FLAGS = ("--seed", 7, "-n", 6, "--cache-mb", 8)
HI = [{"role": "user", "content": "hi"}]
PROMPTS = [
    {"prompt": "the café 🐈", "id": "a"},
    {"messages": HI, "temperature": 0.5, "max_tokens": 9},
    {"prompt_ids": [5, 6, 7], "settings": {"seed": 4, "top_k": 3}},
    {"prompt": "the café 🐈", "note": '} \\" ['},
    {"prompt": "a b c " * 30, "stop": "e", "max_tokens": 40},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder("mistral", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def expected(model):
    return cli.rollout(model, PROMPTS, *FLAGS, "--samples", 3, "--logprobs")


def spelt(model, record):
    return Tokenizer.from_file(str(model / "tokenizer.json")).decode(record["prompt_ids"], False)


def derived(seed, ordinal):
    """The documented rule, by xxHash's own library."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    return xxh3(struct.pack("<QQ", seed, ordinal), 16) >> 11


# ---- Records ----


def test_records_come_in_order_with_their_seeds(expected):
    assert [(r["ordinal"], r["index"]) for r in expected] == [(i, j) for i in range(5) for j in range(3)]
    seeds = [derived(7, 0), derived(7, 1), 4, derived(7, 3), derived(7, 4)]
    assert [r["settings"]["seed"] for r in expected[::3]] == seeds
    assert len({r["digest"] for r in expected[:3] + expected[9:12]}) == 6


@pytest.mark.parametrize(
    ("position", "args"),
    [
        (2, ("--raw", "-p", "the café 🐈", "-n", 6)),
        (4, ("-p", "hi", "--temp", 0.5, "-n", 9)),
        (6, ("--prompt-ids", "[5,6,7]", "--top-k", 3, "-n", 6)),
    ],
)
def test_a_sample_is_the_reply_that_run_gives(model, expected, position, args):
    record = expected[position]
    which = ("--seed", record["settings"]["seed"], "--index", record["index"])
    alone = cli.record(model, *args, *which, "--logprobs") | {"stats": None}
    assert {name: record[name] for name in alone} == alone


def test_sampling_starts_from_neutral_settings(tmp_path):
    model = tiny.write_folder("mistral", tmp_path)
    tiny.edit_json(model / "generation_config.json", do_sample=True, temperature=0.5, top_k=20)
    lines = [{"messages": HI}, {"messages": HI, "top_p": 0.25}, {"messages": HI, "top_p": None}]
    settings = [r["settings"] for r in cli.rollout(model, lines, *FLAGS, "--top-p", 0.75)]
    assert [(s["temperature"], s["top_k"], s["top_p"]) for s in settings] == [
        (1, 0, p) for p in (0.75, 0.25, 0.75)
    ]


@pytest.mark.parametrize(
    "args", [("--parallel", 1), ("--parallel", 4, "--chunk", 5), ("--threads", 2), ("--draft", "off")]
)
def test_how_it_runs_does_not_matter(model, expected, args):
    assert cli.rollout(model, PROMPTS, *FLAGS, "--samples", 3, "--logprobs", *args) == expected


@pytest.mark.parametrize("count", [2, 6])
def test_shards_make_the_whole(model, expected, count):
    for i in range(count):
        shard = cli.rollout(model, PROMPTS, *FLAGS, "--samples", 3, "--logprobs", "--shard", f"{i}/{count}")
        assert shard == [r for r in expected if r["ordinal"] % count == i]


def test_a_fresh_seed_is_told(model):
    done = cli.call("rollout", model, "-", "-o", "-", "-n", 6, stdin=b'{"prompt": "a"}')
    seed = int(re.search(rb"seed (\d+)", done.stderr)[1])
    assert seed < 2**53 and json.loads(done.stdout)["stats"]["run"]["seed"] == seed
    assert cli.rollout(model, [{"prompt": "a"}], "-n", 6, "--seed", seed) == cli.replies(done.stdout)
    assert cli.rollout(model, [{"prompt": "a"}], "-n", 6) != cli.replies(done.stdout)


def test_a_cache_that_is_fitted_to_the_prompts_changes_nothing(model):
    lines = [
        *PROMPTS,
        {"prompt_ids": [3] * 64, "max_tokens": 0},
        {"prompt_ids": [4] * 1000, "ignore_eos": True},
    ]
    for prompts, args in [
        (lines[:-1], ("-n", 70)),
        (lines[-1:], ("-n", 25)),
        (lines[-1:], ("--draft", model)),
    ]:
        fitted = cli.rollout(model, prompts, "--seed", 1, "--parallel", 1, *args)
        assert fitted == cli.rollout(model, prompts, "--seed", 1, "--cache-mb", 8, *args)


def test_samples_share_the_prefill(model):
    line = json.dumps(PROMPTS[4]).encode()
    records = cli.output("rollout", model, "-", "-o", "-", *FLAGS, "--samples", 4, stdin=line).split("\n")[
        :-1
    ]
    size = len(json.loads(records[0])["prompt_ids"])
    assert [json.loads(record)["stats"]["cached"] for record in records] == [0, *[size - 1] * 3]


def test_real_weights_answer_in_order(smol):
    lines = [{"prompt": f"What is the capital of {country}?"} for country in ("France", "Japan")]
    records = cli.rollout(smol, lines, "--chat", "--temp", 0, "-n", 10, "--samples", 2)
    assert [re.search("Paris|Tokyo", r["text"])[0] for r in records] == ["Paris", "Paris", "Tokyo", "Tokyo"]


# ---- Carried fields ----


def test_values_are_carried_as_they_were_written(model):
    fields = [
        '"big":123456789012345678901234567890',
        '"long":0.10000000000000000000001',
        '"kinds":[1,1.0,-0.0,1E2,null,true,{"a b":" \\u00e9\\u0000 é\\\\"}]',
        '"k\\"ey":null',
    ]
    line = ('{"prompt": "a", "top_k": 5,\n ' + " ,\t".join(fields) + " }").encode()
    done = cli.call("rollout", model, "-", "-o", "-", *FLAGS, "--samples", 2, stdin=line)
    assert done.stdout.count(f',"ordinal":0,"prompt":"a",{",".join(fields)}}}\n'.encode()) == 2
    assert b"carried through unread: 'big', 'long', 'kinds', 'k\"ey'\n" in done.stderr
    assert cli.output("verify", model, "-", stdin=done.stdout) == "2 records hold\n"


def test_half_a_surrogate_pair_is_read(model):
    line = b'{"prompt": "a\\ud83d", "note": "\\udc00", "twice": {"a": 1, "a": 1e999}}'
    written = cli.output("rollout", model, "-", "-o", "-", *FLAGS, stdin=line).encode()
    assert written.endswith(b',"prompt":"a\\ud83d","note":"\\udc00","twice":{"a":1,"a":1e999}}\n')
    assert spelt(model, json.loads(written)) == "a\ufffd"
    assert cli.output("verify", model, "-", stdin=written) == "1 record holds\n"


def test_a_mass_of_empty_objects_is_carried_and_not_built(model, tmp_path):
    """As values, they would take more than the address space that the command is given."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (512 << 20,) * 2)

    mass = "[" + "{}," * 4_000_000 + "{}]"
    (tmp_path / "in").write_text(f'{{"prompt": "a", "mass": {mass}}}')
    cli.output("rollout", model, tmp_path / "in", "-o", tmp_path / "out", *FLAGS, preexec_fn=cap)
    assert (tmp_path / "out").read_text().endswith(f'"mass":{mass}}}\n')
    assert cli.output("verify", model, tmp_path / "out", *FLAGS[4:], preexec_fn=cap) == "1 record holds\n"
    (tmp_path / "in").write_text(f'{{"messages": {mass}}}')
    message = cli.refusal("rollout", model, tmp_path / "in", "-o", "-", *FLAGS, preexec_fn=cap)
    assert "line 1: 'messages': it has too many small values" in message


@pytest.mark.parametrize("others", [12, 500])
def test_a_misspelt_setting_is_named_among_any_number_of_fields(model, others):
    slips = ["temprature", "max_new_tokens", "TopP", "temp", "enable_thinkng"]
    line = {"prompt": "a"} | {f"column_{i}": i for i in range(others)} | dict.fromkeys(["x" * 99, *slips], 1)
    said = cli.call("rollout", model, "-", "-o", "-", *FLAGS, stdin=json.dumps(line).encode()).stderr.decode()
    assert all(f"'{name}'" in said for name in ["column_11", *slips])
    assert ("others that resemble no setting" in said) == (others == 500)


def test_a_clash_with_a_records_own_field_loses_nothing(model):
    everything = (*FLAGS, "--logprobs", "--prompt-logprobs", "--top-logprobs", 1)
    (full,) = cli.rollout(model, [{"prompt_ids": [1, 2]}], *everything)
    names = {*full, "grammar", "displaced"} - {"prompt_ids", "settings"}
    clashing = {name: [name, 10**30] for name in names}
    (plain,) = cli.rollout(model, [{"prompt": "a"}], *FLAGS)
    (record,) = cli.rollout(model, [{"prompt": "a"} | clashing], *FLAGS)
    assert record == plain | {"displaced": clashing}
    assert cli.output("verify", model, "-", stdin=json.dumps(record).encode()) == "1 record holds\n"


def test_records_can_be_fed_back(model, expected):
    again = cli.rollout(model, expected[::3], "--samples", 3, "--logprobs")
    assert [r | {"displaced": None} for r in again] == [r | {"displaced": None} for r in expected]
    assert again[1]["displaced"]["ids"] == expected[0]["ids"]


def whole_records(model, prompts, *args):
    """With their stats."""
    written = cli.output("rollout", model, "-", "-o", "-", *FLAGS, *args, stdin=lines(prompts).encode())
    return [json.loads(line) for line in written.split("\n")[:-1]]


@pytest.mark.parametrize("stats", [{}, {"stats": None}])
def test_a_record_with_an_edited_prompt_is_not_fed_back(model, stats):
    raw, chat = whole_records(model, [{"prompt": "the cat sat"}, {"messages": [*HI, *HI]}])
    (wrapped,) = whole_records(model, [{"prompt": "the cat sat"}], "--chat")
    for record in (raw, chat, wrapped):
        assert cli.rollout(model, [record | stats])[0]["ids"] == record["ids"]
    for edited in [
        raw | {"prompt": "the dog sat"},
        raw | {"prompt": "the cat"},
        wrapped | {"prompt": "the cat"},
        chat | {"messages": HI},
        chat | {"continue_final_message": True},
    ]:
        message = cli.refusal("rollout", model, "-", "-o", "-", stdin=json.dumps(edited | stats).encode())
        assert "does not give its 'prompt_ids'" in message
    (answered,) = cli.rollout(model, [raw | {"prompt": "the dog", "prompt_ids": None}])
    assert spelt(model, answered) == "the dog"


def test_a_record_that_flags_shaped_is_fed_back(model):
    (record,) = whole_records(model, [{"messages": HI}], "--system", "be brief")
    assert cli.rollout(model, [record])[0]["ids"] == record["ids"]
    assert cli.rollout(model, [record | {"stats": None}], "--system", "be brief")[0]["ids"] == record["ids"]
    other = ("rollout", model, "-", "-o", "-", "--system", "be long")
    assert "give the flags that made it" in cli.refusal(*other, stdin=json.dumps(record).encode())


# ---- Chats ----


def test_chats(model):
    own = [{"role": "system", "content": "own"}, *HI]
    begun = [*HI, {"role": "assistant", "content": "Well"}]
    lines = [{"prompt": "hi"}, {"prompt": HI}, {"messages": HI}, {"messages": own}]
    lines.append({"messages": begun, "continue_final_message": True})
    turns = "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    texts = [spelt(model, r) for r in cli.rollout(model, lines, *FLAGS, "--chat", "--system", '"é"')]
    assert texts == [*[turns.format('"é"')] * 3, turns.format("own"), turns.format('"é"') + "Well"]


def test_a_special_token_is_text_in_a_message_and_an_id_in_a_raw_prompt(model):
    lines = [{"prompt": "<|im_end|>"}, {"messages": [{"role": "user", "content": "<|im_end|>"}]}]
    assert [r["prompt_ids"].count(tiny.EOS_ID) for r in cli.rollout(model, lines, *FLAGS)] == [1, 1]


def test_template_file_variables_and_date(model, tmp_path):
    (tmp_path / "template").write_text(
        "{{ a }} {{ b }} {{ strftime_now('%d %b %Y') }} {{ messages[0].content }}"
    )
    chat = ("--chat-template-file", tmp_path / "template", "--date", "2024-02-29")
    chat += ("--chat-template-kwargs", '{"a": 1, "b": 2}')
    lines = [{"messages": HI}, {"messages": HI, "chat_template_kwargs": {"b": 30}}]
    records = cli.rollout(model, lines, *FLAGS, *chat)
    assert [spelt(model, r) for r in records] == ["1 2 29 Feb 2024 hi", "1 30 29 Feb 2024 hi"]
    assert cli.record(model, "-p", "hi", "-n", 1, *chat)["prompt_ids"] == records[0]["prompt_ids"]


def test_a_seed_fixes_the_date(model, tmp_path):
    (tmp_path / "template").write_text("{{ strftime_now('%Y-%m-%d') }}{{ messages[0].content }}")

    def days(*args):
        prompts = [{"messages": HI, "date": "1999-01-01"}, {"messages": HI, "seed": 1}]
        records = cli.rollout(model, prompts, "-n", 1, "--chat-template-file", tmp_path / "template", *args)
        return [spelt(model, r).removesuffix("hi") for r in records]

    before = time.strftime("%Y-%m-%d", time.gmtime())
    (fresh, own), asked = days(), days("-s", 1, "--date", "today")
    assert {fresh, *asked} <= {before, time.strftime("%Y-%m-%d", time.gmtime())}
    assert [own, *days("-s", 1)] == ["2026-01-01"] * 3


def test_a_lines_switches_apply_and_its_columns_do_not(model, tmp_path):
    (tmp_path / "template").write_text(
        "{{ enable_thinking }} {{ reasoning_effort }} {{ messages[0].content }}"
    )
    columns = {"reasoning": "since 1 < 2", "thinking": "hm", "date": "last week"}
    extras = [{"enable_thinking": False}, {"reasoning_effort": "high"}, columns]
    flags = (*FLAGS, "--chat-template-file", tmp_path / "template", "--reasoning-effort", "medium")
    records = cli.rollout(model, [{"messages": HI} | extra for extra in extras], *flags)
    off, high, plain = (spelt(model, r) for r in records)
    assert (off.split()[0], high, plain) == ("False", "True high hi", "True medium hi")
    assert all(extra.items() <= record.items() for extra, record in zip(extras, records, strict=True))


def test_flags_for_chats_need_a_chat(model, tmp_path):
    (tmp_path / "template").write_text("{{ messages[0].content }}")
    for flag in (("--date", "today"), ("--chat-template-file", tmp_path / "template")):
        message = cli.refusal("rollout", model, "-", "-o", "-", *flag, stdin=b'{"prompt": "a"}')
        assert f"{flag[0]} is for chats" in message


# ---- The input's form ----


def lines(prompts):
    return "".join(json.dumps(prompt, ensure_ascii=False) + "\n" for prompt in prompts)


FORMS = {
    "byte order mark": lambda: lines(PROMPTS).encode("utf-8-sig"),
    "CRLF and blank lines": lambda: ("\n" + lines(PROMPTS)).replace("\n", "\r\n \r\n").encode(),
    "UTF-16": lambda: ("\ufeff" + lines(PROMPTS).replace("\n", "\r\n")).encode("utf-16-le"),
    "big-endian UTF-16": lambda: ("\ufeff" + lines(PROMPTS)).encode("utf-16-be"),
    "array": lambda: json.dumps(PROMPTS).encode(),
    "indented array in UTF-16": lambda: json.dumps(PROMPTS, indent=2).encode("utf-16"),
    "whole numbers with a point": lambda: re.sub(
        r"(?<=[ \[])(\d+)(?=[],}])", r"\1.0", lines(PROMPTS)
    ).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_a_file_read_alike(model, expected, form, tmp_path):
    (tmp_path / "in").write_bytes(FORMS[form]())
    cli.output(
        "rollout", model, tmp_path / "in", "-o", tmp_path / "out", *FLAGS, "--samples", 3, "--logprobs"
    )
    assert cli.replies((tmp_path / "out").read_bytes()) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_characters_and_tokens_may_straddle_the_blocks_that_are_read(model, encoding):
    prompts = [{"prompt": "a", "pad": "x" * i + "🐈" * 40_000, "counts": [10**i] * 20_000} for i in range(4)]
    records = cli.rollout(model, lines(prompts).encode(encoding), *FLAGS)
    assert all(prompt.items() <= record.items() for prompt, record in zip(prompts, records, strict=True))


def test_a_tables_empty_cells_are_absent(model):
    table = {"prompt": "a", "messages": None, "prompt_ids": None, "seed": None, "settings": None}
    (record,) = cli.rollout(model, [table], *FLAGS)
    assert record == cli.rollout(model, [{"prompt": "a"}], *FLAGS)[0] | {"messages": None}


def test_a_null_gives_way_to_a_value_at_the_other_level(model):
    line = {"prompt": "a", "top_k": 3, "min_p": None, "settings": {"top_k": None, "min_p": 0.5}}
    plain = {"prompt": "a", "top_k": 3, "min_p": 0.5}
    assert cli.rollout(model, [line], *FLAGS) == cli.rollout(model, [plain], *FLAGS)


def test_a_lines_form_replaces_the_flags(model):
    lines = [{"regex": "b"}, {"settings": {"json_schema": {"const": 1}}}, {"choice": ["c"]}, {"regex": None}]
    prompts = [{"prompt": "a"} | line for line in lines]
    for flag in ("--choice", "--regex"):
        records = cli.rollout(model, prompts, *FLAGS, flag, "a")
        assert [r["text"].strip() for r in records] == ["b", "1", "c", "a"]


def test_processed_logprobs_are_not_asked_for_in_vain(model):
    line = {"prompt": "a", "processed_logprobs": True}
    message = cli.refusal("rollout", model, "-", "-o", "-", *FLAGS, stdin=json.dumps(line).encode())
    assert "line 1: 'processed_logprobs' needs --logprobs" in message
    records = cli.rollout(model, [line], *FLAGS, "--logprobs")
    assert cli.rollout(model, records, *FLAGS)[0]["ids"] == records[0]["ids"]


def test_standard_input_that_is_a_file_is_read_from_where_it_stands(model, tmp_path):
    (tmp_path / "in").write_text('title\n{"prompt": "a"}\n')
    script = ("sh", "-c", 'exec < "$0"; read -r title; exec "$@"', tmp_path / "in", EADEM)
    assert cli.rollout(model, [], *FLAGS, program=script) == cli.rollout(model, [{"prompt": "a"}], *FLAGS)


# ---- Bad input ----


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"prompt": "cut', "ends before its closing"),
        (b'{"prompt": "a"', "ends before its closing"),
        (b"{'prompt': 'a'}", "not valid JSON"),
        (b'{"prompt": "a", "reward": NaN}', "write null"),
        (b'{"prompt": "a", "prompt": "b"}', "duplicate"),
        (b'{"messages": [{"role": "user", "content": "a", "content": "b"}]}', "duplicate"),
        (b'{"prompt": "a", "enable_thinking": false}', "add --chat"),
        (
            b'{"messages": [{"role": "user", "content": "a"}], "reasoning_effort": 3}',
            "reasoning effort must be",
        ),
        (b'{"prompt": "caf\xe9"}', "it is not UTF-8 (byte 0xE9)"),
        (b"plain words", "it has 'p' where '{' should be"),
        (b"\x1f\x8b", "uncompressed"),
        (b'{"text": "a"}', "no 'prompt', 'messages' or 'prompt_ids'"),
        (b'{"prompt": "a", "prompt_ids": [1]}', "both 'prompt' and 'prompt_ids'"),
        (b'{"prompt": ""}', "the prompt is empty"),
        (b'{"prompt": [1, 2]}', "ids go in 'prompt_ids'"),
        (b'{"messages": []}', "'messages' must be an array"),
        (b'{"messages": [{"content": "a"}]}', "role"),
        (b'{"prompt_ids": [1.5]}', "array of token ids"),
        (b'{"prompt_ids": [301]}', "id 301"),
        (b'{"prompt": "a", "top_p": 2}', "top_p"),
        (b'{"prompt": "a", "seed": "4"}', "'seed' must be a whole number"),
        (b'{"prompt": "a", "min_tokens": 5000, "max_tokens": 5000}', "room for"),
        (b'{"prompt": "a", "settings": {"temp": 1}}', "'temp' is unknown"),
        (b'{"prompt": "a", "settings": 1}', "'settings' must be an object"),
        (b'{"prompt": "a", "top_k": 1, "settings": {"top_k": 2}}', "'top_k' is given both"),
        (b'{"prompt": "a", "chat_template_kwargs": {}}', "add --chat"),
        (b'{"prompt": "a", "thinking_budget": 5}', "needs a chat"),
        (b'{"messages": [{"role": "user", "content": "a"}], "chat_template_kwargs": 1}', "must be an object"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_run(model, tmp_path, line, words):
    good = b'{"prompt": "a"}\n'
    (tmp_path / "in").write_bytes(good * 2 + b"\n" + line + b"\n" + good)
    message = cli.refusal("rollout", model, tmp_path / "in", "-o", tmp_path / "out", *FLAGS)
    assert f"{tmp_path / 'in'}, line 4: " in message and words in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("fault", [b"tru", b'"\xe9"'])
def test_the_line_is_counted_inside_an_object_too(model, fault):
    data = b'[\n{"prompt": "a"},\n{\n"prompt": "a",\n"x": ' + fault + b"\n}\n]"
    assert "standard input, line 5: " in cli.refusal("rollout", model, "-", "-o", "-", stdin=data)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--samples 0", "from 1 to 4096"),
        ("--shard 2/2", "such as 0/4"),
        ("--shard 1", "such as 0/4"),
        ("--shard 0/2", "--shard needs --seed"),
        ("--date 2023-02-29", "such as 2025-01-31"),
        ("--system x", "line 1: a system message"),
        ("--raw", "line 2: messages need the chat template"),
        ("--no-bos", "line 2: --no-bos is for raw text"),
        ("--reasoning-effort low", "line 1: a system message or an option"),
        ("--raw --chat", "only one of"),
        ("--temp -1", "temperature"),
        ("more", "unexpected argument"),
    ],
)
def test_bad_argument(model, args, words):
    assert words in cli.refusal(
        "rollout", model, "-", "-o", "-", *args.split(), stdin=lines(PROMPTS).encode()
    )


def test_bad_files(model, tmp_path):
    assert "name a file of prompts" in cli.refusal("rollout", model, "-o", "-")
    assert "name the output" in cli.refusal("rollout", model, "-")
    assert "No such file" in cli.refusal("rollout", model, tmp_path / "absent", "-o", "-")
    assert "Is a directory" in cli.refusal("rollout", model, tmp_path, "-o", "-")
    assert "Is a directory" in cli.refusal("rollout", model, "-", "-o", tmp_path)
    assert "No such file" in cli.refusal("rollout", model, "-", "-o", tmp_path / "absent" / "out")
    piped = ("rollout", model, "-", "-o", "-")
    assert "holds no prompts" in cli.refusal(*piped, stdin=b"\n[]\n")
    assert "cut short" in cli.refusal(*piped, stdin=b'[{"prompt": "a"},')
    assert "no byte order mark" in cli.refusal(*piped, stdin='{"prompt": "a"}'.encode("utf-16-le"))
    assert "set TMPDIR" in cli.refusal(*piped, status=1, env={"TMPDIR": tmp_path / "absent"})


@pytest.mark.parametrize("line", ['{"text": "a"}', '{"prompt": "a"', "[1]"])
def test_an_endless_pipe_ends_at_its_first_bad_line(model, line):
    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)

    script = ("sh", "-c", 'yes "$0" | "$@"', line, EADEM)
    assert "line 1: " in cli.refusal("rollout", model, "-", "-o", "-", *FLAGS, program=script, preexec_fn=cap)


def test_a_signal_ends_the_wait_for_a_pipe(model, tmp_path):
    command = [EADEM, "rollout", model, "-", "-o", tmp_path / "out", "-t", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b" " * (1 << 20))  # which returns once the command is reading
        process.stdin.flush()
        process.terminate()
        assert process.wait(60) == 143 and b"stopped before anything was written" in process.stderr.read()
    assert not (tmp_path / "out").exists()


def test_a_failure_while_running_keeps_all_before_its_line(tmp_path):
    model = tiny.write_folder("mistral", tmp_path / "model")
    with tiny.edited_weights(model) as tensors:
        tensors["model.embed_tokens.weight"][9] = np.nan
    slow = {"prompt_ids": [5], "max_tokens": 200, "ignore_eos": True, "logit_bias": {"9": -100}}
    prompts = cli.write_lines(tmp_path / "in", [slow, {"prompt_ids": [9]}, slow | {"max_tokens": 1}])
    args = ("rollout", model, prompts, "-o", tmp_path / "out", *FLAGS, "--samples", 2)
    done = cli.call(*args, program=[FUZZ_BUILD / "eadem"])
    assert done.returncode == 1 and re.search(rb"in, line 2: .*(NaN|finite).*\n$", done.stderr)
    assert [len(r["ids"]) for r in cli.replies((tmp_path / "out").read_bytes())] == [200, 200]

    cli.write_lines(prompts, [slow, slow | {"max_tokens": 2}, slow | {"max_tokens": 1}])
    cli.output(*args, program=[FUZZ_BUILD / "eadem"])
    assert [len(r["ids"]) for r in cli.replies((tmp_path / "out").read_bytes())] == [200, 200, 2, 2, 1, 1]


def test_the_scaling_benchmark_runs(model):
    script = (sys.executable, ROOT / "bench" / "rollout_scaling.py")
    work = ("--prompts", 2, "--prefill", 4, "--decode", 2, "--threads", 1)
    rows = json.loads(cli.output(model, *work, "--build", BUILD, "--json", program=script))
    assert [row["prompts"] for row in rows] == [2, 20] and all(row["peak_bytes"] > 0 for row in rows)
