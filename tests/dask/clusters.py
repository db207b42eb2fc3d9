"""Worker processes on loopback, and collections whose partitions lie on chosen workers."""

import contextlib
import itertools
import logging
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait

from hornbeam import dask as dxgb
from tests.backends.cases import EDGES, saved

LOOPBACK = {
    "protocol": "tcp://",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


@contextlib.contextmanager
def running(n_workers, **options):
    settings = {"threads_per_worker": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL} | options
    with LocalCluster(n_workers=n_workers, **LOOPBACK, **settings) as cluster, Client(cluster) as client:
        yield client


def has_no_fits(client):
    """Whether the workers soon hold nothing for any fit."""

    def count_fits(dask_worker):
        return (
            len(dask_worker.extensions["hornbeam"].mailboxes) if "hornbeam" in dask_worker.extensions else 0
        )

    for _ in range(600):
        if not any(client.run(count_fits).values()):
            return True
        time.sleep(0.05)
    return False


def _same(block):
    return block


def spread(client, table, edges=EDGES, workers=None):
    """Partitions go to the workers in turn. Dask can compute them again elsewhere."""
    turns = itertools.cycle(workers or sorted(client.nthreads()))
    blocks = [table[a:b] for a, b in itertools.pairwise(edges)]
    futures = [
        client.submit(_same, block, workers=[worker], allow_other_workers=True, pure=False)
        for block, worker in zip(blocks, turns, strict=False)
    ]
    wait(futures)
    if isinstance(table, pd.DataFrame | pd.Series):
        return dd.from_delayed(futures, meta=table[:0], verify_meta=False).persist()
    meta = np.empty((0,) * table.ndim, table.dtype)
    return da.concatenate(
        [
            da.from_delayed(future, block.shape, meta=meta)
            for future, block in zip(futures, blocks, strict=True)
        ]
    )


def matrix(client, rows, edges=EDGES, workers=None, kind=dxgb.DaskDMatrix, **options):
    return kind(
        client, **{name: spread(client, each, edges, workers) for name, each in rows.items()}, **options
    )


def fit_on(client, params, dtrain, dvalid=None, rounds=3, **options):
    """As `cases.fit`."""
    evals = [(dtrain, "train")] + [(dvalid, "valid")] * (dvalid is not None)
    result = dxgb.train(client, params, dtrain, rounds, evals=evals, verbose_eval=False, **options)
    return saved(result["booster"]), result["history"]
