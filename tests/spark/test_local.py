"""The stages on Spark in local mode, against one machine and against `xgboost.spark`."""

import datetime
import decimal
import json
import pickle
import warnings

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

pytest.importorskip("pyspark")

from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions as F

import hornbeam as xgb
from benchmarks.settings import Settings
from benchmarks.spark import compare_on
from benchmarks.spark_sessions import spark_session
from hornbeam.errors import XGBoostError
from hornbeam.spark import (
    SparkXGBClassifier,
    SparkXGBClassifierModel,
    SparkXGBRanker,
    SparkXGBRegressor,
    SparkXGBRegressorModel,
    job,
    placement,
)
from hornbeam.spark.fitting import with_classes
from tests.processes import run
from tests.spark.frames import NUMBERS, SETTINGS, Fault, column, in_parts, make_table, trees

FEATURES = [*NUMBERS, "text"]
QUICK = {"n_estimators": 4, "max_depth": 3, "verbose": False}
# From 8,192 rows on, gradients are rounded to a scale that a sample chooses by row number.
LARGE, SMALL = make_table(24_000), make_table(600)


@pytest.fixture(scope="module")
def spark():
    with spark_session("local[3]", SETTINGS) as session:
        yield session


@pytest.fixture(scope="module")
def large(spark, tmp_path_factory):
    return in_parts(spark, LARGE, tmp_path_factory.mktemp("large"), [10, 10, 9_000]).cache()


@pytest.fixture(scope="module")
def small(spark):
    return spark.createDataFrame(SMALL).cache()


def alone(table, params, rounds, label, weight=None, qid=None, held=None, **options):
    """The booster and the scores of one machine."""

    def matrix(rows):
        weights = weight and rows[weight].to_numpy()
        ids = qid and rows[qid].to_numpy()
        if weight and qid:
            weights = weights[np.sort(np.unique(ids, return_index=True)[1])]
        return xgb.DMatrix(rows.select(FEATURES), rows[label], weight=weights, qid=ids)

    parts = [table.filter(~table[held].to_numpy()), table.filter(table[held])] if held else [table]
    evals, history = list(zip(map(matrix, parts), ["training", "validation"], strict=False)), {}
    booster = xgb.train(
        params, evals[0][0], rounds, evals=evals, evals_result=history, verbose_eval=0, **options
    )
    return booster, history


@pytest.mark.parametrize(("n_workers", "subsample"), [(1, 1), (2, 0.7), (3, 1)])
def test_the_model_and_scores_are_those_of_one_machine(large, n_workers, subsample):
    params = {"subsample": subsample, "colsample_bynode": 0.8, "max_depth": 4}
    model = SparkXGBClassifier(
        features_col=FEATURES,
        label_col="binary",
        weight_col="weight",
        validation_indicator_col="held",
        num_workers=n_workers,
        n_estimators=30,
        verbose=False,
        **params,
    ).fit(large)
    booster, history = alone(
        LARGE, params | {"objective": "binary:logistic"}, 30, "binary", "weight", held="held"
    )
    assert trees(model) == trees(booster)
    assert model.training_summary.train_objective_history == history["training"]
    assert model.training_summary.validation_objective_history == history["validation"]
    assert model.get_feature_importances("gain") == booster.get_score(importance_type="gain")


def test_rows_without_an_order_give_one_model_however_they_were_shuffled(large):
    estimator = SparkXGBRegressor(features_col=FEATURES, subsample=0.8, **QUICK)
    first = estimator.setParams(num_workers=1).fit(large.repartition(5))
    assert trees(estimator.setParams(num_workers=3).fit(large.repartition(2, "query"))) == trees(first)
    estimator.setParams(num_workers=2, repartition_random_shuffle=True)
    assert trees(estimator.fit(large.orderBy("a"))) == trees(first)


def test_a_sort_gives_an_order(small):
    estimator = SparkXGBRegressor(features_col=FEATURES, subsample=0.5, num_workers=2, **QUICK)
    booster, _ = alone(SMALL.sort_by("a"), {"subsample": 0.5, "max_depth": 3}, 4, "label")
    assert trees(estimator.fit(small.repartition(2).orderBy("a"))) == trees(booster)


