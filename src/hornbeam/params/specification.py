"""Every training parameter, specified once. Checks, errors, docstrings and saved forms derive from it."""

# Calling a section returns a dataclass field.
# ruff: noqa: RUF009

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from hornbeam.params.kinds import (
    Choice,
    Choices,
    Count,
    Directions,
    FeatureGroups,
    Flag,
    Integer,
    Kind,
    Names,
    Real,
    Reals,
    Text,
)

MAX_OUTPUTS = 2**20
MAX_PARALLEL_TREES = 2**20
TREE_UPDATERS = ("grow_quantile_histmaker", "grow_histmaker", "grow_colmaker", "prune", "refresh")
LINEAR_UPDATERS = ("shotgun", "coord_descent")

# How a model file keeps a parameter: among its other parameters, in a field of the format, or not at all
# because it concerns one run or one machine.
Storage = Literal["parameters", "field", "none"]


@dataclass(frozen=True)
class Parameter:
    """Everything that is known about one parameter."""

    section: "Section"
    default: Any
    kind: Kind
    help: str
    aliases: tuple[str, ...]
    readers: tuple[str, ...]  # how the names of the objectives and metrics that read it start; empty for all
    config_block: str  # where `save_config` writes it, under XGBoost's name for the block; or empty
    storage: Storage


@dataclass(frozen=True)
class Section:
    """A group of parameters. Calling it declares one."""

    title: str
    booster: str | None = None  # the only booster that reads them
    config_block: str = ""  # unless a parameter names another
    has_no_effect: bool = False

    def __call__(
        self,
        default: Any,
        kind: Kind,
        help: str,
        *aliases: str,
        readers: tuple[str, ...] = (),
        block: str | None = None,
        storage: Storage = "parameters",
    ) -> Any:
        block = self.config_block if block is None else block
        storage = "none" if self.has_no_effect else storage
        parameter = Parameter(self, default, kind, help, aliases, readers, block, storage)
        return field(default=default, metadata={"parameter": parameter})


_GENERIC, _LEARNER = "generic_param", "learner_train_param"
_GBTREE, _TREE = "gbtree_train_param", "tree_train_param"
_HIST, _EXACT = "hist_train_param", "colmaker_train_param"

_general = Section("General")
_step = Section("Step size and penalties", config_block=_TREE)
_tree = Section("Tree shape", "gbtree", _TREE)
_sampling = Section("Sampling", "gbtree", _TREE)
_method = Section("Method", "gbtree")
_dropout = Section("Dropout", "gbtree", "dart_train_param")
_loss = Section("Objectives")
_ranking = Section("Ranking")
_linear = Section("Linear booster", "gblinear")
_hints = Section("Accepted for compatibility, with no effect", has_no_effect=True)

