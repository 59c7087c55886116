"""Rollouts over a local Ray cluster, against those of one process."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import eadem
import pytest
from safetensors.numpy import load_file
from support import adapters, tiny
from support.paths import BUILD

pytestmark = pytest.mark.full

PROMPTS = [f"the cat {i}" if i % 3 else [{"role": "user", "content": str(i)}] for i in range(96)]
RUN = {"samples": 4, "seed": 7, "max_tokens": 48, "top_p": 0.95}


@pytest.fixture(scope="module")
def ray():
    """On loopback alone. Even with statistics off, the dashboard's process asks cloud metadata services where
    it is and reports that it is off, so it is not started."""
    folder = tempfile.mkdtemp(prefix="ray")  # a socket's path must be short
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("HOME", folder)  # where it keeps the token that it makes
        patch.setenv("PYTHONPATH", str(Path(eadem.__file__).parents[1]))
        # Ray gives its agent 15 s to start, which on a busy machine is too little to compile its modules.
        patch.setenv("PYTHONPYCACHEPREFIX", str(BUILD / "bytecode"))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        subprocess.run([sys.executable, "-c", "import ray.dashboard.agent"], check=True, timeout=600)
        import ray

        patch.setattr("ray._private.node.Node.start_api_server", lambda *args, **options: None)
        limits = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 200 << 20}
        context = ray.init("local", include_dashboard=False, log_to_driver=False, _temp_dir=folder, **limits)
        assert context.address_info["node_ip_address"] == "127.0.0.1"
        yield ray
        ray.shutdown()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folder("llama", tmp_path_factory.mktemp("ray") / "model")


@pytest.fixture
def engine(folder):
    with eadem.Engine(folder, threads=1) as engine:
        yield engine


@pytest.fixture
def cluster(ray, folder):
    from eadem.ray import Cluster

    with Cluster(folder, 2) as cluster:
        cluster.stats()
        yield cluster


def killer(ray, cluster, victims):
    """Kills actors at the first progress."""
    heard = []

    def progress(done, total):
        if done and not heard:
            heard.append(done)
            for victim in victims:
                ray.kill(cluster.actors[victim])

    return progress, heard


def test_two_actors_give_the_replies_of_one_process(cluster, engine):
    rollouts = cluster.rollout(PROMPTS, **RUN)
    assert rollouts == engine.rollout(PROMPTS, **RUN) and cluster.info == engine.info
    shares = [stats.generated for stats in cluster.stats()]
    assert min(shares) > 0 and sum(shares) == sum(len(reply.ids) for reply in rollouts)
    assert len(cluster.rollout([])) == 0


@pytest.mark.parametrize("victims", [[0], [0, 1]], ids=["one", "both"])
def test_killed_actors_change_no_reply_even_after_an_update(ray, cluster, engine, folder, victims):
    state = {name: 1.25 * values for name, values in load_file(folder / "model.safetensors").items()}
    old, actors = cluster.info.fingerprint, cluster.actors
    assert cluster.update_weights(state) == engine.update_weights(state) != old
    progress, heard = killer(ray, cluster, victims)
    assert cluster.rollout(PROMPTS, progress=progress, **RUN) == engine.rollout(PROMPTS, **RUN)
    assert 0 < heard[0] < len(PROMPTS) / 2
    assert [i for i in (0, 1) if cluster.actors[i] is not actors[i]] == victims


def test_adapters_reach_every_actor_and_its_replacement(ray, cluster, engine, folder):
    state = adapters.state_dict(folder, 1)
    loaded = [side.load_lora("a", state, adapters.config(state)) for side in (cluster, engine)]
    progress, _ = killer(ray, cluster, [0])
    adapted = cluster.rollout(PROMPTS, progress=progress, lora="a", **RUN)
    assert adapted == engine.rollout(PROMPTS, lora="a", **RUN) != engine.rollout(PROMPTS, **RUN)
    assert loaded[0] == loaded[1]
    cluster.unload_lora("a")
    with pytest.raises(eadem.Error, match="no adapter"):
        cluster.rollout(PROMPTS, lora="a", **RUN)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_a_cluster_trains_as_one_engine_does(cluster, engine, folder, tmp_path):
    from eadem.trl import RolloutFunc
    from test_trl import make_trainer

    first, functions = engine.info.fingerprint, [RolloutFunc(cluster), RolloutFunc(engine)]
    for function in functions:
        make_trainer(folder, tmp_path, function, max_steps=2).train()
    assert functions[0].last == functions[1].last and cluster.info.fingerprint != first


def test_errors_reach_the_driver_and_lose_nothing(cluster, engine, tmp_path):
    with pytest.raises(eadem.TooLongError, match=r"^prompt 96: the prompt has 2000 tokens") as caught:
        cluster.rollout([*PROMPTS, [1] * 2000], **RUN)
    assert caught.value.field == "prompt" and not any(stats.rows for stats in cluster.stats())
    with pytest.raises(eadem.NotFoundError):
        cluster.update_weights(tmp_path / "absent.safetensors")
    assert cluster.rollout(PROMPTS[:8], **RUN) == engine.rollout(PROMPTS[:8], **RUN)


def test_an_actor_that_reads_other_weights_is_found_out(cluster, tmp_path):
    second = tiny.write_folder("llama", tmp_path / "second")
    with tiny.edited_weights(second) as tensors:
        tensors["model.norm.weight"] *= 2
    cluster.update_weights(second)
    with tiny.edited_weights(second) as tensors:
        tensors["model.norm.weight"] *= 2
    with pytest.raises(eadem.MismatchError, match="the same on every machine"):
        cluster.rollout(PROMPTS, **RUN)


def test_an_interrupt_cancels_the_actors_work(cluster):
    def interrupt(done, total):
        if all(stats.running for stats in cluster.stats()):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cluster.rollout(["x"] * 4, 32, max_tokens=1000, ignore_eos=True, progress=interrupt)
    deadline = time.monotonic() + 300
    while any(stats.running + stats.waiting for stats in cluster.stats()):
        assert time.monotonic() < deadline
    assert all(stats.generated < 32 * 1000 for stats in cluster.stats())
    cluster.close()
    with pytest.raises(eadem.ClosedError):
        cluster.rollout(["x"])


def test_actors_with_no_place_to_run_hold_nothing_up(ray, folder, engine):
    from eadem.ray import Cluster

    with Cluster(folder, 3) as cluster:
        assert cluster.rollout(PROMPTS[:12], **RUN) == engine.rollout(PROMPTS[:12], **RUN)
    with pytest.raises(eadem.NotFoundError, match="absent"):
        Cluster(folder / "absent", 1)


def test_a_run_gives_up_on_actors_that_keep_dying(ray, cluster):
    def kill(done, total):
        for actor in cluster.actors:
            ray.kill(actor)

    with pytest.raises(eadem.Error, match="actors died with no work done"):
        cluster.rollout(["x"] * 4, 32, max_tokens=1000, ignore_eos=True, progress=kill)
