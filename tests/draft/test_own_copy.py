"""When a 4-bit copy of the weights drafts. test_promise.py and test_workloads.py have its exactness."""

import eadem
import pytest
from support import adapters, cli, tiny


def accepted_share(engine, **options):
    """Each reply has room for one drafted token, so the share does not depend on how often drafts seem
    to pay."""
    drafted = accepted = 0
    for seed in range(100_000):
        reply = engine.generate([5, 6, 7 + seed % 200], max_tokens=3, ignore_eos=True, seed=seed, **options)
        drafted += reply.record["stats"]["drafted"]
        accepted += reply.record["stats"]["accepted"]
        if drafted >= 60:
            break
    return accepted / drafted


def test_it_follows_new_weights_and_adapters(tmp_path):
    model = tiny.write_folder("qwen2", tmp_path / "model")
    other = tiny.write_folder("qwen2", tmp_path / "other")
    with tiny.edited_weights(other) as tensors:
        for name in [name for name in tensors if "down_proj" in name or "o_proj" in name]:
            tensors[name] = -tensors[name]
    with eadem.Engine(model, draft="self", threads=1) as engine:
        assert accepted_share(engine) > 0.5
        engine.update_weights(other)
        assert accepted_share(engine) > 0.5
        engine.load_lora("a", adapters.write(other, tmp_path / "adapter"))
        assert accepted_share(engine, lora="a") > 0.5


def test_quantised_weights_are_refused(tmp_path):
    model = tiny.write_folder("qwen2", tmp_path / "model")
    with pytest.raises(eadem.Error, match="too few are floats"):
        eadem.Engine(model, draft="self", quant="q8_0")


def test_auto_drafts_prose_only_after_some_steps(smol):
    """Lookup has nothing to find in these."""
    request = ("--prompt-ids", "[1000]", "--seed", 1, "--temp", 1.5, "--ignore-eos", "--draft", "auto")
    short, long = (cli.record(smol, *request, "-n", count)["stats"] for count in (12, 48))
    assert short["drafted"] == 0 and long["drafted"] > 0
