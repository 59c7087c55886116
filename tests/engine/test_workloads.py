"""Seeded random workloads, in which each reply must equal its solo, undrafted, cold run.

tests/drivers/drive_workloads.c makes and checks them. The tests here check that they met every path.
"""

import json
import os
import subprocess

import pytest
from support import references, tiny
from support.paths import BUILD, FUZZ_BUILD, TSAN_BUILD, driver
from support.tiny_experts import plant_ties

SHARING = {"finished", "stopped", "cancelled", "cached", "preempted", "lookup accepted", "model accepted"}
EVERYTHING = SHARING | {"restored", "lookup rejected", "model rejected", "wrong rejected", "right accepted"}


def run(mode, model, folder, seeds, longest=192, quant="none", build=BUILD, ranks=1, device="cpu", experts=0):
    """Returns the names of what happened at least once."""
    program = driver("drive_workloads", build)
    assert program.exists(), f"{program} is not built; run `make test`"
    words = [
        program,
        mode,
        model,
        quant,
        folder / "snapshots",
        seeds.start,
        len(seeds),
        longest,
        ranks,
        device,
        experts,
    ]
    env = os.environ | {"XDG_CACHE_HOME": str(folder)}
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=env, timeout=3600)
    assert done.returncode == 0, "seed " + done.stderr.rpartition("seed ")[2]
    return {name for name, count in json.loads(done.stdout).items() if count}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder("mistral-window", tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize(
    ("name", "quant", "seeds", "longest"),
    [
        ("mistral-window", "none", range(150), 192),
        pytest.param("qwen2", "q8_0", range(1000, 1060), 320, marks=pytest.mark.full),
        ("gpt2", "none", range(2000, 2060), 130),
        ("gemma3-scalar", "none", range(2500, 2520), 320),
        pytest.param("gemma3-scalar", "q8_0", range(3000, 3040), 256, marks=pytest.mark.full),
    ],
)
def test_stepped(name, quant, seeds, longest, tmp_path):
    folder = tiny.write_folder(name, tmp_path / "model")
    assert run("stepped", folder, tmp_path, seeds, longest, quant) == EVERYTHING


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    folder = tiny.write_folder("qwen2-moe", tmp_path_factory.mktemp("mixture"))
    with tiny.edited_weights(folder) as tensors:
        plant_ties(tensors)
    return folder


FEW_EXPERTS = 8 * 3 * 96 * 34  # bytes, for 8 of the mixture's 12 in Q8_0


@pytest.mark.parametrize(
    ("quant", "ranks", "experts"), [("none", 1, 0), ("q8_0", 1, FEW_EXPERTS), ("q8_0", 2, 0)]
)
def test_a_mixture_with_ties_in_its_routers(quant, ranks, experts, mixture, tmp_path):
    assert (
        run("stepped", mixture, tmp_path, range(60), 192, quant, ranks=ranks, experts=experts) == EVERYTHING
    )


@pytest.mark.parametrize("build", [FUZZ_BUILD, TSAN_BUILD], ids=["address", "thread"])
def test_sanitizers_on_a_mixture(build, mixture, tmp_path):
    met = run("threads", mixture, tmp_path, range(5000, 5003), 130, "q8_0", build, experts=FEW_EXPERTS)
    assert "finished" in met


WITH_MTP = EVERYTHING | {"mtp accepted", "mtp rejected", "auto accepted", "auto rejected"}


def run_hybrid(*args, **options):
    """A constraint's own drafts count for the drafter, and may cut the right one short."""
    return run(*args, **options) - {"wrong accepted", "right rejected"}


@pytest.mark.parametrize(("ranks", "seeds"), [(1, range(42)), (2, range(100, 135))])
def test_a_trained_hybrid_with_everything_on(ranks, seeds, tmp_path):
    assert run_hybrid("stepped", references.TRAINED, tmp_path, seeds, 192, "q8_0", ranks=ranks) == WITH_MTP


@pytest.mark.parametrize("fault", ["no rollback", "late save"])
def test_a_fault_in_the_recurrent_state_is_caught(fault, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED_FAULT", fault)
    with pytest.raises(AssertionError, match=r"jobs\.h.*same_bits"):
        run("stepped", references.TRAINED, tmp_path, range(42), 192, "q8_0")


@pytest.mark.parametrize(("build", "ranks"), [(FUZZ_BUILD, 2), (TSAN_BUILD, 1)], ids=["address", "thread"])
def test_sanitizers_on_a_hybrid(build, ranks, tmp_path):
    assert "finished" in run("threads", references.TRAINED, tmp_path, range(5, 7), 80, "q8_0", build, ranks)


@pytest.mark.full
@pytest.mark.parametrize(("name", "ranks"), [("qwen35", 3), ("qwen35-moe", 2), ("qwen35-odd", 1)])
def test_hybrids_at_length(name, ranks, tmp_path):
    folder = tiny.write_folder(name, tmp_path / "model")
    expected = WITH_MTP if tiny.VARIANTS[name].mtp else EVERYTHING
    assert run_hybrid("stepped", folder, tmp_path, range(300), 320, "q8_0", ranks=ranks) == expected
    assert run("threads", folder, tmp_path, range(1000, 1060), ranks=ranks) >= {"cached", "preempted"}


@pytest.mark.parametrize(("name", "ranks"), [("gemma3-scalar", 1), ("mistral-window", 2)])
def test_a_cache_in_q8(name, ranks, tmp_path, monkeypatch):
    monkeypatch.setenv("KV_Q8", "1")
    folder = tiny.write_folder(name, tmp_path / "model")
    assert run("stepped", folder, tmp_path, range(40), 320, "q8_0", ranks=ranks) == EVERYTHING
    for build in (FUZZ_BUILD, TSAN_BUILD):
        assert "finished" in run("threads", folder, tmp_path, range(5000, 5002), 320, "q8_0", build, ranks)


@pytest.mark.parametrize("name", ["mistral-window", "qwen2-moe", "qwen35", "gemma4-e", "deepseek-v4-float"])
def test_drafts_from_a_copy(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DRAFT_SELF", "1")
    folder = tiny.write_folder(name, tmp_path / "model")
    assert run("stepped", folder, tmp_path, range(12)) >= {"preempted", "self accepted", "self rejected"}
    assert "finished" in run("threads", folder, tmp_path, range(5, 6), 80, build=FUZZ_BUILD)


RECENT = ["gemma4-e", "gemma4-moe", "gpt-oss", "deepseek-v3", "deepseek-v4"]


@pytest.mark.parametrize(("name", "ranks"), [("gemma4-e", 1), ("deepseek-v4", 2)])
def test_shared_keys_and_compressed_entries(name, ranks, tmp_path):
    folder = tiny.write_folder(name, tmp_path / "model")
    assert run("stepped", folder, tmp_path, range(4, 14), 320, "q8_0", ranks=ranks) >= {
        "cached",
        "preempted",
        "model accepted",
        "model rejected",
    }


@pytest.mark.full
@pytest.mark.parametrize("name", RECENT)
def test_the_recent_families_at_length(name, tmp_path):
    folder = tiny.write_folder(name, tmp_path / "model")
    for ranks, quant in ((1, "none"), (2, "q8_0")):
        assert run_hybrid("stepped", folder, tmp_path, range(60), 320, quant, ranks=ranks) == EVERYTHING
    assert run("threads", folder, tmp_path, range(1000, 1010)) >= {"cached", "preempted"}


@pytest.mark.full
@pytest.mark.parametrize("build", [FUZZ_BUILD, TSAN_BUILD], ids=["address", "thread"])
@pytest.mark.parametrize("name", RECENT)
def test_sanitizers_on_the_recent_families(name, build, tmp_path):
    folder = tiny.write_folder(name, tmp_path / "model")
    assert "finished" in run("threads", folder, tmp_path, range(5, 7), 150, "q8_0", build)


def test_threads(model, tmp_path):
    assert run("threads", model, tmp_path, range(4000, 4020)) >= SHARING


def test_address_sanitizer(model, tmp_path):
    assert run("stepped", model, tmp_path, range(5000, 5005), 130, "q8_0", FUZZ_BUILD) >= {
        "finished",
        "cached",
    }
    assert "finished" in run("threads", model, tmp_path, range(5000, 5003), 70, "q8_0", FUZZ_BUILD)


@pytest.mark.parametrize("ranks", [1, 2])
def test_two_kinds_of_state_under_the_address_sanitizer(ranks, tmp_path):
    gemma = tiny.write_folder("gemma3-scalar", tmp_path / "model")
    assert "cached" in run("stepped", gemma, tmp_path, range(5004, 5006), 260, "q8_0", FUZZ_BUILD, ranks)


def test_thread_sanitizer(model, tmp_path):
    assert run("threads", model, tmp_path, range(6000, 6005), 96, "q8_0", TSAN_BUILD) >= {
        "finished",
        "cancelled",
    }


def test_over_a_split(model, tmp_path):
    assert run("stepped", model, tmp_path, range(60), ranks=2) == EVERYTHING


@pytest.mark.full
def test_over_a_deeper_split(tmp_path):
    deep = tiny.write_folder("gemma3-scalar", tmp_path / "deep")
    assert run("stepped", deep, tmp_path, range(3000, 3040), 256, "q8_0", ranks=3) == EVERYTHING
    assert run("threads", deep, tmp_path, range(4000, 4010), ranks=4) >= {"finished", "cancelled", "cached"}


@pytest.mark.parametrize("build", [FUZZ_BUILD, TSAN_BUILD], ids=["address", "thread"])
def test_sanitizers_over_a_split(build, model, tmp_path):
    assert "finished" in run("threads", model, tmp_path, range(5000, 5002), 130, "q8_0", build, ranks=2)


@pytest.mark.full
def test_on_a_device(opencl, model, tmp_path):
    met = run("stepped", model, tmp_path, range(8), 130, device="opencl")
    assert met >= {"finished", "cached", "preempted"}


@pytest.mark.full
def test_on_a_device_at_length(opencl, model, tmp_path):
    assert run("stepped", model, tmp_path, range(60), device="opencl") == EVERYTHING
    assert run("threads", model, tmp_path, range(4000, 4010), 192, "q8_0", ranks=2, device="opencl") >= {
        "cancelled"
    }


@pytest.mark.full
def test_real_model(smol, tmp_path):
    met = run("stepped", smol, tmp_path, range(7, 8), 96, "q8_0")
    assert met >= {"finished", "cached", "preempted", "model accepted", "model rejected"}


@pytest.mark.full
def test_real_model_at_length(smol, tmp_path):
    assert run("stepped", smol, tmp_path, range(20), 192, "q8_0") == EVERYTHING


@pytest.mark.full
@pytest.mark.parametrize(
    ("build", "count", "ranks"),
    [(BUILD, 3000, 1), (FUZZ_BUILD, 200, 1), (TSAN_BUILD, 100, 1), (BUILD, 1000, 2)],
    ids=["plain", "address", "thread", "split"],
)
def test_many_more(build, count, ranks, model, tmp_path):
    where = {"build": build, "ranks": ranks}
    assert run("stepped", model, tmp_path, range(10_000, 10_000 + count), 256, **where) == EVERYTHING
    assert run("threads", model, tmp_path, range(20_000, 20_000 + count // 4), **where) >= SHARING
