"""The head on NumPy arrays, against NumPy and against the engine."""

from concurrent.futures import ThreadPoolExecutor

import eadem
import ml_dtypes
import numpy as np
import pytest
from support import tiny

VOCAB = 333
RANDOM = np.random.default_rng(1)
LOGITS = RANDOM.normal(0, 2, (4, VOCAB)).astype(np.float32)
IDS = [[1, 2], [3], [], [4, 4, 5]]
DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]


@pytest.fixture(scope="module")
def head():
    return eadem.Head(VOCAB, threads=1)


def log_softmax(values):
    values = values.astype(np.float64)
    return values - np.log(np.exp(values).sum(-1, keepdims=True))


@pytest.mark.parametrize("dtype", DTYPES)
def test_greedy_picks_scores_and_top_lists(head, dtype):
    logits = np.asfortranarray(LOGITS.astype(dtype))
    exact, order = log_softmax(logits), np.argsort(-logits.astype(np.float64), kind="stable")
    picks = head.from_logits(logits, IDS, temperature=0, top_logprobs=5)
    assert (picks.ids == order[:, 0]).all() and (picks.top_ids == order[:, :5]).all()
    assert picks.top_logprobs == pytest.approx(np.take_along_axis(exact, order[:, :5], 1), abs=1e-5)
    assert (picks.logprobs == picks.top_logprobs[:, 0]).all()
    assert head.from_logits(logits, IDS, targets=[7] * 4).logprobs == pytest.approx(exact[:, 7], abs=1e-5)
    assert head.from_logits(logits, IDS).logprobs is None


def test_it_draws_what_the_engine_does(tmp_path):
    """The engine's raw logprobs are its logits less a constant, which no draw depends on."""
    rule = {"seed": 5, "temperature": 0.8, "top_p": 0.95, "frequency_penalty": 0.5, "logit_bias": {3: 2}}
    with eadem.Engine(tiny.write_folder("mistral", tmp_path / "model"), threads=1) as engine:
        vocab, reply = engine.info.vocab, engine.generate([1, 2], index=3, max_tokens=6, **rule)
        ids = [[1, 2, *reply.ids[:i]] for i in range(6)]
        every = [[token] for token in range(vocab)]
        logits = np.stack([np.concatenate(engine.score([row] * vocab, every)) for row in ids])
    picks = eadem.Head(vocab, threads=1).from_logits(logits, ids, n_prompt=2, index=3, **rule)
    assert picks.ids.tolist() == reply.ids


@pytest.mark.parametrize("dtype", DTYPES)
def test_hidden_states_give_the_picks_of_their_logits(dtype):
    weights = RANDOM.normal(0, 0.3, (VOCAB, 48)).astype(dtype)
    hidden = RANDOM.normal(0, 1, (4, 48)).astype(np.float32)
    fused = eadem.Head(weights, vocab=300, scale=0.5, cap=3, threads=2)
    logits = fused.logits(hidden)
    assert logits == pytest.approx(3 * np.tanh(hidden @ weights.astype(np.float64).T / 6), abs=1e-4)
    options = {"seed": 2, "top_k": 50, "top_logprobs": 2}
    apart = eadem.Head(VOCAB, vocab=300, threads=1).from_logits(logits, IDS, **options)
    together = fused.from_hidden(hidden, IDS, **options)
    assert all((getattr(together, name) == value).all() for name, value in vars(apart).items())


def test_the_screen_changes_no_draw():
    weights = RANDOM.normal(0, 0.3, (2000, 64)).astype(np.float32)
    hidden = RANDOM.normal(0, 1, (4, 64)).astype(np.float32)
    on, off = (eadem.Head(weights, screen=mode, threads=1).from_hidden(hidden, IDS) for mode in ("on", "off"))
    assert on.ids.tolist() == off.ids.tolist()


def test_rows_have_their_own_rules_and_masks(head):
    allowed = np.ones((4, VOCAB), bool)
    allowed[1, : VOCAB - 1] = False
    rules = [{"logit_bias": {9: 100}}, {}, {"temperature": 0}, {"seed": 8}]
    picks = head.from_logits(LOGITS, IDS, rules=rules, allowed=allowed, temperature=2)
    alone = head.from_logits(LOGITS[3:], IDS[3:], temperature=2, seed=8)
    assert picks.ids.tolist() == [9, VOCAB - 1, LOGITS[2].argmax(), alone.ids[0]]