def test_which_frames_have_an_order(spark, small):
    ordered = [
        small.filter("a > 0").coalesce(1),
        small.union(small).limit(5),
        small.repartition(2).sort("id"),
    ]
    unordered = [small.repartition(2), small.join(small.select("id"), "id"), small.distinct().select("a")]
    unordered.append(spark.createDataFrame(small.select("a").rdd.repartition(2), "a double"))
    assert [placement.has_order(each) for each in ordered + unordered] == [True] * 3 + [False] * 4


def test_rows_that_differ_only_in_their_nulls_are_told_apart(spark):
    rows = [(1.0, None, [1.0, None]), (None, 1.0, [1.0, None]), (1.0, None, [None, 1.0])]
    frames = [
        spark.createDataFrame(each, "a double, b double, c array<float>") for each in (rows, rows[::-1])
    ]
    assert placement.by_value(frames[0], 2).collect() == placement.by_value(frames[1], 2).collect()


def test_queries_may_lie_anywhere(large):
    params = {"lambdarank_pair_method": "mean", "max_depth": 3}
    ranker = SparkXGBRanker(
        features_col=FEATURES,
        label_col="grade",
        qid_col="query",
        weight_col="query_weight",
        validation_indicator_col="held",
        num_workers=3,
        **QUICK | params,
    )
    model = ranker.fit(large)
    booster, history = alone(
        LARGE, params | {"objective": "rank:ndcg"}, 4, "grade", "query_weight", "query", "held"
    )
    assert trees(model) == trees(booster)
    assert model.training_summary.validation_objective_history == history["validation"]
    shuffled = ranker.fit(large.repartition(4))
    assert trees(ranker.setParams(num_workers=1).fit(large.repartition(2, "text"))) == trees(shuffled)


def test_empty_partitions_and_workers(spark, small):
    wanted = trees(alone(SMALL.slice(0, 100), {"max_depth": 3}, 4, "label")[0])
    estimator = SparkXGBRegressor(features_col=FEATURES, num_workers=3, **QUICK)
    assert trees(estimator.fit(small.filter("id < 100"))) == wanted
    with pytest.raises(XGBoostError, match="no rows to train on"):
        estimator.fit(small.filter("id < 0"))


def test_a_partition_for_each_worker_is_not_shuffled_unless_spark_objects(spark, monkeypatch):
    def ranged(*limits):
        return spark.range(*limits).select("id", F.sin("id").alias("label"))

    moves, by_position = [], placement.by_position
    monkeypatch.setattr(placement, "by_position", lambda *given: moves.append(1) or by_position(*given))
    estimator = SparkXGBRegressor(features_col=["id"], num_workers=2, **QUICK)
    model = estimator.fit(ranged(0, 200, 1, 2))
    assert not moves
    assert trees(estimator.fit(ranged(0, 50, 1, 1).union(ranged(50, 200, 1, 1)))) == trees(model)
    assert moves


def test_outputs_of_a_classifier_with_text_and_margins(spark, small):
    with_margins = small.withColumn("margins", F.array(*[F.col("margin") * each for each in range(4)]))
    options = {"features_col": FEATURES, "label_col": "grade", "pred_contrib_col": "shap", "num_workers": 2}
    model = SparkXGBClassifier(base_margin_col="margins", **options, **QUICK).fit(with_margins)
    start = SMALL["margin"].to_numpy()[:, None] * np.arange(4)
    twin = xgb.XGBClassifier(n_estimators=4, max_depth=3)
    twin.fit(SMALL.select(FEATURES), SMALL["grade"].to_numpy(), base_margin=start)

    # A level that training never saw counts as missing.
    scored = model.transform(with_margins.replace("b", "unseen", "text")).cache()
    text = pa.array([None if each == "b" else each for each in SMALL["text"].to_pylist()])
    X = SMALL.select(NUMBERS).append_column("text", text)
    assert (column(scored, "probability") == twin.predict_proba(X, base_margin=start)).all()
    assert (column(scored, "rawPrediction") == twin.predict(X, output_margin=True, base_margin=start)).all()
    assert (column(scored, "prediction") == twin.predict(X, base_margin=start)).all()
    shap = twin.get_booster().predict(xgb.DMatrix(X, base_margin=start), pred_contribs=True)
    assert (column(scored, "shap") == shap).all()


