"""Score trials, each by the majority of its windows. Networks and baselines see the same ones."""

import numpy as np
from sklearn.metrics import f1_score
from torch import nn

from ..baselines import Predictor
from ..evaluation import decide, outputs
from ..windows import Windows

LDA, LOG_LDA = "LDA", "LDA, log amplitudes"


def network(model: nn.Module) -> Predictor:
    return lambda x, _: outputs(model, x).argmax(1)


def vote(predictor: Predictor, test: Windows) -> dict[str, float]:
    """A tie goes to the first class."""
    rows, ends = test.tile()
    decisions, truth = decide(predictor, test, rows, ends), test.targets
    votes = np.zeros((len(truth), decisions.max() + 1), int)
    np.add.at(votes, (rows, decisions), 1)
    winners = votes.argmax(1)
    return {
        "trials": len(truth),
        "accuracy": float((winners == truth).mean()),
        "macro_f1": float(f1_score(truth, winners, labels=np.unique(truth), average="macro")),
    }
