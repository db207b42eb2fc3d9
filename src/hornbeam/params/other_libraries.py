"""The names of LightGBM, CatBoost and scikit-learn, each with what to use in hornbeam."""

_NO_EQUIVALENT = "hornbeam has no equivalent"
_ROUNDS = "use `n_estimators`, or the argument `num_boost_round` of `train`"
_CATEGORIES = "give those columns a categorical type, or use `feature_types`"
_STOPPING = "use `early_stopping_rounds`, an argument of the estimators and of `train`"
_BALANCE = 'use the classifier\'s `class_weight`, such as "balanced", or `scale_pos_weight`'
_BY_GRADIENT = 'use `sampling_method="gradient_based"` with a `subsample` below 1'

# Names that share an answer share a key.
_PARAMETERS = {
    "LightGBM": {
        "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds nrounds": _ROUNDS,
        "num_leaves num_leaf max_leaf": 'use `max_leaves`, with `grow_policy="lossguide"` and `max_depth=0`',
        "shrinkage_rate": "use `learning_rate`",
        "min_data min_data_per_leaf": "use `min_child_samples`",
        "min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian": (
            "use `min_child_weight`"
        ),
        "min_gain_to_split min_split_gain": "use `gamma`",
        "lambda_l1 l1_regularization": "use `reg_alpha`",
        "lambda_l2": "use `reg_lambda`",
        "max_tree_output max_leaf_output poisson_max_delta_step": "use `max_delta_step`",
        "bagging_fraction bagging sub_row": "use `subsample`",
        "bagging_freq subsample_freq": "`subsample` alone draws new rows for every tree",
        "feature_fraction sub_feature": "use `colsample_bytree`",
        "feature_fraction_bynode sub_feature_bynode": "use `colsample_bynode`",
        "data_sample_strategy top_rate other_rate": _BY_GRADIENT,
        "boosting boosting_type boost": (
            'for "gbdt" set nothing, for "dart" use `rate_drop`, for "rf" `num_parallel_tree`, and for '
            '"goss" `sampling_method`'
        ),
        "drop_rate": "use `rate_drop`",
        "uniform_drop": "use `sample_type`",
        "categorical_feature cat_feature categorical_column cat_column": _CATEGORIES,
        "cat_smooth cat_l2 min_data_per_group": "the nearest is `category_shrinkage`",
        "is_unbalance unbalance unbalanced_sets pos_bagging_fraction neg_bagging_fraction": _BALANCE,
        "zero_as_missing": "use `missing=0`, an argument of the estimators and of `DMatrix`",
        "early_stopping_round early_stopping first_metric_only": _STOPPING,
        "early_stopping_min_delta": "use the callback `EarlyStopping`, with `min_delta`",
        "metric metrics metric_types": "use `eval_metric`",
        "eval_at ndcg_eval_at ndcg_at map_eval_at map_at": 'put it in `eval_metric`, as in "ndcg@5"',
        "objective_type application app": "use `objective`",
        "num_classes": "use `num_class`",
        "lambdarank_truncation_level": "use `lambdarank_num_pair_per_sample`",
        "lambdarank_norm": "use `lambdarank_normalization`",
        "label_gain": "the nearest is `ndcg_exp_gain`",
        "mc": "use `monotone_constraints`",
        "num_threads num_thread": "use `n_jobs`",
        "device_type gpu_device_id": 'use `device`, as in "cuda:0"',
        "verbose": "use `verbosity`, or the argument `verbose` of `fit`",
        "bagging_seed feature_fraction_seed drop_seed extra_seed data_random_seed objective_seed": (
            "`random_state` seeds every draw"
        ),
        "deterministic": "results never depend on the number of threads",
        "force_col_wise force_row_wise enable_bundle histogram_pool_size feature_pre_filter": (
            "hornbeam chooses how to store the data"
        ),
        "subsample_for_bin bin_construct_sample_cnt": "bins come from all the rows",
        "use_quantized_grad num_grad_quant_bins gpu_use_dp": "the nearest is `histogram_precision`",
        "tree_learner num_machines": "train on several machines with `hornbeam.dask`",
        "linear_tree linear_lambda reg_sqrt sigmoid fair_c use_missing max_drop xgboost_dart_mode "
        "min_data_in_bin max_bin_by_feature feature_contri monotone_penalty monotone_constraints_method "
        "forcedsplits_filename forcedbins_filename cegb_tradeoff cegb_penalty_split": _NO_EQUIVALENT,
    },
    "CatBoost": {
        "iterations": _ROUNDS,
        "depth": "use `max_depth`",
        "l2_leaf_reg": "use `reg_lambda`",
        "border_count": "use `max_bin`",
        "rsm": "use `colsample_bylevel` or `colsample_bytree`",
        "loss_function": "use `objective`",
        "custom_loss": "use `eval_metric`",
        "bootstrap_type bagging_temperature mvs_reg": "use `subsample` and `sampling_method`",
        "random_strength": "the nearest is `extra_trees`",
        "cat_features": _CATEGORIES,
        "one_hot_max_size": "use `max_cat_to_onehot`",
        "class_weights auto_class_weights": _BALANCE,
        "classes_count": "use `num_class`",
        "class_names": "a classifier takes its classes from the labels",
        "od_wait od_type od_pval use_best_model": _STOPPING,
        "eval_fraction": "use the estimators' `validation_fraction`",
        "ignored_features": "drop those columns, or give them `feature_weights` of 0",
        "nan_mode": "each split learns where missing values go",
        "random_seed": "use `random_state`",
        "thread_count": "use `n_jobs`",
        "task_type": 'use `device`, as in "cuda:0"',
        "logging_level metric_period": "use `verbosity`, or the argument `verbose` of `fit`",
        "save_snapshot snapshot_file snapshot_interval": "use the callback `TrainingCheckPoint`",
        "allow_writing_files train_dir": "training writes no files",
        "leaf_estimation_iterations leaf_estimation_method score_function feature_border_type has_time "
        "max_ctr_complexity simple_ctr combinations_ctr model_size_reg model_shrink_rate langevin "
        "posterior_sampling text_features embedding_features": _NO_EQUIVALENT,
    },
    "scikit-learn": {
        "max_iter": _ROUNDS,
        "max_leaf_nodes": 'use `max_leaves`, with `grow_policy="lossguide"`',
        "min_samples_leaf min_samples_split": "use `min_child_samples`, the fewest rows in a leaf",
        "l2_regularization": "use `reg_lambda`",
        "max_features": "use `colsample_bynode`, a fraction",
        "max_samples": "use `subsample`, a fraction",
        "monotonic_cst": "use `monotone_constraints`",
        "interaction_cst": "use `interaction_constraints`",
        "categorical_features": _CATEGORIES,
        "n_iter_no_change": _STOPPING,
        "loss": "use `objective`",
        "quantile": "use `quantile_alpha`",
    },
}

