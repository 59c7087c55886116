"""Perplexity and divergence, against the engine's own top lists and against transformers."""

import json
import math

import eadem
import numpy as np
import pytest
from support import adapters, cli, references, tiny

TEXT = references.PROSE.read_text("utf-8")[:700]


def measure(model, *flags, text=TEXT):
    return json.loads(cli.output("perplexity", model, "--json", *flags, stdin=text.encode()))


@pytest.mark.parametrize(("window", "stride"), [(64, None), (64, 20), (2, None), (100, 99)])
@pytest.mark.parametrize("name", ["llama", "gemma3", "gpt2", "qwen35", "phi4-mini"])
def test_each_token_is_scored_once_in_its_first_window(name, window, stride, tmp_path):
    folder = tiny.write_folder(name, tmp_path / "model")
    with eadem.Engine(folder, threads=1) as engine:
        opening, ids = engine.tokenize(""), engine.tokenize(TEXT, add_special_tokens=False)
        scored = {}
        for start in range(0, len(ids), stride or window - 1):
            part = (opening + ids[start:])[:window]
            for i, logprob in enumerate(engine.score([part[:1]], [part[1:]])[0], 1):
                scored.setdefault(start + i - len(opening), -float(logprob))
        itself = engine.perplexity(TEXT, reference=engine, window=window, stride=stride)
    losses = np.array(list(scored.values()))
    found = measure(folder, "-c", window, *(("--stride", stride) if stride else ()))
    assert found["tokens"] == len(losses) == len(opening + ids) - 1 and found["kl"] is None
    assert found["perplexity"] == pytest.approx(math.exp(losses.mean()), rel=1e-12)
    assert found["perplexity_error"] == pytest.approx(
        found["perplexity"] * losses.std(ddof=1) / len(losses) ** 0.5
    )
    assert itself.perplexity == itself.reference_perplexity == found["perplexity"]
    assert (itself.largest_kl, itself.top_agreement) == (0, 1)


def distributions(engine, ids, **options):
    """The tiny vocabulary does not fit in one top list, so each token is scored."""
    vocab = engine.info.vocab
    prompts = [ids[:end] for end in range(1, len(ids)) for _ in range(vocab)]
    scores = engine.score(prompts, [[token] for token in range(vocab)] * (len(ids) - 1), **options)
    return np.array(scores, np.float64).reshape(-1, vocab)


@pytest.mark.parametrize("name", ["llama", "gemma3", "granite"])
def test_the_divergence_is_the_sum_over_the_vocabulary(name, tmp_path):
    folder, text = tiny.write_folder(name, tmp_path / "model"), TEXT[:14]
    adapter = adapters.write(folder, tmp_path / "adapter")
    with (
        eadem.Engine(folder, quant="q8_0", threads=1) as reference,
        eadem.Engine(folder, threads=1) as engine,
    ):
        engine.load_lora("a", adapter)
        ids = engine.tokenize(text)
        p, q = distributions(reference, ids), distributions(engine, ids, lora="a")
    each = (np.exp(p) * (p - q)).sum(1)
    flags = ("--lora", adapter, "--reference", folder, "--reference-quant", "q8_0")
    found = measure(folder, *flags, text=text)
    assert (found["kl"], found["largest_kl"]) == pytest.approx((each.mean(), each.max()), rel=1e-4)
    assert found["kl"] != pytest.approx((np.exp(q) * (q - p)).sum(1).mean(), rel=1e-3)
    assert found["top_agreement"] == pytest.approx((p.argmax(1) == q.argmax(1)).mean())
    assert measure(folder, *flags, "--threads", 3, text=text) == found


def test_what_cannot_be_measured_is_refused(tmp_path, smol):
    folder = tiny.write_folder("llama", tmp_path / "model")
    for flags, text, cause in (
        ((), "", "leaves none to predict"),
        (("-c", 8, "--stride", 8), TEXT, "less than the window"),
        (("-c", 1), TEXT, "must be from 2"),
        (("--reference", smol), TEXT, "another vocabulary"),
        (("--reference-quant", "q8_0"), TEXT, "needs --reference"),
        (("text.txt",), TEXT, "give the text with -f"),
    ):
        assert cause in cli.refusal("perplexity", folder, *flags, stdin=text.encode())


@pytest.mark.full
def test_real_weights_agree_with_transformers(smol, tmp_path):
    import torch
    from record_references import float32_model
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(smol)(
        references.PROSE.read_text("utf-8"), return_tensors="pt"
    ).input_ids
    model, trained = float32_model(smol), float32_model(smol)
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in trained.parameters():
            parameter += 0.02 * parameter.std() * torch.randn_like(parameter)
        p, q = (one(ids).logits[0, :-1].double().log_softmax(-1) for one in (model, trained))
    trained.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(smol).save_pretrained(tmp_path)
    found = measure(tmp_path, "--reference", smol, "--threads", 2, "-f", references.PROSE)
    expected = {
        "reference_perplexity": (-p[range(len(p)), ids[0, 1:]].mean()).exp().item(),
        "perplexity": (-q[range(len(p)), ids[0, 1:]].mean()).exp().item(),
        "kl": (p.exp() * (p - q)).sum(-1).mean().item(),
    }
    print(found, expected)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.001)
    assert found["top_agreement"] == pytest.approx(
        (p.argmax(-1) == q.argmax(-1)).double().mean().item(), abs=0.003
    )
