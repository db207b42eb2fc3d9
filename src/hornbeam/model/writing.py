"""From a `Model` to the document of its file, laid out as XGBoost 3.4.1 does."""

from typing import Any

import numpy as np

from hornbeam.model.extensions import PRIVATE_ATTRIBUTE, PRIVATE_BOOSTER, make_private_entry, public_values
from hornbeam.model.model import Model
from hornbeam.model.recoder import write_recoder
from hornbeam.model.tree_writing import TreesToWrite
from hornbeam.params.kinds import Reals

FORMAT_VERSION = (3, 4, 1)

_REALS = Reals()


def write_model(model: Model) -> dict[str, Any]:
    learner = {
        "attributes": {**model.attributes, PRIVATE_ATTRIBUTE: make_private_entry(model)},
        "feature_names": list(model.schema.names or ()),
        "feature_types": list(model.schema.feature_types or ()),
        "gradient_booster": _write_booster(model),
        "learner_model_param": learner_model_param(model),
        "objective": {**model.objective_block, "name": model.objective},
    }
    return {"learner": learner, "version": FORMAT_VERSION}


def learner_model_param(model: Model) -> dict[str, str]:
    return {
        "base_score": _REALS.format(model.base_score),
        "boost_from_average": str(int(model.boost_from_average)),
        "num_class": str(model.num_class),
        "num_feature": str(model.n_features),
        "num_target": str(model.num_target),
    }


def _write_booster(model: Model) -> dict[str, Any]:
    values, forest = public_values(model), model.forest
    if model.linear:
        weights = np.concatenate([model.linear.coefficients.ravel(), values], dtype=np.float32)
        return {"name": "gblinear", "model": {"boosted_rounds": model.n_rounds, "weights": weights}}
    are_own = values.base is not None  # a view of the nodes
    body = {
        "cats": write_recoder(model.schema.categories, model.n_features),
        "gbtree_model_param": {
            "num_parallel_tree": str(forest.num_parallel_tree),
            "num_trees": str(forest.n_trees),
        },
        "iteration_indptr": forest.round_starts.tolist(),
        "tree_info": forest.outputs.tolist(),
        "trees": TreesToWrite(forest.flat, None if are_own else values, model.n_features),
    }
    if forest.is_weighted:
        body["weight_drop"] = forest.weights.tolist()
    return {"name": PRIVATE_BOOSTER if model.n_derived_features else "gbtree", "model": body}
