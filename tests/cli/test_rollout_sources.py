"""What a rollout reads beside plain lines: OpenAI's Batch files, a named field, and Python's tables."""

import json

import eadem
import pytest
from support import adapters, cli, tiny

CHAT = [{"role": "user", "content": "the cat"}]
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "boolean"}},
    "required": ["a"],
    "additionalProperties": False,
}
ROWS = [{"question": f"the cat {i}", "answer": i, "text": "gold", "prompt": "unused"} for i in range(3)]
FLAGS = ("-n", 8, "--seed", 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folder("qwen3", tmp_path_factory.mktemp("sources") / "model")


def batched(body, url="/v1/chat/completions"):
    return {"custom_id": "r1", "method": "POST", "url": url, "body": {"model": "gpt-4o"} | body}


BATCH = [
    batched(
        {
            "messages": CHAT,
            "max_completion_tokens": 5,
            "n": 3,
            "logprobs": True,
            "top_logprobs": 2,
            "store": False,
            "max_tokens": 7,
            "top_k": -1,
        }
    ),
    batched(
        {
            "messages": CHAT,
            "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}},
        }
    ),
    batched(
        {"prompt": [5, 6], "temperature": 0, "logprobs": 0, "stream": False, "stop": None}, "/v1/completions"
    ),
]


def test_a_batch_file_asks_what_plain_lines_would(folder):
    records = cli.rollout(folder, BATCH, *FLAGS)
    plain = [
        {"messages": CHAT, "max_tokens": 5},
        {"messages": CHAT, "json_schema": SCHEMA},
        {"prompt_ids": [5, 6], "temperature": 0},
    ]
    expected = cli.rollout(folder, plain, *FLAGS, "--samples", 3, "--top-logprobs", 2)
    for record, other in zip(records, [*expected[:4], expected[6]], strict=True):
        assert all(
            record[name] == other[name] for name in ("prompt_ids", "settings", "ids", "ordinal", "index")
        )
        assert (record["custom_id"], record["displaced"]) == ("r1", {"model": "gpt-4o"})
    assert records[0]["top_logprobs"] == expected[0]["top_logprobs"]
    assert ["logprobs" in record for record in records] == [True, True, True, False, True]


@pytest.mark.parametrize("kept", range(5))
def test_a_batch_file_resumes_anywhere(folder, tmp_path, kept):
    command = ("rollout", folder, cli.write_lines(tmp_path / "in", BATCH), "-o", tmp_path / "out", *FLAGS)
    cli.output(*command)
    whole = (tmp_path / "out").read_bytes()
    (tmp_path / "out").write_bytes(b"".join(whole.splitlines(keepends=True)[:kept]))
    cli.output(*command)
    assert cli.replies((tmp_path / "out").read_bytes()) == cli.replies(whole)
    assert cli.output("verify", folder, tmp_path / "out") == "5 records hold\n"


@pytest.mark.parametrize(
    ("line", "flags", "cause"),
    [
        (batched({"input": "a"}, "/v1/embeddings"), (), "takes only /v1/chat/completions"),
        (batched({"messages": CHAT, "temprature": 1}), (), "'temprature' is not supported"),
        (batched({"messages": CHAT, "n": 0}), (), "'n' must be"),
        (batched({"messages": CHAT}) | {"body": []}, (), "'body' must be an object"),
        ({"question": "a"}, (), "'prompt_field' names another"),
        (
            batched({"prompt": "a", "add_special_tokens": False}, "/v1/completions"),
            (),
            "'add_special_tokens' is not",
        ),
        (batched({"prompt": ["a"]}, "/v1/completions"), (), "is a list of texts"),
        (batched({"prompt": "a"}), (), "the body has no 'messages'"),
        ({"question": "a"}, ("--prompt-field", "problem"), "it has no 'problem'"),
        ({"question": 4}, ("--prompt-field", "question"), "holds a string, messages or ids"),
    ],
)
def test_a_line_that_cannot_be_followed_is_refused(folder, line, flags, cause):
    assert cause in cli.refusal("rollout", folder, "-", "-o", "-", *flags, stdin=json.dumps(line).encode())


def test_among_adapters_a_body_names_one_or_the_base(folder, tmp_path):
    flags = ("--lora", f"sql={adapters.write(folder, tmp_path)}", *FLAGS)
    lines = [batched({"messages": CHAT, "model": name}) for name in ("sql", f"org/{folder.name}", "sqll")]
    records = cli.rollout(folder, lines[:2], *flags)
    assert records[0]["model"] != records[1]["model"] == cli.rollout(folder, lines[2:], *FLAGS)[0]["model"]
    stdin = json.dumps(lines[2]).encode()
    assert "neither the base nor an adapter" in cli.refusal(
        "rollout", folder, "-", "-o", "-", *flags, stdin=stdin
    )


@pytest.mark.parametrize("value", ["the cat", CHAT, [5, 6]])
def test_the_prompt_may_be_in_any_field(folder, tmp_path, value):
    prompts = cli.write_lines(tmp_path / "in", [ROWS[0] | {"question": value}])
    cli.output("rollout", folder, prompts, "-o", tmp_path / "out", *FLAGS, "--prompt-field", "question")
    (record,) = cli.replies((tmp_path / "out").read_bytes())
    (plain,) = cli.rollout(folder, [{"prompt_ids" if value == [5, 6] else "prompt": value}], *FLAGS)
    assert record == plain | {
        "question": value,
        "answer": 0,
        "displaced": {"text": "gold", "prompt": "unused"},
    }
    assert cli.output("verify", folder, tmp_path / "out") == "1 record holds\n"


@pytest.mark.full
def test_python_gives_the_commands_records_for_a_table(folder, tmp_path):
    import datasets
    import pandas
    import pyarrow

    rows = [row | {"temperature": 0.5 if i else None} for i, row in enumerate(ROWS)]
    expected = cli.rollout(
        folder, rows, *FLAGS, "--prompt-field", "question", "--chat", "--samples", 2, "--logprobs"
    )
    options = {"prompt_field": "question", "chat": True, "seed": 1, "max_tokens": 8}
    with eadem.Engine(folder, threads=1) as engine:
        for table in (
            pandas.DataFrame(rows),
            datasets.Dataset.from_list(rows),
            pyarrow.Table.from_pylist(rows),
        ):
            replies = engine.rollout(table, 2, **options)
            assert [reply.record | {"stats": None} for reply in replies] == expected
        frame = replies.to_pandas()
        assert list(frame.answer) == list(frame.ordinal) == [0, 0, 1, 1, 2, 2]
        frame.to_parquet(tmp_path / "out.parquet")
        stored = pandas.read_parquet(tmp_path / "out.parquet")
        assert engine.verify(stored) == {}
        again = engine.rollout(table, 2, draft_from=stored, **options)
        assert again == replies and all(
            reply.record["stats"]["accepted"] >= len(reply.ids) - 1 for reply in again
        )
        with pytest.warns(UserWarning, match="'temprature' is only carried; did you mean 'temperature'"):
            dated = engine.rollout(
                pandas.DataFrame(ROWS).assign(temprature=1, date=pandas.Timestamp("2020-01-02")), **options
            )
        assert dated[0].record["date"] == "2020-01-02T00:00:00"