def test_drafts_stand_until_one_is_wrong(head):
    first, second = LOGITS[:2].argmax(1).tolist()
    ids = [[1], [1, first], [1, first, second + 1], [1, first, second + 1, 0]]
    picks = head.from_logits(LOGITS, ids, drafted=[False, True, True, True], temperature=0)
    assert picks.ids.tolist() == [first, second, -1, -1]

    worst = int(LOGITS[0].argmin())  # a draft that its own model thought less likely still is always accepted
    probs = np.full((2, VOCAB), 1 / VOCAB)
    probs[0, worst] = 1e-12
    picks = head.from_logits(LOGITS[:2], [[1], [1, worst]], drafted=[False, True], draft_probs=probs)
    assert picks.ids[0] == worst and picks.ids[1] >= 0

    out = eadem.verify_prefix([[5, 8]] * 3, [[5, 8], [5, 9], [6, 8]], [2, 2, 2])
    assert out.tolist() == [[5, 8, 2], [5, 9, -1], [6, -1, -1]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_adjust_works_in_place(head, dtype):
    logits = LOGITS.astype(dtype)
    expected = logits.astype(np.float32)
    expected[:, 0] = -np.inf
    expected[0, 2] -= 0.5
    expected[3, [4, 5]] -= 0.5
    head.adjust(logits, IDS, n_prompt=[1, 1, 0, 1], frequency_penalty=0.5, logit_bias={0: -100})
    assert logits.tobytes() == expected.astype(dtype).tobytes()


def test_a_failed_row_raises_unless_unchecked(head):
    logits = LOGITS.copy()
    logits[2, 5] = np.nan
    with pytest.raises(eadem.NumericError, match=r"^row 2: "):
        head.from_logits(logits, IDS)
    assert (head.from_logits(logits, IDS, check=False).ids < 0).tolist() == [False, False, True, False]
    with pytest.raises(eadem.NoTokenError, match=r"^row 0: "):
        head.from_logits(LOGITS, IDS, allowed=np.zeros((4, VOCAB), bool))


def test_threads_may_share_a_head():
    head, logits = eadem.Head(20000, threads=1), RANDOM.normal(0, 2, (16, 20000)).astype(np.float32)

    def draw(seed):
        return head.from_logits(logits, [[]] * 16, seed=seed, top_p=0.9).ids.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, range(24))) == [draw(seed) for seed in range(24)]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda h: h.from_logits(LOGITS[0], IDS), r"must be \(rows, 333\)"),
        (lambda h: h.from_logits(LOGITS.astype(np.float64), IDS), "is float64"),
        (lambda h: h.from_logits(LOGITS, IDS[:3]), "3 entries, but there are 4 rows"),
        (lambda h: h.from_logits(LOGITS, [1, 2, 3, 4]), "a row of ids must be"),
        (lambda h: h.from_logits(LOGITS, IDS, n_prompt=1), "row 2: "),
        (lambda h: h.from_logits(LOGITS, IDS, max_tokens=1), "no option 'max_tokens'"),
        (lambda h: h.from_logits(LOGITS, IDS, top_p=3), "top_p is 3"),
        (lambda h: h.from_logits(LOGITS, IDS, top_logprobs=257), "at most 256"),
        (lambda h: h.from_logits(LOGITS, IDS, targets=[VOCAB] * 4), "target is 333"),
        (lambda h: h.from_logits(LOGITS, IDS, allowed=np.ones((4, VOCAB))), "must be booleans"),
        (lambda h: h.from_logits(LOGITS, IDS, drafted=[True] * 4), "needs a row before it"),
        (lambda h: h.from_hidden(LOGITS, IDS), "no weights"),
        (lambda h: h.adjust(np.asfortranarray(LOGITS), IDS), "writable, contiguous"),
        (lambda h: h.adjust(np.frombuffer(LOGITS.tobytes(), np.float32).reshape(4, -1), IDS), "writable"),
        (lambda h: eadem.Head(0), "n_logits is 0"),
        (lambda h: eadem.Head(5, vocab=6), "at least vocab"),
        (lambda h: eadem.verify_prefix([[1, 2]], [[1], [2]], [3]), "target must be the same"),
    ],
)
def test_bad_input_is_refused(head, call, words):
    with pytest.raises(eadem.ArgumentError, match=words):
        call(head)
