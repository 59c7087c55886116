"""An LLM inference engine whose replies have the same bits however they are run."""

from eadem._engine import Engine, ModelInfo, Stats
from eadem._errors import (
    ArgumentError,
    CancelledError,
    ClosedError,
    Error,
    FormatError,
    MismatchError,
    NotFoundError,
    NoTokenError,
    NumericError,
    OutOfMemoryError,
    TooLongError,
    TransferError,
    UnsupportedError,
)
from eadem._head import Head, Picks, Rows, Wants, verify_prefix
from eadem._native import VERSION as __version__
from eadem._reading import Stream
from eadem._replies import Arrays, Delta, Episode, Perplexity, Reply, Rollouts, Scores, ToolCall
from eadem._requests import Options, Prompt, Rule, ScoreOptions, Settings, derive_seed

__all__ = [
    "ArgumentError",
    "Arrays",
    "CancelledError",
    "ClosedError",
    "Delta",
    "Engine",
    "Episode",
    "Error",
    "FormatError",
    "Head",
    "MismatchError",
    "ModelInfo",
    "NoTokenError",
    "NotFoundError",
    "NumericError",
    "Options",
    "OutOfMemoryError",
    "Perplexity",
    "Picks",
    "Prompt",
    "Reply",
    "Rollouts",
    "Rows",
    "Rule",
    "ScoreOptions",
    "Scores",
    "Settings",
    "Stats",
    "Stream",
    "TooLongError",
    "ToolCall",
    "TransferError",
    "UnsupportedError",
    "Wants",
    "__version__",
    "derive_seed",
    "verify_prefix",
]
