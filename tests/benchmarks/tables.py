"""Tiny made-up tables under the names of the benchmark's public ones."""

import numpy as np
import pandas as pd
import scipy.sparse

from benchmarks.datasets import synthetic
from benchmarks.workloads import TRAINING


def write_tables(folder):
    """One for each training workload."""
    folder.mkdir(exist_ok=True)
    rows = synthetic(600, 3)
    frame = pd.DataFrame(rows.features, columns=list("abc")).assign(target=rows.label)
    extra_columns = {
        "adult": {"kind": pd.Categorical(np.resize(list("xyz"), 600))},
        "kdd04_protein": {"qid": np.arange(600) // 20},
    }
    for name in {workload.table for workload in TRAINING}:
        if name == "clothing_reviews":
            sparse = scipy.sparse.csr_matrix(rows.features.clip(0))
            parts = {name: getattr(sparse, name) for name in ("data", "indices", "indptr", "shape", "format")}
            np.savez(folder / f"{name}.npz", **parts, target=rows.label)
        elif not name.startswith("synthetic-"):
            frame.assign(**extra_columns.get(name, {})).to_parquet(folder / f"{name}.parquet")
    (folder / "small").mkdir(exist_ok=True)
    frame.to_parquet(folder / "small" / "magic.parquet")
    (folder / "small" / "losses.csv").write_text("table,auto_be39e47\nmagic,0.5\n")
    return folder