@pytest.mark.parametrize("form", ["vector", "missing-zero", "sparse", "array"])
def test_forms_of_features(spark, form):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 6)) * (random.random((300, 6)) < 0.5)
    X[:, 5] = 1.7e9 + random.integers(100, size=300)  # float32 would merge these
    X[0, 0] = np.nan
    y = np.nan_to_num(X[:, 0]) - (X[:, 1] == 0) + X[:, 5] % 100 / 50

    def vector(index, row):
        stored = np.flatnonzero(row)
        return Vectors.sparse(6, stored, row[stored]) if index % 3 else Vectors.dense(row)

    cells = [[None if each != each else each for each in row] for row in X.tolist()]
    features = cells if form == "array" else [vector(*each) for each in enumerate(X)]
    frame = spark.createDataFrame(list(zip(features, y.tolist(), strict=True)), ["features", "label"])
    missing = 0.0 if form in ("missing-zero", "sparse") else np.nan
    model = SparkXGBRegressor(
        missing=missing,
        enable_sparse_data_optim=form == "sparse",
        num_workers=2,
        pred_contrib_col="shap",
        **QUICK,
    ).fit(frame)
    data = scipy.sparse.csr_matrix(X) if form == "sparse" else X
    twin = xgb.XGBRegressor(n_estimators=4, max_depth=3, missing=missing).fit(data, y)
    assert trees(model) == trees(twin)
    scored = model.transform(frame).collect()
    assert [row.prediction for row in scored] == twin.predict(data).tolist()
    assert [row.shap.toArray().sum() for row in scored] == pytest.approx(twin.predict(data), abs=1e-5)


def test_values_that_cluster_in_only_some_batches_keep_their_digits(spark):
    random = np.random.default_rng(0)
    x = np.r_[48.85 + random.random(5_700) / 1e4, random.random(1_200) * 90]
    table = pa.table({"x": x, "label": np.sin(x * 1e5)})
    model = SparkXGBRegressor(features_col=["x"], num_workers=2, **QUICK).fit(spark.createDataFrame(table))
    twin = xgb.XGBRegressor(n_estimators=4, max_depth=3).fit(table.select(["x"]), table["label"])
    assert twin.get_booster().learner.model.schema.offsets
    assert trees(model) == trees(twin)


def test_transform_leaves_all_other_columns_alone(spark):
    day = datetime.date(2020, 1, 1)
    rows = [
        (
            decimal.Decimal(index) / 4,
            None if index % 5 == 0 else index % 2 == 0,
            day + datetime.timedelta(index),
            datetime.datetime(2020, 1, 1, 0, 0, index),
            2**60 + index,
            {"k": [index]},
            Vectors.sparse(3, {1: index}),
            "old",
            float(index % 7),
        )
        for index in range(40)
    ]
    names = ["a.b", "c `d`", "day", "when", "label", "_prediction_struct", "features", "prediction", "y"]
    frame = spark.createDataFrame(rows, names)
    model = SparkXGBRegressor(features_col=names[:5], label_col="y", num_workers=2, **QUICK).fit(frame)
    assert model.get_booster().feature_names == names[:5]
    frame = frame.select("*", F.lit(1).alias("twice"), F.lit("x").alias("twice"))
    scored = model.transform(frame)
    assert scored.columns == frame.columns
    assert scored.drop("prediction").schema == frame.drop("prediction").schema
    assert scored.drop("prediction").collect() == frame.drop("prediction").collect()
    wanted = model.get_booster().inplace_predict(
        frame.toDF(*names, "t1", "t2").drop(*names[5:], "t1", "t2").toArrow()
    )
    assert (column(scored, "prediction") == wanted).all()
    assert len(set(wanted)) > 3
    assert model.transform(frame.filter("y < 0")).collect() == []


def test_early_stopping_continuing_and_several_outputs(small):
    options = {"features_col": FEATURES, "num_workers": 2, "verbose": False}
    stopped = SparkXGBRegressor(
        validation_indicator_col="held", early_stopping_rounds=2, eta=1, **options
    ).fit(small)
    booster, _ = alone(SMALL, {"eta": 1}, 100, "label", held="held", early_stopping_rounds=2)
    assert trees(stopped) == trees(booster)
    X, best = SMALL.select(FEATURES), (0, booster.best_iteration + 1)
    assert (
        column(stopped.transform(small), "prediction") == booster.inplace_predict(X, iteration_range=best)
    ).all()
    first = stopped.transform(small, {stopped.iteration_range: (0, 1)})
    assert (column(first, "prediction") == booster.inplace_predict(X, iteration_range=(0, 1))).all()

    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}
    start, _ = alone(SMALL, params, 2, "label")
    continued = SparkXGBRegressor(xgb_model=start, n_estimators=2, **options).fit(small)
    booster, _ = alone(SMALL, {}, 2, "label", xgb_model=start)
    assert (column(continued.transform(small), "prediction") == booster.inplace_predict(X)).all()