# hornbeam's objectives and metrics, each with the others' names for it, in lower case.
_OBJECTIVES = {
    "reg:squarederror": "regression regression_l2 l2 mse rmse multirmse squared_error",
    "reg:absoluteerror": "regression_l1 l1 mae absolute_error",
    "reg:pseudohubererror": "huber",
    "reg:quantileerror": "quantile multiquantile",
    "reg:expectileerror": "expectile",
    "reg:normal": "rmsewithuncertainty",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
    "binary:logistic": "binary logloss multilogloss",
    "reg:logistic": "cross_entropy xentropy crossentropy",
    "multi:softprob": "multiclass softmax multiclassova multiclassonevsall",
    "rank:ndcg": "lambdarank rank_xendcg yetirank lambdamart",
    "rank:pairwise": "pairlogit",
    "survival:cox": "cox",
    "survival:aft": "survivalaft",
}
_METRICS = {
    "rmse": "l2 mse l2_root rmse",
    "mae": "l1 mae",
    "mape": "mape",
    "logloss": "binary_logloss cross_entropy logloss crossentropy",
    "error": "binary_error accuracy",
    "mlogloss": "multi_logloss multiclass",
    "merror": "multi_error",
    "auc": "auc",
    "aucpr": "average_precision prauc",
    "ndcg": "ndcg",
    "poisson-nloglik": "poisson",
    "gamma-deviance": "gamma_deviance",
}


def parameter_advice(name: str) -> str:
    """A sentence to append to a message about an unknown parameter, or "" if no other library has it."""
    for library, answers in _PARAMETERS.items():
        for names, answer in answers.items():
            if name in names.split():
                return f' "{name}" is {library}\'s: {answer}.'
    return ""


def objective_advice(name: str) -> str:
    return _advice(name, _OBJECTIVES)


def metric_advice(name: str) -> str:
    return _advice(name, _METRICS)


def _advice(name: str, table: dict[str, str]) -> str:
    plain = name.partition(":")[0].lower() if "=" in name else name.lower()  # as in "Quantile:alpha=0.9"
    return "".join(
        f" Here the nearest is `{ours}`." for ours, theirs in table.items() if plain in theirs.split()
    )
