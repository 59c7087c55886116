"""`eadem diff`, and the drafts that `rollout` takes from an earlier run."""

import json

import pytest
from support import cli, tiny

PROMPTS = [{"prompt": f"the cat {i % 5}"} for i in range(6)]  # the last repeats the first
RUN = (
    "--samples",
    3,
    "-n",
    40,
    "--seed",
    1,
    "--ignore-eos",
    "--logprobs",
    "--top-logprobs",
    20,
    "--temp",
    0.7,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folder("qwen3", tmp_path_factory.mktemp("diff") / "model")


@pytest.fixture(scope="module")
def runs(folder):
    return [cli.rollout(folder, PROMPTS, *RUN, *flags) for flags in ((), ("--quant", "q8_0"))]


def diff(tmp_path, a, b, *flags):
    return cli.call("diff", cli.write_lines(tmp_path / "a", a), cli.write_lines(tmp_path / "b", b), *flags)


def test_a_run_in_another_order_is_the_same(runs, tmp_path):
    served = [{name: value for name, value in record.items() if name != "ordinal"} for record in runs[0]]
    for other in (runs[0][::-1], served[::-1]):
        done = diff(tmp_path, runs[0], other)
        assert done.returncode == 0 and done.stdout.startswith(b"0 of 18 paired replies changed\n")


def test_each_change_has_its_position_and_its_margins(runs, tmp_path):
    done = diff(tmp_path, *runs, "--json")
    report, expected = json.loads(done.stdout), []
    for line, (a, b) in enumerate(zip(*runs, strict=True), 1):
        if a["ids"] != b["ids"]:
            at = next(i for i, (x, y) in enumerate(zip(a["ids"], b["ids"], strict=True)) if x != y)
            theirs = dict(a["top_logprobs"][at]).get(b["ids"][at])
            margin = None if theirs is None else pytest.approx(a["logprobs"][at] - theirs, abs=1e-5)
            expected.append((line, at, a["ids"][at], b["ids"][at], margin))
    found = [
        (c["b"]["line"], c["position"], c["a"]["id"], c["b"]["id"], c["a"]["margin"])
        for c in report["changes"]
    ]
    assert done.returncode == 1 and found == expected and any(margin for *_, margin in found)
    assert (report["pairs"], report["changed"], report["same"]) == (18, len(expected), 18 - len(expected))
    assert report["requests_differ_in"] == {"model": 18} and 0 < report["largest_logprob_shift"] < 1
    text = diff(tmp_path, *runs).stdout.decode()
    assert (
        f"parts at token {expected[0][1]}" in text and f"{len(expected)} of 18 paired replies changed" in text
    )


def test_missing_shorter_and_reprompted_replies_are_told(runs, tmp_path):
    first, second, third = runs[0][:3]
    shorter = first | {"ids": first["ids"][:5], "settings": first["settings"] | {"max_tokens": 5}}
    report = json.loads(
        diff(tmp_path, [first, second, third], [shorter, second | {"prompt_ids": [1]}], "--json").stdout
    )
    assert [(c["position"], c["b"]["id"]) for c in report["changes"]] == [(5, None)]
    assert (report["only_in_a"], report["only_in_b"]) == ([3], [])
    assert report["requests_differ_in"] == {"prompt": 1, "max_tokens": 1}
    assert diff(tmp_path, [first], [first, second]).returncode == 1


def test_trouble_is_not_taken_for_a_difference(runs, tmp_path):
    good = cli.write_lines(tmp_path / "good", runs[0])
    assert "line 1: not a record" in cli.refusal("diff", good, cli.write_lines(tmp_path / "prompts", PROMPTS))
    assert "holds no records" in cli.refusal("diff", good, cli.write_lines(tmp_path / "empty", []))
    assert "No such file" in cli.refusal("diff", tmp_path / "none", good)
    assert "two files" in cli.refusal("diff", good)


def drafted(folder, old, *flags):
    data = "\n".join(map(json.dumps, PROMPTS)).encode()
    out = cli.output(
        "rollout", folder, "-", "-o", "-", *RUN, "--draft", "off", "--draft-from", old, *flags, stdin=data
    )
    return cli.replies(out.encode()), [json.loads(line)["stats"]["accepted"] for line in out.split("\n")[:-1]]


def test_drafts_from_an_earlier_run_change_no_record(folder, runs, tmp_path):
    old = cli.write_lines(tmp_path / "old", runs[0][::-1])
    replies, accepted = drafted(folder, old)
    assert replies == runs[0] and min(accepted) >= 37  # each step also draws one token after its draft
    replies, accepted = drafted(folder, old, "--quant", "q8_0")
    assert replies == runs[1] and 0 < sum(accepted) < 37 * 18
    foreign = cli.write_lines(tmp_path / "foreign", [runs[0][0] | {"ids": [*runs[0][0]["ids"][:4], 10**6]}])
    replies, accepted = drafted(folder, foreign)
    assert replies == runs[0] and accepted[:3] == [4, 0, 0]


def test_a_run_with_drafts_resumes_within_a_prompt(folder, runs, tmp_path):
    prompts, out = cli.write_lines(tmp_path / "in", PROMPTS), tmp_path / "out"
    cli.output("rollout", folder, prompts, "-o", out, *RUN)
    whole = out.read_bytes().splitlines(keepends=True)
    (tmp_path / "old").write_bytes(b"".join(whole))
    out.write_bytes(b"".join(whole[:4]))
    cli.output("rollout", folder, prompts, "-o", out, *RUN, "--draft-from", tmp_path / "old")
    assert cli.replies(out.read_bytes()) == runs[0]
    assert min(json.loads(line)["stats"]["accepted"] for line in out.read_bytes().splitlines()[4:]) >= 37
