"""The systems that the reports compare, and what the paper says of them."""

import re
from typing import Any, NamedTuple

from optimized_transformer.config import Settings
from optimized_transformer.errors import UserError
from optimized_transformer.presets import preset_settings

_SAME_BATCHES = {"training.pack": False}  # Only Transformers pack, and would see more tokens.


class System(NamedTuple):
    label: str
    preset: str
    changes: dict[str, Any] = {}

    def settings(self, size: str, changes: dict[str, Any]) -> Settings:
        """`changes` apply as far as this system reads them."""
        unread = preset_settings(self.preset, size, self.changes | changes).unread()
        read = {key: value for key, value in changes.items() if key not in unread}
        return preset_settings(self.preset, size, _SAME_BATCHES | self.changes | read)


BASELINE = "transformer"
GRID = {  # The paper's 2 x 2: positions and normaliser.
    "transformer": ("sinusoids", "softmax"),
    "bilstm": ("BiLSTM", "softmax"),
    "sparsemax": ("sinusoids", "sparsemax"),
    "optimized": ("BiLSTM", "sparsemax"),
}
_NO_DENSE_START = {"training.dense_start": 0}
_PLAIN_ATTENTION = {"model.sparse_attention_scale": 1}
_PLAIN_OUTPUT = {"model.sparse_output_scale": 1}

SYSTEMS = {
    "rnn": System("RNN, no attention", "rnn"),
    "rnnsearch": System("RNNSearch", "rnnsearch"),
    "convs2s": System("ConvS2S", "convs2s"),
    "transformer": System("Transformer-base", "transformer"),
    "bilstm": System("+ BiLSTM positions", "bilstm"),
    "sparsemax": System("+ sparsemax", "sparsemax"),
    "optimized": System("Optimized (both)", "optimized"),
    "best": System("Best (ours)", "best"),
    "sparse_attention": System(
        "Sparsemax in attention only", "sparsemax", {"model.output": "softmax"}
    ),
    "sparse_output": System(
        "Sparsemax in the output only", "transformer", {"model.output": "sparsemax"}
    ),
    "no_dense_start": System("Optimized, no dense start", "optimized", _NO_DENSE_START),
    "no_attention_scale": System("Optimized, attention unscaled", "optimized", _PLAIN_ATTENTION),
    "no_output_scale": System("Optimized, output unscaled", "optimized", _PLAIN_OUTPUT),
    "literal": System(
        "Optimized, no dense start or scaling",
        "optimized",
        _NO_DENSE_START | _PLAIN_ATTENTION | _PLAIN_OUTPUT,
    ),
    "best_recipe": System(
        "Best, without its LSTM positions",
        "best",
        {"model.source_positions": "sinusoid"},
    ),
}


def add_system(name: str, preset: str, changes: dict[str, Any]) -> None:
    """Gives a user's own system a place in the reports."""
    if name in SYSTEMS or not re.fullmatch(r"\w[\w.-]*", name):
        raise UserError(f"--add needs a new name of letters, digits, . and -, got {name!r}")
    preset_settings(preset, "tiny", changes).refuse_unread(changes)
    SYSTEMS[name] = System(name, preset, changes)


REPRODUCED = list(SYSTEMS)[:8]
ABLATIONS = {  # name: (title, systems)
    "sparsemax": (
        "Where sparsemax is used",
        ["transformer", "sparse_attention", "sparse_output", "sparsemax"],
    ),
    "start": (
        "The dense start and the two scales",
        ["optimized", "no_dense_start", "no_attention_scale", "no_output_scale", "literal"],
    ),
    "best": ("Where the gain of best comes from", ["transformer", "best_recipe", "best"]),
}

# On WMT17 Chinese to English. The paper's mean is over newstest2017, cwmt2018 and newstest2018;
# it gives the means of RNNSearch and ConvS2S only as differences.
PAPER_NEWSTEST2017 = {
    "rnnsearch": 22.21,
    "convs2s": 22.76,
    "transformer": 23.22,
    "optimized": 24.08,
}
PAPER_MEAN = {
    "rnnsearch": 22.16,
    "convs2s": 22.55,
    "transformer": 22.99,
    "bilstm": 23.67,
    "sparsemax": 23.26,
    "optimized": 23.72,
}
PAPER_PARAMETERS = {"transformer": 6.78e6, "optimized": 6.83e6}
PAPER_SECONDS = {"transformer": 4852.33, "optimized": 4862.76}
PAPER_CLAIMS = [  # (better, worse)
    ("optimized", "transformer"),
    ("bilstm", "transformer"),
    ("sparsemax", "transformer"),
    ("optimized", "convs2s"),
    ("optimized", "rnnsearch"),
    ("transformer", "convs2s"),
    ("transformer", "rnnsearch"),
]