_FLAG = Flag()
_AT_LEAST_ZERO = Real(0)
_POSITIVE = Real(0, excluded=(0,))
_FRACTION = Real(0, 1)
_SIZE = Integer(0, 2**64 - 1)
_RANK = ("rank:",)
_AFT = ("survival:aft", "aft-")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Params:
    """Checked parameters, made by `make_params` and changed by `updated`. None means unset."""

    given: frozenset[str] = frozenset()  # the names that did not come by default

    booster: str = _general(
        "gbtree",
        Choice("gbtree", "dart", "gblinear"),
        "Whether to boost trees or a linear model. `dart` means `gbtree`, which takes the dropout "
        "parameters.",
        block=_LEARNER,
        storage="field",
    )
    objective: str = _general(
        "reg:squarederror",
        Text("the name of an objective"),
        "The loss to minimise. Unset with `num_class` above 1, it is `multi:softmax`.",
        block=_LEARNER,
        storage="field",
    )
    base_score: tuple[float, ...] | None = _general(
        None,
        Reals(),
        "The prediction before the first round, for all outputs or for each. Unset, it is estimated from "
        "the labels.",
        storage="field",
    )
    boost_from_average: bool = _general(
        True, _FLAG, "Whether an unset `base_score` is estimated, or is 0.5.", storage="field"
    )
    num_class: int = _general(
        0, Integer(0, MAX_OUTPUTS), "The number of classes, for `multi:` objectives.", storage="field"
    )
    num_target: int = _general(
        1, Integer(1, MAX_OUTPUTS), "The number of outputs. Taken from the labels.", storage="field"
    )
    num_feature: int = _general(
        0, Integer(0), "The number of features. Taken from the data.", storage="field"
    )
    eval_metric: tuple[str, ...] = _general(
        (),
        Names(),
        "The metrics for validation sets, in place of the objective's own. `set_param` adds to them.",
        storage="none",
    )
    disable_default_eval_metric: bool = _general(
        False, _FLAG, "Leave out the objective's own metric.", block=_LEARNER, storage="none"
    )
    seed: int = _general(
        0, Integer(high=2**64 - 1), "The seed of every random draw.", "random_state", block=_GENERIC
    )
    nthread: int = _general(
        0,
        Integer(),
        "The most threads to use. With 0 or less, every physical core is used. It never changes a result.",
        "n_jobs",
        block=_GENERIC,
        storage="none",
    )
    device: str = _general(
        "cpu",
        Text("'cpu', 'cuda' or 'cuda:<ordinal>'", r"cpu|(cuda|gpu)(:\d+)?"),
        "Where to train and predict. An absent GPU gives a warning, and the CPU is used.",
        block=_GENERIC,
        storage="none",
    )
    fail_on_invalid_gpu_id: bool = _general(
        False, _FLAG, "Make asking for an absent GPU an error.", block=_GENERIC, storage="none"
    )
    verbosity: int | None = _general(
        None,
        Integer(0, 3),
        "How much to report: 0 is silent, and 3 prints the time spent in each stage. Unset, the global "
        "setting applies.",
        storage="none",
    )
    validate_parameters: bool = _general(
        True, _FLAG, "Warn about parameters that nothing reads.", block=_GENERIC, storage="none"
    )

    learning_rate: float = _step(
        0.3,
        _AT_LEAST_ZERO,
        "The factor on each round's contribution. A lower rate needs more rounds, and usually gives a "
        "better model. Under `gblinear` the default is 0.5.",
        "eta",
    )
    reg_lambda: float | None = _step(
        None,
        _AT_LEAST_ZERO,
        "The L2 penalty on leaf weights, or on a linear model's coefficients. Unset, it is 1 (less when row "
        "weights are tiny), or 0 under `gblinear`.",
        "lambda",
    )
    reg_alpha: float = _step(
        0.0, _AT_LEAST_ZERO, "The L1 penalty on leaf weights, or on a linear model's coefficients.", "alpha"
    )
    max_delta_step: float | None = _step(
        None,
        _AT_LEAST_ZERO,
        "The largest leaf weight, before the learning rate; 0 is no limit. Unset, the objective chooses.",
    )

    max_depth: int = _tree(
        6,
        Integer(0),
        "The greatest depth of a tree, or 0 for no limit. Deeper trees fit more, and overfit sooner.",
    )
    max_leaves: int = _tree(0, Integer(0), "The most leaves in a tree, or 0 for no limit.")
    grow_policy: str = _tree(
        "depthwise",
        Choice("depthwise", "lossguide"),
        "`depthwise` splits level by level, and `lossguide` splits the leaf with the highest gain first.",
    )
    symmetric_trees: bool = _tree(
        False,
        _FLAG,
        "Grow oblivious trees, in which all nodes of a level take the one split that is best for them "
        "together. Not in XGBoost. It needs a `max_depth` from 1 to 10, and takes no `max_leaves`, "
        "`interaction_constraints`, `colsample_bylevel` or `colsample_bynode`.",
        block=_HIST,
    )
    gamma: float = _tree(
        0.0,
        _AT_LEAST_ZERO,
        "The least gain for which a node is split. Higher values give smaller trees.",
        "min_split_loss",
    )
    min_child_weight: float | None = _tree(
        None,
        _AT_LEAST_ZERO,
        "The least Hessian sum in a child, which for squared error is its number of rows. Unset, it is 1 "
        "(less when row weights are tiny).",
    )
    min_child_samples: int = _tree(
        0,
        Integer(0),
        "The fewest rows in a leaf. It counts the rows that the tree sampled, whatever their Hessians, "
        "apart from those of weight 0. Not in XGBoost.",
        "min_data_in_leaf",
        block=_HIST,
    )
    path_smooth: float = _tree(
        0.0,
        _AT_LEAST_ZERO,
        "Draw each node's weight towards its parent's, which counts as this many rows. Not in XGBoost.",
        block=_HIST,
    )
    extra_trees: bool = _tree(
        False,
        _FLAG,
        "In each node, try one random split of each feature instead of all. Not in XGBoost.",
        block=_HIST,
    )
    num_parallel_tree: int = _tree(
        1,
        Integer(1, MAX_PARALLEL_TREES),
        "The number of trees for each output in a round, all grown from the same gradients, as in a random "
        "forest.",
        block="gbtree_model_param",
        storage="field",
    )
    multi_strategy: str = _tree(
        "one_output_per_tree",
        Choice("one_output_per_tree", "multi_output_tree"),
        "A tree for each output, or one tree with a vector in each leaf.",
        block=_LEARNER,
    )
    split_outputs: int | None = _tree(
        None,
        Count(1),
        "With vector leaves, choose splits from this many random projections of the gradients, which is "
        "much faster for many outputs. Leaves still fit every output. Not in XGBoost.",
        block=_HIST,
    )
    # Both may hold feature names until `resolve_constraints` has made them tuples of integers.
    monotone_constraints: Any = _tree(
        (),
        Directions(),
        "Numeric features in which predictions may only rise (1) or only fall (-1). With several classes "
        "this binds each class's margin, and not its probability.",
    )
    interaction_constraints: Any = _tree(
        (),
        FeatureGroups(),
        "Groups of features that may interact, by lying on one path from the root to a leaf.",
    )
    max_cat_to_onehot: int = _tree(
        4, Integer(1), "With fewer categories than this, a split takes one category from the rest."
    )
    max_cat_threshold: int = _tree(
        64, Integer(1), "A split on categories takes fewer than this many of them from the rest."
    )
    category_shrinkage: str = _tree(
        "auto",
        Choice("auto", "always", "never"),
        "Whether the split search shrinks the levels of a feature with over 64 categories, which keeps it "
        "from fitting noise. `auto` does so unless the levels explain much of the loss, and `never` is "
        "XGBoost's search. Not in XGBoost.",
        block=_HIST,
    )

    subsample: float = _sampling(1.0, _FRACTION, "The fraction of the rows that is drawn for each tree.")
    sampling_method: str = _sampling(
        "uniform", Choice("uniform", "gradient_based"), "Draw rows evenly, or by the size of their gradients."
    )
    colsample_bytree: float = _sampling(
        1.0, _FRACTION, "The fraction of the features that is drawn for each tree."
    )
    colsample_bylevel: float = _sampling(
        1.0, _FRACTION, "The fraction of the tree's features that is drawn for each level."
    )
    colsample_bynode: float = _sampling(
        1.0, _FRACTION, "The fraction of the level's features that is drawn for each node."
    )

    tree_method: str = _method(
        "auto",
        Choice("auto", "hist", "approx", "exact"),
        "How thresholds are found. `hist` (or `auto`) bins the features once, `approx` bins them again "
        "whenever the Hessians change, and `exact` tries every value.",
        block=_GBTREE,
    )
    max_bin: int = _method(256, Integer(2), "The most bins for a numeric feature.", block=_TREE)
    histogram_precision: str = _method(
        "auto",
        Choice("auto", "single", "double"),
        "`single` halves the width of histogram sums, for speed. `auto` does so where that is accurate.",
        block=_HIST,
    )
    single_precision_histogram: bool | None = _method(
        None, _FLAG, "True sets `histogram_precision` to `single`, and false to `double`."
    )
    default_direction: str = _method(
        "learn", Choice("learn", "left", "right"), "Where missing values go, under `exact`.", block=_EXACT
    )
    process_type: str = _method(
        "default",
        Choice("default", "update"),
        "Add new trees, or run the updaters over the existing ones.",
        block=_GBTREE,
        storage="none",
    )
    refresh_leaf: bool = _method(
        True,
        _FLAG,
        "Whether `refresh` renews leaf values as well as statistics.",
        block=_TREE,
        storage="none",
    )
    updater: tuple[str, ...] = _general(
        (),
        Choices(*TREE_UPDATERS, *LINEAR_UPDATERS),
        "The updaters that each round runs, in order. Unset, they follow `tree_method`, or are `shotgun` "
        "under `gblinear`.",
        "updater_seq",
        block=_GBTREE,
    )

    rate_drop: float = _dropout(0.0, _FRACTION, "The chance that a tree is left out of a round's gradients.")
    one_drop: bool = _dropout(False, _FLAG, "Drop at least one tree.")
    skip_drop: float = _dropout(0.0, _FRACTION, "The chance that a round drops nothing.")
    sample_type: str = _dropout(
        "uniform", Choice("uniform", "weighted"), "Drop trees evenly, or in proportion to their weights."
    )
    normalize_type: str = _dropout(
        "tree", Choice("tree", "forest"), "A new tree weighs as much as one dropped tree, or as all of them."
    )

    scale_pos_weight: float = _loss(
        1.0,
        _AT_LEAST_ZERO,
        "A factor on the weight of rows whose label is 1, for unbalanced classes.",
        readers=("reg:squarederror", "reg:linear", "reg:gamma", "reg:logistic", "binary:logi"),
    )
    huber_slope: float = _loss(
        1.0,
        _POSITIVE,
        "The size of error at which the pseudo-Huber loss turns from quadratic to linear.",
        readers=("reg:pseudohuber", "mphe"),
    )
    tweedie_variance_power: float = _loss(
        1.5,
        Real(1, 2),
        "The power of the Tweedie distribution's variance, from Poisson (1) to gamma (2).",
        readers=("reg:tweedie",),
    )
    quantile_alpha: tuple[float, ...] = _loss(
        (), Reals(_FRACTION), "The quantiles to predict, ascending.", readers=("reg:quantile", "quantile")
    )
    expectile_alpha: tuple[float, ...] = _loss(
        (), Reals(_FRACTION), "The expectiles to predict, ascending.", readers=("reg:expectile", "expectile")
    )
    aft_loss_distribution: str = _loss(
        "normal",
        Choice("normal", "logistic", "extreme"),
        "The distribution of the noise in log survival time.",
        readers=_AFT,
    )
    aft_loss_distribution_scale: float = _loss(
        1.0, _POSITIVE, "The scale of the noise in log survival time.", readers=_AFT
    )

    lambdarank_pair_method: str = _ranking(
        "topk",
        Choice("topk", "mean"),
        "`topk` pairs each of the top documents with all those below it, and `mean` draws pairs at random.",
        readers=_RANK,
    )
    lambdarank_num_pair_per_sample: int | None = _ranking(
        None,
        Integer(1, 2**32 - 1),
        "Under `topk`, how many documents count as top (32 when unset). Under `mean`, how many pairs are "
        "drawn for each document (1 when unset).",
        readers=_RANK,
    )
    lambdarank_normalization: bool = _ranking(
        True, _FLAG, "Scale each query's gradients, so that no query dominates.", readers=_RANK
    )
    lambdarank_score_normalization: bool = _ranking(
        True, _FLAG, "Divide a pair's weight by its difference in score.", readers=_RANK
    )
    lambdarank_unbiased: bool = _ranking(False, _FLAG, "Estimate and remove position bias.", readers=_RANK)
    lambdarank_bias_norm: float = _ranking(
        1.0,
        _AT_LEAST_ZERO,
        "The regularisation of the position bias that `lambdarank_unbiased` estimates.",
        readers=_RANK,
    )
    ndcg_exp_gain: bool = _ranking(
        True, _FLAG, "Whether a label y gains 2^y - 1, or y.", readers=("rank:", "ndcg")
    )

    feature_selector: str = _linear(
        "cyclic",
        Choice("cyclic", "shuffle", "random", "greedy", "thrifty"),
        "The order in which weights are updated. The last three need `coord_descent`.",
    )
    top_k: int = _linear(
        0, Integer(0), "How many features `greedy` and `thrifty` update in a round, or 0 for all."
    )
    tolerance: float = _linear(0.0, _AT_LEAST_ZERO, "Stop updating once no weight moves by more than this.")

    seed_per_iteration: bool = _hints(
        False, _FLAG, "Draws always depend on the seed and the round alone.", block=_GENERIC
    )
    sparse_threshold: float = _hints(0.2, _FRACTION, "Storage is chosen from the data.", block=_TREE)
    max_cached_hist_node: int = _hints(2**64 - 1, _SIZE, "Histogram memory is bounded in bytes.", block=_HIST)
    opt_dense_col: float = _hints(
        1.0, _FRACTION, "`exact` scans as XGBoost does at the default.", block=_EXACT
    )
    max_row_perbatch: int = _hints(2**64 - 1, _SIZE, "The linear booster takes all rows at once.")
    debug_synchronize: bool = _hints(False, _FLAG, "There are no workers to compare.", block=_HIST)

    def as_given(self) -> dict[str, Any]:
        """What `make_params` needs to rebuild these."""
        return {name: getattr(self, name) for name in sorted(self.given)}

    def __repr__(self) -> str:
        return f"Params({self.as_given()})"


PARAMETERS: dict[str, Parameter] = {
    each.name: each.metadata["parameter"] for each in fields(Params) if each.metadata
}


def config_spellings(block: str) -> list[str]:
    """The names and aliases that `save_config` writes in a block such as `tree_train_param`."""
    in_block = {name: each for name, each in PARAMETERS.items() if each.config_block == block}
    return [spelling for name, each in in_block.items() for spelling in (name, *each.aliases)]


def names_stored_as(storage: Storage) -> frozenset[str]:
    """The parameters that a model file keeps in this way."""
    return frozenset(name for name, each in PARAMETERS.items() if each.storage == storage)
