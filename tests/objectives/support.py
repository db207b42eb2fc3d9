"""Small seeded problems, and short ways to run an objective or a metric on them."""

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.metrics import make_metric
from hornbeam.objectives import make_objective
from hornbeam.params import make_params
from hornbeam.runtime.threads import ThreadPool


def floats(values):
    return None if values is None else np.ascontiguousarray(values, np.float32)


def make_targets(label=None, weight=None, group=None, label_lower_bound=None, label_upper_bound=None):
    """Targets from the arguments of a DMatrix."""
    return Targets(
        len(label_lower_bound if label is None else label),
        labels=None if label is None else floats(np.atleast_2d(np.transpose(label))),
        weights=floats(weight),
        query_starts=None if group is None else np.append(0, np.cumsum(group)),
        label_lower_bound=floats(label_lower_bound),
        label_upper_bound=floats(label_upper_bound),
    )


def objective_for(params):
    return make_objective(make_params(params))


def gradients_of(objective, targets, margins, nthread=1, round_index=0):
    margins = floats(np.atleast_2d(margins))
    gradients = np.full((*margins.shape, 2), np.nan, np.float32)
    with ThreadPool(nthread) as thread_pool:
        objective.bind(targets, margins, gradients)(thread_pool, round_index)
    return gradients


def score_of(name, params, targets, margins, nthread=1):
    objective = objective_for(params)
    metric = make_metric(name, make_params(params), objective)
    with ThreadPool(nthread) as thread_pool:
        return metric.bind(targets, floats(np.atleast_2d(margins)))(thread_pool)


def make_problem(kind, n_rows=603, weighted=False, seed=0):
    """Features, and the other arguments of a DMatrix."""
    rng = np.random.default_rng(seed)
    features = rng.integers(-4, 5, (n_rows, 4)) / 3
    signal = features[:, 0] + 0.5 * features[:, 1] + 0.5 * rng.normal(size=n_rows)
    time, censoring = np.exp(signal), rng.integers(0, 4, n_rows)
    labels = {
        "real": signal,
        "columns": np.c_[signal, features[:, 2] - signal],
        "positive": time,
        "count": rng.poisson(time),
        "binary": signal > 0.3,
        "binary columns": np.c_[signal > 0.3, signal < features[:, 2]],
        "share": np.clip(signal / 3 + 0.5, 0, 1),
        "class": np.digitize(signal, [-0.5, 0.7]),
        "time": time * np.where(censoring == 0, -1, 1),
        "tied time": np.ceil(2 * time) * np.where(censoring == 0, -1, 1),
        "graded queries": np.digitize(signal, [0, 0.7, 1.5]),
        "binary queries": signal > 0.8,
    }
    if kind == "interval":
        info = {
            "label_lower_bound": np.where(censoring == 1, 0, time),
            "label_upper_bound": np.choose(censoring, [time, time, 2 * time, np.inf]),
        }
    else:
        info = {"label": floats(labels[kind])}
    if kind.endswith("queries"):
        sizes = np.resize([1, 2, 5, 16, 17, 40, 300, 9, 160], n_rows)
        info["group"] = np.diff(np.unique(np.minimum(np.cumsum(sizes), n_rows)), prepend=0)
    if weighted:
        info["weight"] = rng.uniform(0.2, 3, len(info.get("group", signal)))
    return features, info
