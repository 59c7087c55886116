"""The devices' kernels give scalar's bits, and are built so that a GPU would.

tests/executor/device/ makes the comparisons. They run on OpenCL, and on a stand-in for CUDA's driver.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import conformance, devices, tiny
from support.devices import CUDA_BUILD, assert_passes, check
from support.paths import BUILD, ROOT

QUICK = "operations,steps,head"

pytestmark = pytest.mark.usefixtures("opencl")


def test_opencl():
    assert_passes(check("opencl", QUICK, 2 * len(tiny.KINDS)))


def test_cuda_on_a_fake_driver(tmp_path):
    fake = devices.FakeCuda(tmp_path)
    assert_passes(check("cuda", QUICK, len(tiny.KINDS), env=fake.env))
    assert fake.report()["live"] == 0 and fake.report()["mmas"] > 1000


@pytest.mark.full
@pytest.mark.parametrize("device", ["opencl", "cuda"])
def test_many_more(device, tmp_path):
    assert_passes(check(device, QUICK, 200, env=devices.FakeCuda(tmp_path).env if device == "cuda" else None))


@pytest.mark.full
def test_every_tuning_at_a_real_models_widths():
    assert_passes(check("opencl", "sweep"), 1)


def changed(folder, old, new):
    source = (CUDA_BUILD / "kernels.cl").read_text()
    assert old in source
    (folder / "kernels.cl").write_text(source.replace(old, new, 1))
    return folder / "kernels.cl"


def on_oclgrind(*args):
    """It also compiles the kernels as a GPU's driver would, with their loops unrolled."""
    driver = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
    if not driver.exists():
        pytest.skip("needs the package oclgrind")
    options = {"DATA_RACES": 1, "UNIFORM_WRITES": 1, "CHECK_API": 1, "GLOBAL_MEM_SIZE": 2**30}
    env = os.environ | {f"OCLGRIND_{name}": str(value) for name, value in options.items()}
    return check("opencl", *args, env=env | {"OCL_ICD_VENDORS": str(driver)})


@pytest.mark.full
@pytest.mark.parametrize(("which", "rounds"), [("operations", 9), ("steps:hybrid", 1), ("head", 1)])
def test_no_race_or_stray_access(which, rounds):
    done = on_oclgrind(which, rounds)
    assert_passes(done, 1)
    assert "Oclgrind" in done.stdout and re.fullmatch(r"(\d+ warnings generated.\n)*", done.stderr), (
        done.stderr
    )


@pytest.mark.full
def test_a_missing_barrier_is_found(tmp_path):
    source = changed(tmp_path, "= lane;\n    BARRIER();", "= lane;")
    assert "data race" in on_oclgrind("operations", 1, source).stderr


# ---- Other compilers ----


@pytest.mark.full
@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("FP_CONTRACT OFF", "FP_CONTRACT ON", "must not be fused"),
        ("vstore_half_rte", "vstore_half_rtz", "rounding to F16"),
        ("= x / y;", "= x * (1 / y);", "division"),
    ],
)
def test_a_device_that_rounds_otherwise_is_refused(old, new, fault, tmp_path):
    done = check("opencl", "all", 1, changed(tmp_path, old, new))
    assert (done.returncode, done.stdout) == (1, "")
    assert "does not round as exact results require" in done.stderr and fault in done.stderr


def test_kernels_that_do_not_compile(tmp_path):
    done = check("opencl", "all", 1, changed(tmp_path, "typedef char int8_t;", "#error no room"))
    assert done.returncode == 1 and re.search("did not compile the kernels.*no room", done.stderr)


@pytest.mark.parametrize("language", ["CL1.2", "CL3.0"])
def test_the_kernels_are_standard_opencl(language):
    """Only the second has the packed dot product."""
    words = ["clang", "-x", "cl", "-target", "spir64", f"-cl-std={language}", CUDA_BUILD / "kernels.cl"]
    subprocess.run([*words, "-fsyntax-only", "-Wall", "-Werror"], check=True)
    assert ("sum + dot_4x8packed_ss_int" in subprocess.check_output([*words, "-E"], text=True)) == (
        language == "CL3.0"
    )


@pytest.mark.parametrize("chip", ["gfx90a", pytest.param("gfx1030", marks=pytest.mark.full)])
def test_the_kernels_compile_for_amd(chip):
    """A built-in function stays a call, since the driver's library is not linked. v_mad and v_mac would flush
    denormals, and a contracted sum is an llvm.fmuladd."""
    words = [
        "clang",
        "-x",
        "cl",
        "-cl-std=CL1.2",
        "-target",
        "amdgcn-amd-amdhsa",
        f"-mcpu={chip}",
        "-nogpulib",
    ]
    words += [
        "-cl-fp32-correctly-rounded-divide-sqrt",
        "-Wall",
        "-Werror",
        "-Wno-pass-failed",
        CUDA_BUILD / "kernels.cl",
        "-o",
        "-",
    ]
    assert "fmuladd" not in subprocess.check_output([*words, "-S", "-emit-llvm", "-O0"], text=True)
    code = subprocess.check_output([*words, "-S", "-O1"], text=True)
    assert sorted(re.findall(r"\.amdhsa_kernel (\w+)", code)) == sorted(devices.KERNELS)
    assert re.search("v_dot4c?_i32_i8", code) and not re.search(
        r"v_ma[cd](ak|mk)?_f32\S* v\d+, -?v\d+, -?v\d+, v", code
    )
    assert max(map(int, re.findall(r"group_segment_fixed_size (\d+)", code))) <= 32 << 10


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
    assert "dp4a.s32.s32" in ptx and "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32" in ptx


