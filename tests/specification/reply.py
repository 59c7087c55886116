"""formats.md, "The record" and "From a request to its reply"."""

import codecs

import numpy as np

from . import head
from .formats import digest
from .forward import as_generated, logits


def end_tokens(vocabulary, settings):
    stops = {stop.encode() for stop in settings["stop"]}
    spelt = {i for i in vocabulary.silent if vocabulary.tokens[i] in stops}
    return set(settings["stop_token_ids"]) | spelt | (set() if settings["ignore_eos"] else vocabulary.ends)


def spell(vocabulary, settings, draws):
    """The ids, text and finish_reason that come of these draws."""
    ends, include = end_tokens(vocabulary, settings), settings["include_stop_str_in_output"]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text, protected = "", 0
    for count, token in enumerate(draws, 1):
        if token not in vocabulary.silent and (include or token not in ends):
            text += decoder.decode(vocabulary.tokens[token])
        if count <= settings.get("min_tokens", 0):
            protected = len(text)
        found = [(text.index(s, protected), len(s)) for s in settings["stop"] if s in text[protected:]]
        if found:
            start, length = min(found)
            return draws[:count], text[: start + length if include else start], "stop"
        if token in ends:
            return draws[:count], text + decoder.decode(b"", final=True), "stop"
    return draws, text + decoder.decode(b"", final=True), "length"


def scores(x, ids, top, vocabulary_size):
    """The logprob of each id in its row, and each row's top list."""
    if not ids:
        return [], []
    rows = head.logprobs(x)
    tops = [head.top_ids(row, top, vocabulary_size) for row in x]
    lists = [[[i, row[i]] for i in best] for row, best in zip(rows, tops, strict=True)]
    return [row[i] for row, i in zip(rows, ids, strict=True)], lists


@np.errstate(all="ignore")
def replay(model, prompt, settings, index, claimed, top, score_prompt):
    """The fields of a request's record, with top lists of `top` tokens.

    Each draw is made as if the reply so far were the `claimed` one, so that one forward pass serves all.
    If the ids that come back equal the claim, then by induction they are the reply. There is one draw
    beyond the claim where max_tokens allows, which exposes a claim that stops early.
    """
    size = len(model.vocabulary.tokens)
    hidden = as_generated(model, prompt + claimed)
    first = 0 if score_prompt else len(prompt) - 1
    every = head.capped(logits(model, hidden[first:]), model.cap)
    raw = every[len(prompt) - 1 - first :][: settings["max_tokens"]]

    x, ends, padding = raw.copy(), list(end_tokens(model.vocabulary, settings)), range(size, raw.shape[1])
    for n in range(len(x)):
        forbidden = [*padding, *(ends if n < settings.get("min_tokens", 0) else [])]
        x[n] = head.penalised(x[n], settings, prompt, claimed[:n], forbidden)
        if not head.is_greedy(settings):
            x[n] = head.filtered(x[n], settings)
    keys = [head.noise_key(settings["seed"], index, prompt + claimed[:n]) for n in range(len(x))]
    ids, text, finish_reason = spell(model.vocabulary, settings, head.draw(x, settings, keys))

    fields = {"ids": ids, "text": text, "finish_reason": finish_reason, "digest": digest(ids)}
    scored = x if settings["processed_logprobs"] else raw
    fields["logprobs"], fields["top_logprobs"] = scores(scored[: len(ids)], ids, top, size)
    if score_prompt:
        chosen, lists = scores(every[: len(prompt) - 1], prompt[1:], top, size)
        fields["prompt_logprobs"], fields["prompt_top_logprobs"] = [None, *chosen], [None, *lists]
    return fields
