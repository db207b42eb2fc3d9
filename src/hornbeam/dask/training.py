"""`train` on a Dask cluster."""

from collections.abc import Sequence
from typing import Any

from distributed import Client

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import TrainingCallback
from hornbeam.api.custom_objective import CustomObjective
from hornbeam.api.signatures import keywords_by_position
from hornbeam.boosting.custom import CustomMetric
from hornbeam.dask.clients import as_client, run_blocking
from hornbeam.dask.matrices import DaskDMatrix, DaskQuantileDMatrix, with_references
from hornbeam.dask.worker_group import DaskWorkerGroup
from hornbeam.distributed.coordinator import ClusterRun
from hornbeam.distributed.matrices import Recipe, Selection
from hornbeam.params import RawParams


class DaskRun(ClusterRun):
    matrix_class, quantile_matrix_class = DaskDMatrix, DaskQuantileDMatrix

    def __init__(self, client: Client, params: RawParams, dtrain: DaskDMatrix, **options: Any) -> None:
        if not isinstance(dtrain, DaskDMatrix):
            raise TypeError(f"dtrain must be a DaskDMatrix, not {type(dtrain).__name__}.")
        super().__init__(params, dtrain, **options)
        self._client = client
        self._matrices = with_references([dtrain, *(matrix for matrix, _ in self.evals)])

    def recipes(self) -> dict[Any, Recipe | Selection]:
        return {matrix: matrix.make_recipe(self._matrices) for matrix in self._matrices}

    def find_workers(self) -> DaskWorkerGroup:
        return DaskWorkerGroup(self._client, [matrix.pieces for matrix in self._matrices])


@keywords_by_position
def train(
    client: Client | None,
    params: RawParams,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Booster | None = None,
    verbose_eval: bool | int = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
    coll_cfg: Any = None,
) -> Any:
    """Train on the workers that hold the rows. The model is that of `hornbeam.train`, bit for bit.

    If a worker is lost, Dask computes its partitions again and training continues.

    Parameters
    ----------
    client : distributed.Client or None
        The cluster's client. None means the current one.
    params : dict or list of (name, value) pairs
        The training parameters.
    dtrain : DaskDMatrix
        The training data.
    num_boost_round : int, default=10
        The most rounds to add.
    evals : sequence of (DaskDMatrix, str), optional
        Evaluation sets and their names, scored after every round.
    obj : callable or Objective, optional
        A custom objective. It runs on each worker, with a `DMatrix` of that worker's rows.
    early_stopping_rounds : int, optional
        Stop once the last metric of the last evaluation set has not improved for this many rounds.
    xgb_model : Booster, optional
        A model to continue from, which is left as it is.
    verbose_eval : bool or int, default=True
        Whether to print the scores, or the number of rounds from one printed line to the next.
    callbacks : sequence of TrainingCallback, optional
        Code to run between rounds, on the client.
    custom_metric : callable, optional
        As in `hornbeam.train`. It runs on one worker, with the predictions and labels of all rows.
    coll_cfg : object, optional
        Has no effect. It configures a tracker, and training on Dask needs none.

    Returns
    -------
    dict
        The `booster`, the `history` of scores, and the `traffic` of the busiest worker. With an asynchronous
        client, an awaitable of that.

    Raises
    ------
    TrainingAborted
        If lost rows cannot be computed again. Its `booster` and `history` hold the finished rounds.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from hornbeam import dask as dxgb
    >>> X = da.random.default_rng(0).standard_normal((1000, 3), chunks=(250, -1))
    >>> loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(processes=False, **loopback) as client:
    ...     result = dxgb.train(client, {"max_depth": 3}, dxgb.DaskDMatrix(client, X, X[:, 0]), 5)
    ...     dxgb.predict(client, result, X).compute().shape
    (1000,)
    """
    client = as_client(client)

    def work() -> dict[str, Any]:
        run = DaskRun(
            client,
            params,
            dtrain,
            evals=evals,
            obj=obj,
            early_stopping_rounds=early_stopping_rounds,
            verbose_eval=verbose_eval,
            xgb_model=xgb_model,
            callbacks=callbacks,
            custom_metric=custom_metric,
        )
        history: dict[str, Any] = {}
        return {"booster": run.run(num_boost_round, history), "history": history, "traffic": run.traffic()}

    return run_blocking(client, work)
