"""Processors that this machine lacks give its bits: new x86 through SIMDe, Arm and old x86 under QEMU.

Every test that starts an emulator is in this file. A file goes to one worker, so emulators run one at a time.
"""

import fcntl
import json
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import cli, conformance, references, tiny
from support.paths import BUILD, EADEM, ROOT

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the emulators are set up for an x86-64 host"),
]

SYSROOT = BUILD / "arm-sysroot"
UNITS = ["test_kernels", "test_numerics", "test_head_cases", "test_head_same_bits", "test_system"]
SUBJECTS = [(name, None) for name in (*tiny.VARIANTS, *tiny.PUBLISHED)] + [
    ("wide", kind) for kind in tiny.KINDS
]
SMALL = ("--cache-mb", 16)
SCORES = ("--logprobs", "--top-logprobs", 3)
SETTINGS = [
    ("--temp", 0, *SCORES, "--prompt-logprobs"),
    ("--seed", 7, *SCORES),
    ("--seed", 8, "--top-k", 30, "--top-p", 0.9, "--min-p", 0.02, "--repetition-penalty", 1.3, *SCORES),
]


def need(found, package):
    if not found:
        pytest.skip(f"needs the package {package}; `scripts/packages.sh full` installs it")


def run(*command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


class Machine:
    def __init__(self, isa, folder, *emulator):
        self.isa, self.folder, self.emulator = isa, folder, emulator
        self.eadem = (*emulator, folder / "eadem")

    def build(self, *options, first=("true",)):
        with self.folder.with_suffix(".lock").open("w") as lock:  # workers of pytest-xdist share the folder
            fcntl.flock(lock, fcntl.LOCK_EX)
            run(*first)
            build = ROOT / "scripts" / "build.sh"
            run(
                build,
                self.folder,
                "eadem",
                "-DEADEM_TESTS=ON",
                "-DEADEM_WERROR=ON",
                "-DEADEM_CUDA=OFF",
                *options,
            )
            run("cmake", "--build", self.folder, "--target", *UNITS)
        return self

    def verify(self, model, records, *flags):
        data = "".join(json.dumps(record) + "\n" for record in records).encode()
        return cli.call("verify", model, "-", *SMALL, *flags, stdin=data, program=self.eadem)

    def assert_holds(self, model, records, *flags):
        done = self.verify(model, records, "--isa", self.isa, *flags)
        assert done.returncode == 0, done.stderr.decode()
        assert done.stdout.startswith(b"%d record" % len(records))


def qemu_arm(cpu):
    return ("qemu-aarch64", "-cpu", cpu, "-L", SYSROOT)


@pytest.fixture(scope="module")
def neon():
    need(shutil.which("qemu-aarch64"), "qemu-user")
    need(shutil.which("aarch64-linux-gnu-gcc"), "gcc-aarch64-linux-gnu")
    return Machine("neon", BUILD / "arm", *qemu_arm("neoverse-n1")).build(
        f"-DCMAKE_TOOLCHAIN_FILE={ROOT}/cmake/aarch64.cmake",
        f"-DCMAKE_SYSROOT={SYSROOT}",
        first=(ROOT / "scripts" / "arm_sysroot.sh", SYSROOT),
    )


@pytest.fixture(scope="module")
def i8mm(neon):
    return Machine("i8mm", neon.folder, *qemu_arm("max"))


@pytest.fixture(scope="module")
def avx512vnni():
    need(Path("/usr/include/simde").exists(), "libsimde-dev")
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("the build on SIMDe needs a processor with AVX2")
    return Machine("avx512vnni", BUILD / "simde").build("-DEADEM_SIMDE=ON")


@pytest.fixture(scope="module")
def avx512(avx512vnni):
    return Machine("avx512", avx512vnni.folder)


@pytest.fixture(scope="module")
def avxvnni(avx512vnni):
    return Machine("avxvnni", avx512vnni.folder)


@pytest.fixture(params=["neon", "i8mm", "avxvnni", "avx512", "avx512vnni"])
def machine(request):
    return request.getfixturevalue(request.param)


def records_of(model, ids, n_reply, *flags, settings=SETTINGS):
    request = ("--prompt-ids", json.dumps(ids), "-n", n_reply, "--ignore-eos", *SMALL, *flags)
    records = [cli.record(model, *request, *one) for one in settings]
    assert all(len(record["ids"]) == n_reply for record in records)
    return records


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder("llama", tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("unit", UNITS)
def test_unit_tests(machine, unit):
    output = run(*machine.emulator, machine.folder / "tests" / unit)
    assert unit != "test_kernels" or f"{machine.isa} matches scalar" in output


@pytest.mark.parametrize(("name", "kind"), SUBJECTS, ids=[kind or name for name, kind in SUBJECTS])
def test_records_hold(machine, name, kind, tmp_path):
    place = tmp_path / "model"
    model = tiny.write_gguf(name, place, kind, random=True) if kind else tiny.write_folder(name, place)
    records = records_of(model, tiny.sequence(name, 70), 12)
    machine.assert_holds(model, records, "--threads", 2)
    machine.assert_holds(model, records[1:2], "--chunk", 1)


@pytest.mark.parametrize("example", conformance.SMALL, ids=lambda example: example.name)
def test_stored_records_hold(machine, example):
    machine.assert_holds(example.model, example.records, *example.flags)


@pytest.mark.parametrize("quant", ["q8_0", "q4_0"])
def test_quantising_at_load_and_screening(machine, model, quant):
    flags = ("--quant", quant)
    settings = [("--temp", 0), ("--seed", 3)]
    records = records_of(model, tiny.sequence("llama", 9), 30, *flags, "--screen", "off", settings=settings)
    machine.assert_holds(model, records, *flags, "--screen", "on")


def test_real_model(machine, smol):
    flags = ("--quant", "q8_0")
    records = records_of(smol, references.load("smollm2-135m").ids[:9], 4, *flags, settings=SETTINGS[1:2])
    machine.assert_holds(smol, records, *flags, "--threads", 2)


def test_one_bit_of_difference_is_found(machine, model):
    record = records_of(model, tiny.sequence("llama", 9), 5)[1]
    record["logprobs"][3] = float(np.nextafter(np.float32(record["logprobs"][3]), np.float32(0)))
    done = machine.verify(model, [record])
    assert done.returncode == 1 and b"position 3 differs" in done.stderr


@pytest.mark.parametrize("machine", ["neon", "i8mm", "avx512vnni"], indirect=True)
def test_the_best_kernels_are_chosen(machine, model):
    assert cli.info(model, program=machine.eadem)["isa"] == machine.isa


def test_text_and_constraints_on_arm(neon, model):
    """Bytes above 127 are where the sign of a plain char would show."""
    request = ("-p", "Grüße, 世界 \U0001f642\x7f\u0080", "--seed", 2, "-n", 24, *SCORES, *SMALL)
    for constraint in [(), ("--regex", "[à-ÿ]{3}[^\\x00-\\x7f]+")]:
        here, there = (cli.record(model, *request, *constraint, program=p) for p in [(EADEM,), neon.eadem])
        assert there | {"stats": None} == here | {"stats": None}


def assert_falls_back(old, missing, model, name="llama"):
    assert cli.info(model, program=old.eadem)["isa"] == old.isa
    assert missing in cli.refusal("info", model, "--isa", missing, program=old.eadem)
    old.assert_holds(model, records_of(model, tiny.sequence(name, 6), 3))


def test_arm_without_dot_product(neon, model):
    assert_falls_back(Machine("scalar", neon.folder, *qemu_arm("cortex-a72")), "neon", model)


def test_arm_without_i8mm(neon, model):
    assert_falls_back(neon, "i8mm", model)


@pytest.mark.parametrize("missing", ["avxvnni", "avx512"])
def test_x86_with_only_avx2(missing, model):
    need(shutil.which("qemu-x86_64"), "qemu-user")
    cpu = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+xsave,+avx,+avx2,+fma,+f16c"
    assert_falls_back(Machine("avx2", BUILD, "qemu-x86_64", "-cpu", cpu), missing, model)


@pytest.mark.parametrize(("name", "kind"), [("gemma3", "BF16"), ("gpt2", "Q4_0")])
def test_x86_without_avx(name, kind, tmp_path):
    need(shutil.which("qemu-x86_64"), "qemu-user")
    model = tiny.write_gguf(name, tmp_path / "model.gguf", kind)
    assert_falls_back(Machine("scalar", BUILD, "qemu-x86_64", "-cpu", "qemu64"), "avx2", model, name)
