"""Opens a run of `improve` in formats 1 to 3, where a tree put each observation in a cell.

Such a run holds tables by cell, and for each member a network without memory that ranks the
actions. All of that is a `RowPolicy`. Nothing on disk is changed.
"""

import numpy as np
import safetensors.numpy

from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.ope.ensemble import Description, Ensemble
from dyna_cpm.ope.members import RowPolicy
from dyna_cpm.ope.overlap import Fingerprints
from dyna_cpm.ope.predictors import Forest, Perceptron, Sum

PREFIX = "learner/weights/params/actor_critic/"
LATER_LAYERS = "~unroll/encoder/output", "~policy/hidden", "~policy/logits"


def from_cells(run: RunFolder, description: Description, exact: bool) -> Ensemble:
    """Where cells were `exact`, the networks saw the cell's number and not the observation."""
    Header.read(run.checkpoint)
    tables, weights = map(safetensors.numpy.load_file, (run.guard, run.checkpoint))
    tree = np.zeros(1, np.int32), tables["feature"], tables["threshold"], tables["children"]

    def by_cell(table: np.ndarray) -> Forest:
        return Forest(*tree, table[tables["cell"]])

    members, cells = [], np.arange(len(tables["behavior"]))
    for index, (q, trusted) in enumerate(zip(tables["q"], tables["trusted"], strict=True)):
        own = {k.removeprefix(PREFIX): x[index] for k, x in weights.items() if k.startswith(PREFIX)}
        guard = np.where(tables["supported"] & trusted[:, None], 0.0, -np.inf)
        network = _network(own, [len(cells)] if exact else description.terms.category_counts)
        if exact:
            preference = by_cell(network(cells[:, None].astype(np.float32)) + guard)
        else:
            preference = Sum([network, by_cell(guard)], np.ones(2))
        members.append(RowPolicy(by_cell(q), by_cell(tables["behavior"]), preference))
    fingerprints = Fingerprints(tables["fingerprints"], None, tables["folds"])
    return Ensemble(description, members, tables["behavior"].mean(0), fingerprints)


def _network(own: dict[str, np.ndarray], categories: list[int]) -> Perceptron:
    weights, biases = ([own[f"{layer}/{part}"] for layer in LATER_LAYERS] for part in "wb")
    nothing = np.zeros((0, len(weights[0])), np.float32)
    embedding, weight, bias = own.get("~unroll/encoder/states"), nothing, nothing.sum(0)
    if embedding is None:
        # The encoder averaged its categories, and had a constant as its last input.
        embedding = own.get("~unroll/encoder/categories", nothing) / max(len(categories), 1)
        weight, constant = np.split(own["~unroll/encoder/input/w"], [-1])
        bias = own["~unroll/encoder/input/b"] + constant[0]
    offsets = np.cumsum([0, *categories])[:-1].astype(np.int32)
    return Perceptron(embedding, offsets, [weight, *weights], [bias, *biases])
