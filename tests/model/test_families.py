"""The settings of each family and of each RoPE scaling that the tiny variants leave at one value."""

import json

import numpy as np
import pytest
from support import cli, tiny
from support.tiny_folder import wrapped_as_mistral3
from support.tiny_gguf import with_keys

YARN = tiny.VARIANTS["qwen2-yarn"].rope_scaling
MINISTRAL = tiny.VARIANTS["ministral3"].rope_scaling
LONGROPE = tiny.VARIANTS["phi4-mini"].rope_scaling


def fingerprint(model):
    return cli.info(model)["fingerprint"]


def folder_with(name, folder, change):
    """The change is to the text model's configuration."""
    file = tiny.write_folder(name, folder) / "config.json"
    config = json.loads(file.read_text())
    config.get("text_config", config).update(change)
    file.write_text(json.dumps(config))
    return folder


def scalings(scaling, *changes):
    return [{"rope_scaling": scaling | change} for change in changes]


CHANGES = {
    "smollm3": [
        {"no_rope_layers": [1, 1, 0, 1, 1]},
        {"no_rope_layers": None, "no_rope_layer_interval": 2},
        {"use_sliding_window": True, "sliding_window": 9},
        {"use_sliding_window": True, "sliding_window": 9, "layer_types": ["sliding_attention"] * 5},
    ],
    "granite": [{key: 0.5} for key in tiny.VARIANTS["granite"].own_keys],
    "qwen2-yarn": scalings(
        YARN,
        {"factor": 8.0},
        {"original_max_position_embeddings": 32},
        {"beta_fast": 2.0},
        {"beta_slow": 2.0},
        {"beta_fast": None, "beta_slow": None},
        {"truncate": True},
        {"attention_factor": 1.0},
        {"attention_factor": 1.1},
        {"mscale": 2.0, "mscale_all_dim": 0.5},
    ),
    "ministral3": [
        {"sliding_window": 9},
        *(
            {"rope_parameters": MINISTRAL | {"rope_theta": 5000.0} | change}
            for change in (
                {"llama_4_scaling_beta": 0.0},
                {"llama_4_scaling_beta": 0.6},
                {"mscale": 0.3},
                {"mscale_all_dim": 0.0},
                {"rope_type": "default"},
                {"rope_type": "default", "original_max_position_embeddings": 32},
            )
        ),
    ],
    "qwen2-moe": [
        {"norm_topk_prob": True},
        {"use_sliding_window": True, "max_window_layers": 28},
        {"use_sliding_window": True, "layer_types": ["sliding_attention"] * 2},
    ],
    "qwen3-moe": [{"norm_topk_prob": False}],
    "phi3": [{"sliding_window": 20}, {"sliding_window": None}, {"partial_rotary_factor": 0.4}],
    "phi4-mini": [
        {"original_max_position_embeddings": 100},
        {"max_position_embeddings": 8192, "sliding_window": None},
        *scalings(
            LONGROPE,
            {"short_factor": [2] * 12},
            {"long_factor": [2] * 12},
            {"factor": 2.0},
            {"attention_factor": 1.0},
        ),
        scalings(LONGROPE, {"attention_factor": 1.0})[0] | {"original_max_position_embeddings": 100},
    ],
}


@pytest.mark.parametrize("name", CHANGES)
def test_each_setting_changes_the_fingerprint(name, tmp_path):
    seen = [fingerprint(folder_with(name, tmp_path, change)) for change in [{}, *CHANGES[name]]]
    assert len(set(seen)) == len(seen)


