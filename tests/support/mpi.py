"""Starts jobs of eadem-mpi, on this machine or across two network namespaces."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from support.paths import BUILD
from support.served import eventually

# Open MPI's options, which MPICH ignores.
OPTIONS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}
NOTE_PID = 'echo $$ > "$0"; exec "$@"'


class Launcher:
    def __init__(self, folder, mpirun=("mpirun",), build=BUILD, options=None):
        self.folder, self.mpirun, self.program = folder, mpirun, build / "eadem-mpi"
        self.env = os.environ | OPTIONS | (options or {})
        if not self.program.exists() or not shutil.which(mpirun[0]):
            pytest.skip("eadem-mpi is not built; `scripts/packages.sh test` installs MPI")

    def command(self, common, *ranks):
        """Each of `ranks` is that rank's own words, which follow the common ones."""
        words = [*self.mpirun]
        for rank, own in enumerate(ranks):
            threads = () if "-t" in own or common[0] == "tokenize" else ("-t", 1)
            wrapper = ("sh", "-c", NOTE_PID, self.folder / f"rank-{rank}")
            words += [*[":"][:rank], "-n", 1, *wrapper, self.program, *common, *threads, *own]
        return [str(word) for word in words]

    def call(self, common, *ranks, stdin=b""):
        command = self.command(common, *ranks)
        return subprocess.run(command, input=stdin, capture_output=True, env=self.env, timeout=300)

    def output(self, common, *ranks, **options):
        done = self.call(common, *ranks, **options)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def refusal(self, common, *ranks):
        done = self.call(common, *ranks)
        assert (done.returncode, done.stdout) == (2, b""), done.stderr.decode()
        return done.stderr.decode()

    def pid(self, rank):
        return int((self.folder / f"rank-{rank}").read_text())

    @contextmanager
    def start(self, common, *ranks, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | options
        with subprocess.Popen(self.command(common, *ranks), env=self.env, **options) as process:
            try:
                yield process
            finally:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(30)
                process.kill()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Machines:
    """Two network namespaces, which are joined to each other and to nothing else."""

    ADDRESSES = ("10.77.0.1", "10.77.0.2")

    def __init__(self, stack):
        self.pids = []
        for outside in (["unshare", "--map-root-user"], ["unshare"]):
            words = [
                *(self.enter(0) if self.pids else []),
                *outside,
                "--net",
                "--uts",
                "sh",
                "-c",
                "echo; cat",
            ]
            holder = stack.enter_context(
                subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            if not holder.stdout.readline():
                pytest.skip("this machine lets no user make a network namespace")
            self.pids.append(holder.pid)
        self.run(0, f"ip link add cable type veth peer name cable netns {self.pids[1]}")
        for index, address in enumerate(self.ADDRESSES):
            self.run(index, f"hostname machine{index}; ip address add {address}/24 dev cable")
            self.run(index, "ip link set lo up; ip link set cable up")
        eventually(lambda: all("state UP" in self.run(index, "ip link show cable") for index in (0, 1)))

    def enter(self, index):
        return ["nsenter", "-t", str(self.pids[index]), "--user", "--preserve-credentials", "--net", "--uts"]

    def run(self, index, script):
        return subprocess.check_output([*self.enter(index), "sh", "-ec", script], text=True)

    def bytes_to_first(self):
        return int(Path(f"/proc/{self.pids[0]}/net/dev").read_text().partition("cable:")[2].split()[0])

    def launcher(self, folder):
        if not shutil.which("ompi_info"):
            pytest.skip("the namespaces are set up for Open MPI")
        shell = folder / "remote-shell"  # stands in for ssh
        shell.write_text(f'#!/bin/sh\nshift\nexec nsenter -t {self.pids[1]} --net --uts sh -c "$*"\n')
        shell.chmod(0o755)
        (folder / "hosts").write_text("".join(f"{address} slots=1\n" for address in self.ADDRESSES))
        options = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_plm_rsh_agent": str(shell), "TMPDIR": str(folder)}
        mpirun = (*self.enter(0), "mpirun", "--hostfile", folder / "hosts")
        return Launcher(folder, mpirun, options=options)


@contextmanager
def two_machines():
    if sys.platform != "linux" or not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs unshare, nsenter and ip")
    with ExitStack() as stack:
        yield Machines(stack)