def test_survival_times_may_be_intervals(small):
    frame = small.withColumn(
        "label", F.array("weight", F.when(F.col("held"), np.inf).otherwise(F.col("weight")))
    )
    model = SparkXGBRegressor(features_col=FEATURES, objective="survival:aft", num_workers=2, **QUICK).fit(
        frame
    )
    times = SMALL["weight"].to_numpy()
    bounds = np.c_[times, np.where(SMALL["held"], np.inf, times)]
    twin = xgb.XGBRegressor(objective="survival:aft", n_estimators=4, max_depth=3)
    assert trees(model) == trees(twin.fit(SMALL.select(FEATURES), bounds))


def test_a_tuned_pipeline_is_saved_and_loaded(small, tmp_path):
    classifier = SparkXGBClassifier(label_col="binary", num_workers=2, **QUICK)
    pipeline = Pipeline(stages=[VectorAssembler(inputCols=NUMBERS[:3], outputCol="features"), classifier])
    grid = ParamGridBuilder().addGrid(classifier.max_depth, [1, 4]).build()
    evaluator = BinaryClassificationEvaluator(labelCol="binary")
    search = CrossValidator(
        estimator=pipeline, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, seed=0
    )
    tuned = search.setParallelism(2).fit(small)
    assert tuned.avgMetrics[1] > tuned.avgMetrics[0] > 0.7
    tuned.save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    before, after = tuned.bestModel.stages[1], loaded.bestModel.stages[1]
    assert isinstance(loaded.bestModel, PipelineModel)
    assert (type(after), after.uid, after.getOrDefault("max_depth")) == (
        SparkXGBClassifierModel,
        classifier.uid,
        4,
    )
    assert after.training_summary == before.training_summary
    assert loaded.transform(small).collect() == tuned.transform(small).collect()
    texts = [path.read_text() for path in tmp_path.rglob("metadata/part-*") if path.suffix != ".crc"]
    ours = {name for name in (json.loads(text)["class"] for text in texts) if name.startswith("hornbeam")}
    assert ours == {"hornbeam.spark.SparkXGBClassifier", "hornbeam.spark.SparkXGBClassifierModel"}
    assert b"hornbeam.spark." not in pickle.dumps(before)


def test_an_estimator_is_saved_with_all_its_parameters(spark, tmp_path):
    start, _ = alone(SMALL, {}, 2, "label")
    config, path = xgb.collective.Config(timeout=50), str(tmp_path / "estimator")
    estimator = SparkXGBRegressor(
        features_col=FEATURES,
        weight_col=None,
        feature_weights=np.ones(5),
        xgb_model=start,
        coll_cfg=config,
        callbacks=[xgb.callback.LearningRateScheduler(lambda epoch: 0.5)],
        custom_metric=lambda *_: ("one", 1),
        huber_slope=np.float32(2),
    )
    estimator.save(path)
    with pytest.raises(XGBoostError, match="max_depth cannot be saved"):
        estimator.copy({estimator.max_depth: object()}).write().overwrite().save(path)
    value = SparkXGBRegressor.load(path).getOrDefault
    assert (value("features_cols"), value("feature_weights"), value("coll_cfg")) == (
        FEATURES,
        [1] * 5,
        config,
    )
    assert trees(value("xgb_model")) == trees(start)
    assert value("callbacks")[0].learning_rates(0) == 0.5
    assert value("arbitrary_params_dict")["huber_slope"] == 2
    assert value("arbitrary_params_dict")["custom_metric"]() == ("one", 1)
    with pytest.raises(XGBoostError, match="not a SparkXGBRegressorModel"):
        SparkXGBRegressorModel.load(path)


