"""What trainers take beside a reply's ids: long top lists, the kept set, and episodes of several turns."""

import eadem
import numpy as np
import pytest
from support import adapters, templates, tiny
from tokenizers import Tokenizer

DRAW = {"max_tokens": 20, "ignore_eos": True, "seed": 3}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with eadem.Engine(tiny.write_folder("llama", tmp_path_factory.mktemp("training")), threads=2) as engine:
        yield engine


def test_a_top_list_of_256_is_the_best_of_the_whole_vocabulary(engine):
    reply = engine.generate([5, 6], top_logprobs=256, **DRAW | {"max_tokens": 2})
    vocab = engine.info.vocab
    every = np.concatenate(engine.score([[5, 6]] * vocab, [[token] for token in range(vocab)]))
    order = np.argsort(-every, kind="stable")[:256]
    assert [(token, np.float32(value)) for token, value in reply.record["top_logprobs"][0]] == list(
        zip(order, every[order], strict=True)
    )
    (scores,) = engine.score([reply], top_logprobs=256)
    assert scores.logprobs.tobytes() == reply.logprobs.tobytes() and scores.top_ids.shape == (2, 256)
    assert (scores.top_ids[0] == order).all() and (scores.top_logprobs[0] == every[order]).all()
    assert engine.verify(reply) == {}
    (filtered,) = engine.score([[5]], [[6]], top_logprobs=3, top_k=2, processed_logprobs=True)
    assert filtered.top_ids[0, 2] == -1 and filtered.top_logprobs[0, 2] == -np.inf


@pytest.mark.parametrize(
    "rule",
    [
        {"top_k": 7},
        {"top_p": 0.6},
        {"min_p": 0.2},
        {"top_k": 40, "top_p": 0.9, "temperature": 1.5},
        {"top_k": 9, "regex": "[a-e]*", "ignore_eos": False},
    ],
)
def test_the_sampling_mask_is_what_the_filters_keep(engine, rule):
    options = DRAW | rule
    plain = engine.generate([5, 6], top_logprobs=256, processed_logprobs=True, **options)
    for more in ({}, {"prediction": plain.ids}, {"logprobs": True}):
        reply = engine.generate([5, 6], return_sampling_mask=True, **options | more)
        assert reply.ids == plain.ids
        assert reply.sampling_mask == [
            sorted(token for token, _ in top) for top in plain.record["top_logprobs"]
        ]
    assert engine.verify(reply) == {}
    reply.record["sampling_mask"][-1].pop()
    with pytest.raises(eadem.MismatchError, match="'sampling_mask' has"):
        engine.verify(reply)


def test_a_sampling_mask_needs_a_filter_or_greed(engine):
    reply = engine.generate([5], temperature=0, return_sampling_mask=True, **DRAW)
    assert reply.sampling_mask == [[token] for token in reply.ids]
    with pytest.raises(eadem.ArgumentError, match="needs top_k, top_p, min_p or greedy"):
        engine.generate([5], return_sampling_mask=True, **DRAW)


# ---- Episodes ----

ASKED = [templates.says("user", "What is the weather?")]
CALL = {"id": "call00000", "type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
ENDS = {
    "qwen3": ["<|im_end|>"],
    "qwen2_5": ["<|im_end|>"],
    "llama3_1": ["<|eot_id|>"],
    "gemma3": ["<end_of_turn>"],
    "glm4moe": ["<|user|>", "<|observation|>"],
}


def ended(engine, ids):
    """The reply of a model that wrote these ids."""
    reply = engine.generate([5], max_tokens=0)
    reply.record.update(prompt_ids=[5], ids=ids)
    return reply


@pytest.mark.parametrize("name", ENDS)
def test_the_next_turn_is_what_the_template_puts_after_a_reply(name, tmp_path):
    folder = tiny.write_folder("qwen3", tmp_path)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(ENDS[name])
    tokenizer.save(str(folder / "tokenizer.json"))
    tiny.edit_json(
        folder / "config.json",
        max_position_embeddings=4096,
        eos_token_id=[tokenizer.token_to_id(end) for end in ENDS[name]],
    )
    with eadem.Engine(folder, chat_template=templates.trl_template(name), threads=1) as engine:
        cases = [(templates.says("assistant", "Rain"), templates.says("user", "Thanks"), ENDS[name][0])]
        if name != "gemma3":
            result = {"role": "tool", "tool_call_id": "call00000", "name": "weather", "content": "wet"}
            cases.append((templates.says("assistant", "", tool_calls=[CALL]), result, ENDS[name][-1]))
        for said, added, end in cases:
            whole = engine.detokenize(engine.chat([*ASKED, said, added], max_tokens=0).prompt_ids)
            rest = whole[whole.index(end, whole.index("Oslo" if added["role"] == "tool" else "Rain")) :]
            for last, expected in ((tokenizer.token_to_id(end), rest.removeprefix(end)), (9, rest)):
                ids = engine.extend(ended(engine, [8, last]), [added])["prompt_ids"]
                assert ids[:3] == [5, 8, last] and engine.detokenize(ids[3:]) == expected


def test_an_episode_keeps_every_id_as_it_was_drawn(engine):
    options = {"max_tokens": 9, "seed": 1, "temperature": 1.5}
    replies = [engine.chat("the cat", logprobs=True, **options)]
    for text in ("more </s>", "again"):
        replies.append(
            engine.generate(
                engine.extend(replies[-1], [templates.says("user", text)], **options), logprobs=True
            )
        )
        assert replies[-1].record["stats"]["cached"] >= len(replies[-2].prompt_ids + replies[-2].ids) - 1
    episode = eadem.Episode.of(replies)
    drawn = np.array(episode.env_mask, bool)
    assert np.array(episode.completion_ids)[drawn].tolist() == [
        token for reply in replies for token in reply.ids
    ]
    (scored,) = engine.score([episode.prompt_ids], [episode.completion_ids])
    assert (scored * drawn).tolist() == episode.logprobs and not drawn.all()
    with pytest.raises(eadem.ArgumentError, match="reply 1 does not go on"):
        eadem.Episode.of(replies[::-1])
    with pytest.raises(eadem.ArgumentError, match="only the messages after it"):
        engine.extend(replies[0], [templates.says("assistant", "a")])


def test_a_replys_adapter_and_sampling_go_on_in_its_scores_and_its_next_turn(tmp_path):
    folder, more = tiny.write_folder("llama", tmp_path), [templates.says("user", "More")]
    states = [adapters.state_dict(folder, seed) for seed in (1, 2)]
    with eadem.Engine(folder, threads=1) as engine:
        engine.load_lora("a", states[0], adapters.config(states[0]))
        first = engine.chat("Hi", lora="a", temperature=0.5, logprobs=True, index=2, **DRAW)
        second = engine.generate(engine.extend(first, more, max_tokens=4))
        assert second.record["model"] == first.record["model"] != engine.info.fingerprint
        assert (second.record["settings"]["temperature"], second.seed, second.index) == (0.5, 3, 2)
        assert sum(eadem.Episode.of([first, second]).env_mask) == len(first.ids + second.ids)
        assert engine.score([first])[0].tobytes() == first.logprobs.tobytes()
        assert engine.score([first], lora=None)[0].tobytes() != first.logprobs.tobytes()

        engine.load_lora("a", states[1], adapters.config(states[1]))
        for call in (lambda: engine.score([first]), lambda: engine.extend(first, more)):
            with pytest.raises(eadem.ArgumentError, match="its adapter is not loaded"):
                call()
        assert engine.extend(first, more, lora="a")["lora"] == "a"
