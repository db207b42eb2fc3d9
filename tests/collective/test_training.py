"""Inside a context, training gives what one process gets from the workers' rows in rank order."""

import os

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import hornbeam as xgb
from hornbeam import collective
from hornbeam.core import XGBoostError
from tests.collective.jobs import errors, results

pytestmark = pytest.mark.filterwarnings("ignore:This model has float64 offsets")

rng = np.random.default_rng(0)
N = 3000
X = rng.normal(size=(N, 5)).astype(np.float32)
X[rng.random(X.shape) < 0.05] = np.nan
Y = np.nansum(X[:, :3], axis=1) + rng.normal(size=N)
CLASSES = np.sort(rng.integers(0, 3, N))  # so that most workers lack some
WEIGHTS = rng.random(N) + 0.1
FRAME = pd.DataFrame(
    {
        "number": Y + rng.normal(size=N),
        "text": [f"level {each}" for each in (np.arange(N) // 400 + rng.integers(0, 3, N))[::-1]],
        "seconds": 1.7e9 + np.arange(N) + Y,
        "near_1000": np.where(np.arange(N) < 1200, 1000.0, 1000 + Y * 1e-6),
    }
)
EDGES = (0, 0, 1200, 1210, N)  # the first worker has no rows


def check(fit, edges=EDGES):
    """`fit(rows)` gives each worker what it gives one process for all rows."""
    with xgb.config_context(nthread=1):
        expected = fit(slice(None))
    for found in results(len(edges) - 1, lambda rank: fit(slice(edges[rank], edges[rank + 1]))):
        assert found == expected


def trained(params, dtrain, dvalid=None, rounds=3, **options):
    history, evals = {}, [(dtrain, "train")] + ([] if dvalid is None else [(dvalid, "valid")])
    booster = xgb.train(
        params, dtrain, rounds, evals=evals, evals_result=history, verbose_eval=False, **options
    )
    return history, booster.save_raw()


class Batches(xgb.DataIter):
    def __init__(self, rows, cache_prefix=None):
        super().__init__(cache_prefix)
        self.numbers, self.position = np.arange(N)[rows], 0

    def reset(self):
        self.position = 0

    def next(self, input_data):
        if len(rows := self.numbers[self.position : self.position + 700]):
            input_data(data=FRAME.iloc[rows], label=Y[rows], weight=WEIGHTS[rows])
        self.position += 700
        return len(rows) > 0


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
@pytest.mark.parametrize("data", [X, FRAME, scipy.sparse.csr_matrix(np.where(X > 0, X, 0))], ids=type)
def test_every_kind_of_table_with_sampling_and_weights(kind, data):
    def fit(rows):
        dtrain = kind(data[rows], Y[rows], weight=WEIGHTS[rows])
        options = {"ref": dtrain} if kind is xgb.QuantileDMatrix else {}
        dvalid = kind(data[rows], -Y[rows], **options)
        return trained({"subsample": 0.6, "colsample_bynode": 0.7, "eval_metric": "mae"}, dtrain, dvalid)

    check(fit)


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix, xgb.ExtMemQuantileDMatrix])
def test_iterators_of_which_one_has_no_batch(kind):
    check(lambda rows: trained({"subsample": 0.8}, kind(Batches(rows))))


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"objective": "multi:softprob", "num_class": 3}, CLASSES),
        ({"objective": "binary:logistic", "eval_metric": "auc", "tree_method": "approx"}, CLASSES > 1),
        ({"objective": "reg:absoluteerror", "booster": "dart", "rate_drop": 0.5}, Y),
        ({"multi_strategy": "multi_output_tree"}, np.column_stack([Y, CLASSES])),
    ],
)
def test_objectives_and_methods(params, label):
    check(lambda rows: trained(params, xgb.DMatrix(X[rows], label[rows])))


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, N), min_size=1, max_size=6))
def test_any_division_of_the_rows(cuts):
    check(lambda rows: trained({"subsample": 0.5}, xgb.DMatrix(FRAME[rows], Y[rows])), (0, *sorted(cuts), N))


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_declared_categories_that_differ_and_columns_in_another_order(kind):
    def fit(rows):
        frame = FRAME[rows] if rows.start is None else FRAME[rows].astype({"text": "category"})
        return trained({}, kind(frame.iloc[:, ::-1] if rows.stop == N else frame, Y[rows]))

    check(fit)


