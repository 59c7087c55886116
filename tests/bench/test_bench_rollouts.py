"""Runs bench/rollouts.py with the real command line on a tiny model, and a stand-in for the peer."""

import json

import pytest
from support import tiny
from support.paths import BUILD
from test_bench_scripts import run_script, write_program

HEADER = (
    "|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |"
)
ROW = "|    70 |      5 |    3 |     85 |    0.100 |   700.00 |    0.150 |   100.00 |    0.250 |   340.00 |"


def rollouts(folder, rows, *args):
    model = tiny.write_gguf("llama-tied", folder / "model.gguf", "Q8_0")
    table = "\n".join([HEADER, *[ROW] * rows])
    log = str(folder / "log")
    write_program(
        folder / "peer", f"print(*sys.argv[1:], file=open({log!r}, 'w'))\nprint({table!r}, file=sys.stderr)"
    )
    sizes = ["--prompts", "2", "--length", "70", "--samples", "3", "--tokens", "5", "--threads", "1"]
    return run_script(
        "rollouts.py", model, "--build", BUILD, "--peer", f"ik={folder}/peer -rtr", *sizes, *args
    )


def test_ratios_are_of_sampled_tokens_over_all_the_time(tmp_path):
    done = rollouts(tmp_path, 2, "--rounds", "1", "--json")
    assert done.returncode == 0, done.stderr
    engines = json.loads(done.stdout)["engines"]
    assert engines["ik"]["tps"]["median"] == 2 * 3 * 5 / 0.5
    for key, name in ("alike_ratio", "one prompt at a time"), ("batched_ratio", "its default batch"):
        assert engines["ik"][key]["median"] == pytest.approx(engines[f"eadem, {name}"]["tps"]["median"] / 60)
    asked = f"-rtr -m {tmp_path}/model.gguf -t 1 -tb 1 -c 85 -npp 70 -ntg 5 -npl 3,3 -pps\n"
    assert (tmp_path / "log").read_text() == asked


def test_the_table(tmp_path):
    assert "60.0 (60.0-60.0)" in rollouts(tmp_path, 2, "--rounds", "2").stdout.splitlines()[-1]


def test_a_peer_that_leaves_out_a_prompt(tmp_path):
    done = rollouts(tmp_path, 1)
    assert done.returncode == 1 and "timed 1 prompts, not 2" in done.stderr