@pytest.mark.parametrize("name", ["SparkXGBClassifier", "SparkXGBRanker", "SparkXGBRegressor"])
def test_parameters_and_defaults_are_xgboosts(name):
    theirs, ours = getattr(pytest.importorskip("xgboost.spark"), name)(), globals()[name]()

    def defaults(stage):
        return {each.name: stage.isDefined(each) and repr(stage.getOrDefault(each)) for each in stage.params}

    assert defaults(ours) == defaults(theirs)


def test_a_model_that_xgboost_saved_gives_xgboosts_columns(small, tmp_path):
    xgboost, theirs = pytest.importorskip("xgboost"), pytest.importorskip("xgboost.spark")
    frame = VectorAssembler(inputCols=NUMBERS[:3], outputCol="features").transform(small).coalesce(1)
    X = np.c_[tuple(SMALL[name] for name in NUMBERS[:3])]
    fitted = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(X, SMALL["binary"].to_numpy())
    original = theirs.SparkXGBClassifier(pred_contrib_col="shap")._copyValues(
        theirs.SparkXGBClassifierModel(fitted)
    )
    original.save(str(tmp_path / "model"))
    wanted, found = (
        each.transform(frame) for each in (original, SparkXGBClassifierModel.load(tmp_path / "model"))
    )
    assert found.dtypes == wanted.dtypes
    wanted, found = wanted.cache(), found.cache()
    for name in ("rawPrediction", "prediction", "probability", "shap"):
        np.testing.assert_allclose(column(found, name), column(wanted, name), atol=1e-5)


@pytest.mark.parametrize(
    ("stage", "options", "words"),
    [
        (SparkXGBRegressor, {"nthread": 2}, "spark.task.cpus"),
        (SparkXGBRegressor, {"eval_set": []}, "Unsupported param 'eval_set'"),
        (SparkXGBRegressor, {"labelCol": "a"}, "use param name label_col"),
        (SparkXGBRegressor, {"num_workers": 4}, "only 3 task slots"),
        (SparkXGBRegressor, {"num_workers": 0}, "less than 1"),
        (SparkXGBRegressor, {"tree_method": "exact"}, "not supported"),
        (SparkXGBRegressor, {"max_dept": 3}, "Did you mean"),
        (SparkXGBRegressor, {"early_stopping_rounds": 3}, "validation_indicator_col"),
        (SparkXGBRegressor, {"enable_sparse_data_optim": True}, "missing=0"),
        (SparkXGBRegressor, {"features_col": "a"}, "give features_col a list"),
        (SparkXGBRegressor, {"qid_col": "query"}, "does not support `qid_col`"),
        (SparkXGBRanker, {}, "needs `qid_col`"),
        (SparkXGBClassifier, {"objective": "binary:hinge"}, "not allowed"),
        (SparkXGBClassifier, {"label_col": "text"}, "StringIndexer"),
    ],
)
def test_what_cannot_work_is_refused_before_any_job(stage, options, words, small):
    unreadable = small.filter(F.raise_error("a job has started").isNull())
    with pytest.raises(XGBoostError, match=words):
        stage(**{"features_col": FEATURES} | options).fit(unreadable)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"binary": "if(id = 599, null, binary)"}, "'binary' holds nulls"),
        ({"binary": "binary * 2 - 1"}, "must be 0, 1, 2 and so on, but 'binary' holds -1"),
        ({"features": "if(id = 7, array(a), array(a, b))"}, "one length, but have 1 and 2"),
    ],
)
def test_bad_rows_are_named(change, words, small):
    frame = small.withColumns(
        {name: F.expr(text) for name, text in ({"features": "array(a)"} | change).items()}
    )
    with pytest.raises(XGBoostError, match=words):
        SparkXGBClassifier(label_col="binary", num_workers=3, **QUICK).fit(frame)


@pytest.mark.parametrize("is_on_driver", [True, False])
def test_a_workers_error_reaches_the_caller_without_a_retry(is_on_driver, small, tmp_path):
    fault = Fault(tmp_path, "raise", times=9)
    estimator = SparkXGBRegressor(features_col=FEATURES, num_workers=3, callbacks=[fault], **QUICK)
    with pytest.raises(ZeroDivisionError, match="the first cause") as caught:
        estimator.setParams(launch_tracker_on_driver=is_on_driver).fit(small)
    assert "On Spark worker 1" in caught.value.__notes__[0]
    assert fault.count == 1