def test_a_worker_without_rows_need_not_know_the_columns():
    def fit(rows):
        is_empty = not len(Y[rows])
        return trained({}, xgb.DMatrix(np.empty((0, 0))) if is_empty else xgb.DMatrix(FRAME[rows], Y[rows]))

    check(fit)


def test_text_files_of_different_widths(tmp_path):
    lines = ["1 0:1\n", "0 0:2\n", "5 0:1 3:1\n", "6 1:4 3:2\n"]

    def fit(rows, kind):
        (path := tmp_path / f"{rows.start}.txt").write_text("".join(lines[rows]))
        return trained({}, kind(f"{path}?format=libsvm"))

    check(lambda rows: fit(rows, xgb.DMatrix), (0, 2, 4))
    check(lambda rows: fit(rows, xgb.QuantileDMatrix), (0, 2, 4))


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_ranking(kind):
    def fit(rows):
        qid = np.arange(N)[rows] // 10
        dtrain = kind(X[rows], (Y[rows] > 1) * 2, qid=qid, weight=WEIGHTS[np.unique(qid)])
        return trained({"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}, dtrain)

    check(fit)
    for text in errors(2, lambda rank: fit(slice(15 * rank, 15 * rank + 15))):
        assert "qid 1 is on several workers" in text


def test_custom_functions_early_stopping_and_continuing():
    def objective(margins, matrix):
        assert len(margins)
        return margins - matrix.get_label(), np.ones(len(margins))

    def closeness(predictions, matrix):
        n_rows = collective.allreduce(np.array([len(predictions)]), collective.Op.SUM)[0]
        return "closeness", -np.median(np.abs(predictions - matrix.get_label())) / n_rows

    def fit(rows):
        dtrain, dvalid = xgb.DMatrix(X[rows], Y[rows]), xgb.DMatrix(X[rows], Y[rows] / 2)
        first = collective.broadcast(xgb.train({}, dtrain, 1, obj=objective), 0)
        options = {"obj": objective, "custom_metric": closeness, "early_stopping_rounds": 2}
        history, model = trained({}, dtrain, dvalid, 20, xgb_model=first, **options)
        assert len(history["valid"]["closeness"]) < 20
        return history, model

    check(fit)


def test_a_quantile_matrix_continues_a_model_of_other_bins():
    first = xgb.train({}, xgb.DMatrix(X[::7], Y[::7]), 2)
    check(lambda rows: trained({}, xgb.QuantileDMatrix(X[rows], Y[rows]), xgb_model=first))


def test_a_loop_over_update_with_changing_meta_info():
    def fit(rows):
        dtrain = xgb.DMatrix(FRAME[rows], Y[rows])
        booster, lines = xgb.Booster({"max_depth": 3}, [dtrain]), []
        for epoch, change in enumerate([{}, {"label": -Y[rows]}, {"weight": WEIGHTS[rows]}, {}]):
            dtrain.set_info(**change)
            booster.update(dtrain, epoch)
            lines.append(booster.eval(dtrain))
            booster = collective.broadcast(booster, 0)
        return lines, booster.save_raw()

    check(fit)


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_matrices_outlive_and_predate_the_context_and_prediction_is_local(kind):
    parts = np.array_split(np.arange(N), 2)
    earlier = [kind(X[rows], Y[rows]) for rows in parts]
    expected = xgb.train({}, xgb.DMatrix(X, Y), 2)

    def work(rank):
        assert xgb.train({}, earlier[rank], 2).save_raw() == expected.save_raw()
        matrix = kind(X[parts[rank]], Y[parts[rank]])
        booster = xgb.train({}, matrix, 2)
        if rank == 0:
            np.testing.assert_array_equal(booster.predict(matrix), expected.inplace_predict(X[parts[0]]))
            assert len(booster.predict(xgb.DMatrix(X[:7]))) == 7
        return matrix

    assert xgb.train({}, results(2, work)[0], 1).num_boosted_rounds() == 1


@pytest.mark.parametrize(
    ("make", "label"),
    [
        (lambda: xgb.XGBClassifier(class_weight="balanced"), np.array(["a", "b", "c"])[CLASSES]),
        (lambda: xgb.XGBClassifier(validation_fraction=0.2), CLASSES > 1),
        (lambda: xgb.XGBRegressor(subsample=0.5, eval_metric=lambda y, p: np.abs(y - p).max()), Y),
    ],
)
def test_estimators(make, label):
    def fit(rows):
        data, y = FRAME[rows], label[rows]
        model = make().set_params(n_estimators=3).fit(data, y, eval_set=[(data.copy(), y)], verbose=False)
        return model.evals_result(), model.get_booster().save_raw(), model.predict(FRAME[::100]).tolist()

    check(fit)


def test_one_worker_prints_and_saves_and_any_can_stop(tmp_path, capsys):
    class Stop(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            return epoch == 2 and collective.get_rank() == 1

    def work(rank):
        dtrain = xgb.DMatrix(X[rank::2], Y[rank::2])
        callbacks = [xgb.callback.TrainingCheckPoint(tmp_path / str(rank), interval=1), Stop()]
        return xgb.train({}, dtrain, 9, evals=[(dtrain, "all")], callbacks=callbacks).num_boosted_rounds()

    assert results(2, work) == [3, 3]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["[0]", "[1]", "[2]"]
    assert os.listdir(tmp_path) == ["0"]


def small(rank, **options):
    return xgb.DMatrix(X[rank:100:2], Y[rank:100:2], **options)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda rank: xgb.train({"seed": rank}, small(rank)), "disagree on `seed`"),
        (lambda rank: xgb.train({}, small(rank), 1 + rank), "disagree on num_boost_round"),
        (lambda rank: xgb.train({}, xgb.DMatrix(X[:, rank:], Y)), "disagree on the number of features"),
        (lambda rank: xgb.train({}, small(rank, feature_names=[*"abcd", str(rank)])), "feature names"),
        (lambda rank: xgb.train({}, small(rank, weight=Y[:50] ** 2 if rank else None)), "weight"),
        (lambda rank: xgb.train({}, (d := small(rank)), evals=[(d, "all")] * rank), "names in `evals`"),
        (lambda rank: xgb.QuantileDMatrix(X, max_bin=8 + rank), "disagree on max_bin"),
        (lambda rank: xgb.QuantileDMatrix(X) if rank else xgb.train({}, small(0)), "out of step"),
        (lambda rank: xgb.train({"booster": "gblinear"}, small(rank)), "every row in one process"),
        (lambda rank: xgb.cv({}, small(rank)), "cannot run inside"),
        (lambda rank: xgb.AutoRegressor().fit(X[:100], Y[:100]), "cannot run inside"),
    ],
)
def test_what_cannot_be_right_raises_on_every_worker(work, message):
    for text in errors(2, work):
        assert message in text


def test_workers_must_continue_one_model():
    models = [xgb.train({}, small(rank), 1) for rank in range(2)]
    for text in errors(2, lambda rank: xgb.train({}, small(rank), xgb_model=models[rank])):
        assert "disagree on the model" in text


def test_bins_of_one_workers_rows_are_refused():
    matrices = [xgb.QuantileDMatrix(Batches(slice(None))), None]
    matrices[1] = xgb.ExtMemQuantileDMatrix(Batches(slice(None)))  # which cannot get its values back
    for text in errors(2, lambda rank: xgb.train({}, matrices[rank])):
        assert "built outside the CommunicatorContext" in text


def test_the_job_goes_on_after_an_error_that_every_worker_raised():
    def fit(rows):
        dtrain = xgb.DMatrix(X[rows], Y[rows])
        with pytest.raises(XGBoostError):
            xgb.train({"max_depth": -3}, dtrain)
        return trained({}, dtrain)

    check(fit)