@pytest.mark.full
@pytest.mark.parametrize(("name", "change"), [(name, one) for name in CHANGES for one in CHANGES[name]])
def test_each_setting_against_transformers(name, change, tmp_path):
    from record_references import record_folder

    ids = tiny.sequence(name)
    record = record_folder(folder_with(name, tmp_path, change), ids, "")
    errors = np.abs(np.array(cli.score(tmp_path, ids)["prompt_logprobs"][1:]) - record["logprobs"])
    assert errors.mean() <= 0.005 and errors.max() <= 0.1


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        ({"yarn_attn_factor": 1.1}, {"attention_factor": 1.1}),
        ({"yarn_attn_factor": 1.25, "attn_factor": 0.5}, {"attention_factor": 0.625}),
        ({"yarn_log_multiplier": 0.5}, {"mscale": 1, "mscale_all_dim": 0.5}),
        ({"yarn_log_multiplier": 0.0, "yarn_ext_factor": 1.0}, {"mscale": 2, "attn_factor": 0.5}),
        (
            {"yarn_beta_fast": None, "yarn_beta_slow": None, "yarn_truncate": None},
            {"beta_fast": 32, "beta_slow": 1, "truncate": True},
        ),
    ],
)
def test_ggufs_spellings_of_yarn(keys, change, tmp_path):
    edit = with_keys({f"qwen2.rope.scaling.{key}": value for key, value in keys.items()})
    folder = folder_with("qwen2-yarn", tmp_path, *scalings(YARN, change))
    assert fingerprint(tiny.write_gguf("qwen2-yarn", tmp_path / "m.gguf", edit=edit)) == fingerprint(folder)


@pytest.mark.parametrize("kind", ["su", "yarn"])
def test_older_names_of_longrope(kind, tmp_path):
    expected = fingerprint(tiny.write_folder("phi4-mini", tmp_path))
    assert (
        fingerprint(folder_with("phi4-mini", tmp_path, *scalings(LONGROPE, {"rope_type": kind}))) == expected
    )


def test_yarn_lengthens_the_context(tmp_path):
    folder = folder_with("qwen2-yarn", tmp_path, {"max_position_embeddings": 80})
    assert cli.info(folder)["model_context"] == 16 * 64


def test_a_granite_that_does_not_rotate(tmp_path):
    """Without RoPE, its base cannot matter."""
    off = {"granite.rope.scaling.finetuned": False}
    plain, first, second = (
        fingerprint(tiny.write_gguf("granite", tmp_path / "m", edit=with_keys(keys)))
        for keys in ({}, off, off | {"granite.rope.freq_base": 99.0})
    )
    assert plain != first == second


@pytest.mark.parametrize("stated", ["mistral", None])
def test_mistral_small_3_is_a_mistral(stated, tmp_path):
    """Its folder wraps one, and also holds the files of Mistral's own format. Its GGUF says "mistral3"."""
    folder = tiny.write_folder("mistral", tmp_path)
    expected = fingerprint(folder)
    config = wrapped_as_mistral3(tiny.config("mistral") | {"model_type": stated})
    (folder / "config.json").write_text(json.dumps(config))
    with tiny.edited_weights(folder) as tensors:
        tensors.update({f"language_model.{name}": tensors.pop(name) for name in list(tensors)})
    for name in ("consolidated.safetensors", "params.json", "tekken.json"):
        (folder / name).write_text("not read")
    assert fingerprint(folder) == expected

    def rename(writer):
        writer.kv_data[0] = {
            key.replace("llama.", "mistral3."): value for key, value in writer.kv_data[0].items()
        }
        with_keys({"general.architecture": "mistral3"})(writer)

    assert fingerprint(tiny.write_gguf("mistral", tmp_path / "m.gguf", edit=rename)) == expected


@pytest.mark.parametrize(
    ("outer", "inner", "tied"),
    [
        (None, None, True),
        (True, False, True),
        (False, True, True),
        (False, None, False),
        (None, False, False),
    ],
)
def test_a_wrapper_ties_the_head(outer, inner, tied, tmp_path):
    config = tiny.config("ministral3")
    for level, value in ((config, outer), (config["text_config"], inner)):
        del level["tie_word_embeddings"]
        level.update({} if value is None else {"tie_word_embeddings": value})
    with tiny.edited_weights(tiny.write_folder("ministral3", tmp_path)) as tensors:
        del tensors["language_model.lm_head.weight"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    done = cli.call("info", tmp_path)
    assert (done.returncode == 0, b"lm_head.weight' is missing" in done.stderr) == (tied, not tied)


def test_ministral_without_its_wrapper(tmp_path):
    expected = fingerprint(tiny.write_folder("ministral3", tmp_path))
    (tmp_path / "config.json").write_text(json.dumps(tiny.config("ministral3")["text_config"]))
    with tiny.edited_weights(tmp_path) as tensors:
        tensors.update({name.removeprefix("language_model."): tensors.pop(name) for name in list(tensors)})
    assert fingerprint(tmp_path) == expected
