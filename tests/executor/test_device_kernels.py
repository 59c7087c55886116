"""The devices' kernels give scalar's bits, and are built so that a GPU would.

tests/executor/device/ makes the comparisons. They run on OpenCL, and on a stand-in for CUDA's driver.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import devices, tiny
from support.devices import CHECK, CUDA_BUILD
from support.paths import BUILD, ROOT

pytestmark = pytest.mark.usefixtures("opencl")


def check(*args, env=None, program=(CHECK,)):
    words = [str(word) for word in (*program, *args)]
    return subprocess.run(words, capture_output=True, text=True, env=env, timeout=3000)


def assert_passes(done, checks=3):
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("equal scalar's") == checks


def test_opencl():
    assert_passes(check("opencl", "all", 2 * len(tiny.KINDS)))


def test_cuda_on_a_fake_driver(tmp_path):
    fake = devices.FakeCuda(tmp_path)
    assert_passes(check("cuda", "all", len(tiny.KINDS), env=fake.env))
    assert fake.report()["live"] == 0


@pytest.mark.full
@pytest.mark.parametrize("device", ["opencl", "cuda"])
def test_many_more(device, tmp_path):
    assert_passes(check(device, "all", 400, env=devices.FakeCuda(tmp_path).env if device == "cuda" else None))


def on_oclgrind(*args):
    """It also compiles the kernels as a GPU's driver would, with their loops unrolled."""
    driver = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
    if not driver.exists():
        pytest.skip("needs the package oclgrind")
    options = {"DATA_RACES": 1, "UNIFORM_WRITES": 1, "CHECK_API": 1, "GLOBAL_MEM_SIZE": 2**30}
    env = os.environ | {f"OCLGRIND_{name}": str(value) for name, value in options.items()}
    return check("opencl", *args, env=env | {"OCL_ICD_VENDORS": str(driver)})


@pytest.mark.full
@pytest.mark.parametrize(("which", "rounds"), [("operations", 4), ("steps", 1), ("head", 1)])
def test_no_race_or_stray_access(which, rounds):
    done = on_oclgrind(which, rounds)
    assert_passes(done, 1)
    assert "Oclgrind" in done.stdout and re.fullmatch(r"(\d+ warnings generated.\n)*", done.stderr), (
        done.stderr
    )


@pytest.mark.full
def test_a_missing_barrier_is_found():
    assert "data race" in on_oclgrind("operations", 1, "= lane;\n    BARRIER();", "= lane;").stderr


# ---- The checks can fail ----


def wrong(name, which, old, new):
    return pytest.param(which, old, new, id=name)


@pytest.mark.full
@pytest.mark.parametrize(
    ("which", "old", "new"),
    [
        wrong("a byte is misread", "operations", "word >> i % 4 * 8", "word >> i % 2 * 8"),
        wrong("a norm's sum is not fused", "operations", "lane = fmaf(x, x, lane)", "lane += x * x"),
        wrong(
            "segments in another order",
            "operations",
            "other * width + THREAD",
            "(ways - 1 - other) * width + THREAD",
        ),
        wrong("a NaN block is zero", "operations", "? 0.0f : NAN", "? 0.0f : 0.0f"),
        wrong("tiny blocks are kept", "operations", "largest >= EAD_SMALLEST_BLOCK", "largest > 0"),
        wrong("keys overflow", "operations", "fabsf(x) > EAD_F16_MAX ?", "false ?"),
        wrong("the window is longer", "operations", "position + 1 - a.window", "position - a.window"),
        wrong(
            "unseen values count",
            "operations",
            "q < tile.count && sees(queries[q], position)",
            "q < tile.count",
        ),
        wrong(
            "another softmax tree",
            "operations",
            "(p[0] + p[4]) + (p[2] + p[6])",
            "(p[0] + p[2]) + (p[4] + p[6])",
        ),
        wrong(
            "tiles fold unfused",
            "operations",
            "value = fold_in(s, value, partial[d])",
            "value = partial[d] * s.new_share + value * s.old_share",
        ),
        wrong(
            "ties go to the last lane",
            "head",
            "best = better(best, s->best[first + lane])",
            "best = s->best[first + lane] >> 32 >= best >> 32 ? s->best[first + lane] : best",
        ),
        wrong(
            "late tiles are passed over",
            "head",
            "better(best, tiles[tile].best)",
            "tile < 256 ? better(best, tiles[tile].best) : best",
        ),
        wrong("a NaN logit is passed over", "head", "value != value ? ~0u", "value != value ? 0"),
        wrong("a mass loses its carry", "head", "(mass + before) >> 32", "mass >> 32"),
        wrong("a cut stops early", "head", "h->counts[bucket] > 1", "h->counts[bucket] > 2"),
        wrong("padding is listed", "head", "id < a.vocab && stats[i] > -INFINITY", "stats[i] > -INFINITY"),
        wrong("a rejected row keeps its logprob", "head", "[jobs[j].logprob] = 0", "[jobs[j].logprob] *= 1"),
    ],
)
def test_a_wrong_kernel_fails(which, old, new):
    done = check("opencl", which, 48, old, new)
    assert done.returncode == 1 and " differs at " in done.stderr, done.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("FP_CONTRACT OFF", "FP_CONTRACT ON", "must not be fused"),
        ("vstore_half_rte", "vstore_half_rtz", "rounding to F16"),
        ("= x / y;", "= x * (1 / y);", "division"),
    ],
)
def test_a_device_that_rounds_otherwise_is_refused(old, new, fault):
    done = check("opencl", "all", 1, old, new)
    assert (done.returncode, done.stdout) == (1, "")
    assert "does not round as exact results require" in done.stderr and fault in done.stderr