def test_cuda_is_compiled_for_three_generations(ptx):
    known = subprocess.check_output([devices.nvcc(), "--list-gpu-code"], text=True).split()
    table = subprocess.check_output([ROOT / "scripts" / "device_resources.py"], text=True).splitlines()
    assert re.findall(r"sm_\d+", table[0]) == [name for name in ("sm_80", "sm_90", "sm_120") if name in known]
    kernels = re.findall(r"\.entry (\w+)", ptx)
    assert sorted(re.match(r"\| `(\w+)`", row)[1] for row in table[2:]) == sorted(kernels)
    assert sorted(kernels) == sorted(devices.KERNELS)


# ---- make test-gpu ----


def test_a_refused_device_fails_the_run(tmp_path):
    done = check("cuda", env=devices.FakeCuda(tmp_path, MB=0).env)
    assert done.returncode == 1 and "out of memory" in done.stderr


@pytest.mark.full
def test_the_benchmark_runs():
    done = check("opencl", 16, program=(BUILD / "time_device",))
    assert done.returncode == 0, done.stderr
    rows = {line[:28].strip(): line[28:].split() for line in done.stdout.splitlines()}
    models = [name for name in rows if name.startswith(("Llama", "Qwen"))]
    assert len(models) == 4 and all(len(rows[name]) == 6 and float(rows[name][0]) > 0 for name in models)
    assert all(
        len(re.findall(rf"^{name} ", done.stdout, re.M)) > 2 for name in ("busy_threads", "tiled_rows")
    )
    assert all(re.search(rf"^ *{rows} +[\d.]+ ", done.stdout, re.M) for rows in (1, 4, 16))
    assert "project_one" in done.stdout and "sum_picks" in done.stdout


@pytest.fixture
def env_without_libraries(tmp_path):
    """Each header that the rest of the project needs is hidden behind one that fails."""
    for name in ("jansson", "xxhash", "microhttpd", "cmocka", "curl/curl", "CL/cl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.h").write_text("#error this machine lacks it\n")
    return os.environ | {"CFLAGS": f"-I{tmp_path}", "PKG_CONFIG_LIBDIR": str(tmp_path)}


def test_the_gpu_checks_include_no_librarys_header(env_without_libraries, tmp_path):
    """The quick half of the next test."""
    options = ["-DEADEM_GPU_CHECKS=ON", "-DEADEM_CUDA=OFF"]
    subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path / "build", "-G", "Ninja", *options],
        env=env_without_libraries,
        check=True,
    )
    units = json.loads((tmp_path / "build" / "compile_commands.json").read_text())
    commands = [unit["command"] for unit in units if " -o tests/executor/" in unit["command"]]
    assert len(commands) > 20
    for command in commands:
        subprocess.run(
            re.sub(r" -o \S+ -c ", " -M ", command), shell=True, check=True, stdout=subprocess.DEVNULL
        )


@pytest.mark.full
def test_the_gpu_checks_build_without_any_library(env_without_libraries, tmp_path):
    build = [ROOT / "scripts" / "build.sh", tmp_path / "build", "all", "-DEADEM_GPU_CHECKS=ON"]
    subprocess.run(build, env=env_without_libraries, check=True)
    assert_passes(check("opencl", QUICK, 2, program=(tmp_path / "build" / "check_device",)))
    needed = subprocess.check_output(["readelf", "-d", tmp_path / "build" / "check_device"], text=True)
    assert set(re.findall(r"NEEDED.*\[(\w+)", needed)) <= {"libc", "libm", "libdl", "libpthread"}


@pytest.mark.full
def test_the_report(tmp_path):
    """The stand-in is too slow for the whole run, so it gets the stored examples alone, and then fails
    one."""
    script = [ROOT / "scripts" / "test_gpu.sh", "examples", "cuda"]
    env = devices.FakeCuda(tmp_path).env | {"EADEM": str(BUILD / "eadem")}
    done = subprocess.run(script, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert len(re.findall(r"\d records? holds?", done.stdout)) == len(conformance.SMALL) + 1
    failing = subprocess.run(script, env=env | {"FAKE_CUDA_LAUNCHES": "9"}, capture_output=True, text=True)
    assert failing.returncode == 1 and "launch failure" in failing.stdout
    bare = os.environ | {"EADEM": env["EADEM"], "OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.run(script[:2], env=bare, capture_output=True).returncode == 1
