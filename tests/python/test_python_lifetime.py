"""The Python package beside threads, Ctrl-C, close(), fork and the interpreter's exit."""

import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import eadem
import pytest
from safetensors.numpy import load_file
from support import tiny

LONG = {"max_tokens": 1000, "ignore_eos": True, "seed": 1}
SLOW = {"threads": 1, "isa": "scalar", "chunk": 4, "draft": "off"}  # a long reply then takes many seconds

PRELUDE = f"""
import os, signal, sys, threading, time
import eadem, numpy as np
LONG, MODEL = {LONG}, sys.argv[1]
engine = eadem.Engine(MODEL, **{SLOW})
def until(condition):
    while not condition():
        time.sleep(0.002)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folder("llama", tmp_path_factory.mktemp("lifetime") / "model")


def run_script(text, folder):
    environment = os.environ | {
        "PYTHONPATH": str(Path(eadem.__file__).parents[1]),
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, "-X", "dev", "-W", "ignore", "-c", PRELUDE + textwrap.dedent(text), folder]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def is_idle(engine):
    stats = engine.stats()
    return stats.running + stats.waiting == 0


def test_ctrl_c_cancels_each_kind_of_work(folder):
    """The interrupting thread can only run if the call has released the GIL."""
    script = """
        reply = eadem.Engine(MODEL, threads=1).generate("x", **LONG)
        calls = {
            "generate": lambda: engine.generate("x", **LONG),
            "stream": lambda: list(engine.stream("x", **LONG)),
            "rollout": lambda: engine.rollout(["x"] * 200, **LONG),
            "score": lambda: engine.score([reply]),
            "verify": lambda: engine.verify(reply),
        }
        def interrupt(before):
            until(lambda: engine.stats().generated > before)
            os.kill(os.getpid(), signal.SIGINT)
        for name, call in calls.items():
            before = engine.stats().generated
            try:
                threading.Thread(target=interrupt, args=[before]).start()
                call()
            except KeyboardInterrupt:  # its traceback still holds the call's frames
                until(lambda: engine.stats().running + engine.stats().waiting == 0)
                assert engine.stats().generated - before < 1000, name
                print(name)
        try:
            eadem.Engine(MODEL, progress=lambda *news: os.kill(os.getpid(), signal.SIGINT))
        except KeyboardInterrupt:
            print("load")
        assert engine.generate("x", seed=1, max_tokens=3).ids == reply.ids[:3]
    """
    assert run_script(script, folder) == ["generate", "stream", "rollout", "score", "verify", "load"]


def test_a_forked_child_is_refused_and_can_start_its_own(folder):
    script = """
        first = engine.generate("x", seed=1, max_tokens=3)
        stream, head = engine.stream("x", **LONG), eadem.Head(4, threads=2)
        if os.fork() == 0:
            for call in (
                lambda: engine.chat("x"), lambda: engine.rollout([[1]]), lambda: engine.verify(first),
                lambda: engine.update_weights(MODEL), lambda: next(stream),
                lambda: head.from_logits(np.zeros((1, 4), np.float32), [[]]),
            ):
                try:
                    call()
                except eadem.ClosedError as error:
                    print("fork" in str(error))
            stream.close()
            engine.close()
            print(eadem.Engine(MODEL, threads=2).generate("x", seed=1, max_tokens=3) == first)
            sys.exit()
        assert os.wait()[1] == 0
        assert next(stream).ids[0] == first.ids[0]
    """
    assert run_script(script, folder) == ["True"] * 7


def test_the_interpreter_exits_with_work_under_way(folder):
    script = """
        stream = engine.stream("x", **LONG)
        threading.Thread(target=engine.generate, args=["y"], kwargs=LONG, daemon=True).start()
        until(lambda: engine.stats().running == 2)
        print("leaving")
    """
    assert run_script(script, folder) == ["leaving"]


def test_threads_share_an_engine_while_its_weights_change(folder):
    state = load_file(folder / "model.safetensors")
    states = [state, {name: 1.5 * values for name, values in state.items()}]
    with eadem.Engine(folder, threads=1) as engine:

        def ask(i):
            if i % 8 == 0:
                engine.update_weights(states[i // 8 % 2])
            return engine.generate([1 + i % 4], seed=1, max_tokens=10, logprobs=True)

        expected = {}
        for weights in states:
            fingerprint = engine.update_weights(weights)
            expected[fingerprint] = [ask(i) for i in (4, 1, 2, 3)]
        with ThreadPoolExecutor(6) as pool:
            replies = list(pool.map(ask, range(48)))
    assert all(reply == expected[reply.record["model"]][i % 4] for i, reply in enumerate(replies))


def test_close_ends_other_threads_calls_and_frees_the_engine(folder):
    with eadem.Engine(folder, threads=1) as quick:
        reply = quick.generate("x", **LONG)
    threads = set(os.listdir("/proc/self/task"))
    engine = eadem.Engine(folder, **SLOW)
    (own,) = set(os.listdir("/proc/self/task")) - threads
    with ThreadPoolExecutor(3) as pool:
        futures = [
            pool.submit(engine.rollout, ["x"], **LONG),
            pool.submit(engine.stream("x", **LONG).result),
            pool.submit(engine.verify, reply),
        ]
        until(lambda: engine.stats().running == 3)
        engine.close()
        assert [type(future.exception()) for future in futures] == [eadem.ClosedError] * 3
    until(lambda: own not in os.listdir("/proc/self/task"))
    engine.close()
    with pytest.raises(eadem.ClosedError, match="the engine is closed"):
        engine.generate("x")


def test_leaving_a_stream_or_raising_from_progress_cancels(folder):
    with eadem.Engine(folder, **SLOW) as engine:
        for _ in engine.stream("x", **LONG):
            break
        until(lambda: is_idle(engine))
        with engine.stream("x", **LONG) as stream:
            next(stream)
        with pytest.raises(eadem.CancelledError):
            stream.result()
        with pytest.raises(ZeroDivisionError):
            engine.rollout(["x"] * 200, progress=lambda done, total: 1 / 0, **LONG)
        until(lambda: is_idle(engine))
        assert engine.stats().generated < 1000


def test_a_stream_keeps_its_engine(folder):
    assert len(eadem.Engine(folder, threads=1).stream("x", **LONG | {"max_tokens": 50}).result().ids) == 50