def test_kernels_that_do_not_compile():
    done = check("opencl", "all", 1, "typedef char int8_t;", "#error no room")
    assert done.returncode == 1 and re.search("did not compile the kernels.*no room", done.stderr)


@pytest.mark.parametrize("language", ["CL1.2", "CL3.0"])
def test_the_kernels_are_standard_opencl(language):
    """Only the second has the packed dot product."""
    words = ["clang", "-x", "cl", "-target", "spir64", f"-cl-std={language}", CUDA_BUILD / "kernels.cl"]
    subprocess.run([*words, "-fsyntax-only", "-Wall", "-Werror"], check=True)
    assert ("sum + dot_4x8packed_ss_int" in subprocess.check_output([*words, "-E"], text=True)) == (
        language == "CL3.0"
    )


# ---- What nvcc made ----


@pytest.fixture
def ptx():
    devices.need_cuda_build()
    return (CUDA_BUILD / "kernels.fatbin.ptx").read_text()


def test_cuda_neither_contracts_nor_approximates(ptx):
    """ptxas may fuse a product or a sum only if it names no rounding."""
    used = set(re.findall(r"^\s*(?:@\S+\s+)?([a-z0-9]+(?:\.\w+)*\.f(?:32|64)(?:\.\w+)*)\s", ptx, re.M))
    assert {"add.rn.f32", "mul.rn.f32", "fma.rn.f32", "div.rn.f32", "sqrt.rn.f32"} <= used
    rounding = {
        name
        for name in used
        if re.match(r"(add|sub|mul|mad|fma|div|rcp|r?sqrt|ex2|lg2|sin|cos|tanh)\.", name)
    }
    assert all(re.fullmatch(r"(add|sub|mul|fma|div|rcp|sqrt)\.rn\.f32", name) for name in rounding), rounding
    assert not [name for name in used if "ftz" in name or "f64" in name]
    assert "dp4a.s32.s32" in ptx


def test_cuda_is_compiled_for_three_generations(ptx):
    known = subprocess.check_output([devices.nvcc(), "--list-gpu-code"], text=True).split()
    table = subprocess.check_output([ROOT / "scripts" / "device_resources.py"], text=True).splitlines()
    assert re.findall(r"sm_\d+", table[0]) == [name for name in ("sm_80", "sm_90", "sm_120") if name in known]
    kernels = re.findall(r"\.entry (\w+)", ptx)
    assert sorted(re.match(r"\| `(\w+)`", row)[1] for row in table[2:]) == sorted(kernels)
    manual = (ROOT / "docs" / "devices.md").read_text()
    assert all(f"| `{name}` |" in manual for name in kernels)
    release = re.search(
        r"release [\d.]+, V([\d.]+)", subprocess.check_output([devices.nvcc(), "-V"], text=True)
    )
    if f"ptxas {release[1]}" in manual:
        assert "\n".join(table) in manual, "replace the table with that of scripts/device_resources.py"


# ---- make test-gpu ----


def test_a_refused_device_fails_the_run(tmp_path):
    done = check("cuda", env=devices.FakeCuda(tmp_path, MB=0).env)
    assert done.returncode == 1 and "out of memory" in done.stderr


@pytest.mark.full
def test_the_benchmark_runs():
    done = check("opencl", 16, program=(BUILD / "time_device",))
    assert done.returncode == 0, done.stderr
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines() if line}
    assert all(len(rows[name]) == 6 and float(rows[name][0]) > 0 for name in ("BF16", "Q8_0", "Q4_0"))
    assert all(float(rows[count][0]) > 0 for count in ("1", "4", "16"))


@pytest.mark.full
def test_the_gpu_checks_build_without_any_library(tmp_path):
    """Each header that the rest of the project needs is hidden behind one that fails."""
    for name in ("jansson", "xxhash", "microhttpd", "cmocka", "curl/curl", "CL/cl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.h").write_text("#error this machine lacks it\n")
    env = os.environ | {"CFLAGS": f"-I{tmp_path}", "PKG_CONFIG_LIBDIR": str(tmp_path)}
    build = [ROOT / "scripts" / "build.sh", tmp_path / "build", "all", "-DEADEM_GPU_CHECKS=ON"]
    subprocess.run(build, env=env, check=True)
    assert_passes(check("opencl", "all", 2, program=(tmp_path / "build" / "check_device",)))
    needed = subprocess.check_output(["readelf", "-d", tmp_path / "build" / "check_device"], text=True)
    assert set(re.findall(r"NEEDED.*\[(\w+)", needed)) <= {"libc", "libm", "libdl", "libpthread"}
