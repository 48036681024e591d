"""Score trials, each by the majority of its windows. Networks and baselines see the same ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..baselines import Predictor, fit_lda
from ..evaluation import decide, outputs, score
from ..run import Run
from ..windows import Windows
from .strategies import extended

LDA, LOG_LDA = "LDA", "LDA, log amplitudes"


def vote(predictor: Predictor, test: Windows, known: Sequence[str]) -> dict[str, Any]:
    """`known` names the predictor's answers. A tie goes to the first."""
    classes = extended(known, test.trials.label)
    rows, ends = test.tile()
    votes = np.zeros((len(test.targets), len(classes)), int)
    np.add.at(votes, (rows, decide(predictor, test, rows, ends)), 1)
    scores = score(test.targets, votes.argmax(1), len(classes))
    return {"trials": len(votes), "classes": classes, **scores}


def score_network(run: Run, test: Windows) -> dict[str, Any]:
    assert run.metadata
    return vote(lambda x, _: outputs(run.model, x).argmax(1), test, run.metadata.classes)


def score_baselines(run: Run, training: Windows, test: Windows) -> dict[str, dict[str, Any]]:
    """Hudgins features with LDA, on the windows that `run` is given."""
    assert run.metadata
    return {
        name: vote(fit_lda(training, name == LOG_LDA, per_user=False), test, run.metadata.classes)
        for name in (LDA, LOG_LDA)
    }