def test_a_driver_that_cannot_listen_and_dynamic_allocation(small, monkeypatch):
    def refuse(*_):
        raise XGBoostError("cannot listen")

    wanted = trees(alone(SMALL, {"max_depth": 3}, 4, "label")[0])
    estimator = SparkXGBRegressor(features_col=FEATURES, num_workers=2, **QUICK)
    monkeypatch.setattr(job, "tracking", refuse)
    assert trees(estimator.fit(small)) == wanted
    with pytest.raises(XGBoostError, match="cannot listen"):
        estimator.fit(small, {estimator.launch_tracker_on_driver: True})
    monkeypatch.setattr(job, "_is_elastic", lambda session: True)
    with pytest.raises(XGBoostError, match="dynamic allocation"):
        estimator.fit(small)
    assert trees(estimator.fit(small, {estimator.num_workers: 1})) == wanted


def test_the_secret_of_a_workers_tracker_is_not_logged(spark, small, tmp_path):
    path = tmp_path / "log"
    context = spark._jvm.org.apache.logging.log4j.LogManager.getContext(False)
    builder = spark._jvm.org.apache.logging.log4j.core.appender.FileAppender.newBuilder()
    appender = builder.withFileName(str(path)).setName("file").build()
    appender.start()
    context.getRootLogger().addAppender(appender)
    spark.sparkContext.setLogLevel("TRACE")
    try:
        SparkXGBRegressor(features_col=["a"], num_workers=2, launch_tracker_on_driver=False, **QUICK).fit(
            small
        )
    finally:
        spark.sparkContext.setLogLevel("WARN")
        context.getRootLogger().removeAppender(appender)
        appender.stop()
    text = path.read_text(errors="replace")
    assert "global sync" in text
    assert "dmlc_secret" not in text


def test_warnings_and_scores_reach_the_driver_once(small, capsys):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        SparkXGBRegressor(features_col=FEATURES, num_workers=2, n_estimators=2, nonsense=1).fit(small)
    assert len([each for each in caught if "nonsense" in str(each.message)]) == 1
    assert capsys.readouterr().out.count("[1]\ttraining-rmse") == 1


@pytest.mark.parametrize(
    ("labels", "given", "wanted"),
    [([0], {}, None), ([0, 1], {"num_class": 2}, None), ([0, 1], {"num_class": 3}, 3), ([1, 3], {}, 4)],
)
def test_the_number_of_classes(labels, given, wanted):
    multiclass = {"objective": "multi:softprob", "num_class": wanted}
    found = with_classes(given, np.array(labels, float), "label", None)
    assert found == (multiclass if wanted else {"objective": "binary:logistic"})


def test_the_benchmark_runs(spark, tmp_path, capsys):
    compare_on(spark, Settings(tmp_path, libraries=("hornbeam",), repeats=1, rest=0, scale=0.001))
    assert "columns transform | 2,000" in " ".join(capsys.readouterr().out.split())


def test_a_model_converts_to_onnx():
    from tests.onnx.support import run as run_graph

    X = SMALL.select(FEATURES)
    twin = xgb.XGBClassifier(n_estimators=4).fit(X, SMALL["grade"].to_numpy())
    model = SparkXGBClassifierModel(twin.get_booster()).setParams(iteration_range=(0, 2))
    classes, chances = run_graph(model.to_onnx(), X)
    assert (classes == twin.predict(X, iteration_range=(0, 2))).all()
    np.testing.assert_allclose(chances, twin.predict_proba(X, iteration_range=(0, 2)), atol=1e-6)


def test_the_alias_and_what_a_worker_imports():
    run("""
        hornbeam.install_as_xgboost()
        import hornbeam.spark.fitting, hornbeam.spark.scoring
        from hornbeam.spark.batches import Layout, pyarrow, to_arrow
        batch = pyarrow.RecordBatch.from_arrays([to_arrow(y)], ["0"])
        assert hornbeam.DMatrix(Layout("columns", ("y",)).read(batch)).num_row() == len(y)
        assert not {"pandas", "pyspark.ml", "sklearn"} & sys.modules.keys()

        import xgboost.spark
        from xgboost.spark import SparkXGBRanker
        from xgboost.spark.estimator import SparkXGBRankerModel
        assert xgboost.spark.SparkXGBRanker is SparkXGBRanker is hornbeam.spark.SparkXGBRanker
        assert SparkXGBRankerModel is hornbeam.spark.SparkXGBRankerModel
    """)
