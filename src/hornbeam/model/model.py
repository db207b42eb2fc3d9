"""Everything that a model file holds, as one immutable value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hornbeam.data.schema import Schema
from hornbeam.model.forest import Forest
from hornbeam.runtime.spans import F32


@dataclass(frozen=True, eq=False)
class LinearWeights:
    """What `gblinear` learns. A margin is the intercept's, plus `bias`, plus the row times `coefficients`."""

    coefficients: F32  # features by outputs
    bias: F32  # per output
    n_rounds: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A trained model. `dataclasses.replace` makes a changed copy."""

    schema: Schema
    base_score: F32  # one per output, in the objective's output space
    forest: Forest = field(default_factory=Forest)  # empty when `linear` is set
    linear: LinearWeights | None = None
    num_class: int = 0
    num_target: int = 1
    boost_from_average: bool = True
    objective: str = "reg:squarederror"
    # The file's `objective` object without its name, such as {"reg_loss_param": {"scale_pos_weight": "1"}}.
    objective_block: Mapping[str, Any] = field(default_factory=dict)
    attributes: Mapping[str, str] = field(default_factory=dict)  # never includes hornbeam's private entry

    # The rest, like the schema, is kept in the private entry. Files from XGBoost get these defaults.
    parameters: Mapping[str, Any] = field(default_factory=dict)  # JSON values; NaN and infinity are fine
    classes: Any = None  # a classifier's labels, as any JSON value
    trained_with_base_margin: bool = False
    has_custom_objective: bool = False  # the latest round came from the caller's gradients
    n_derived_features: int = 0  # the last features, which an Auto estimator computes from the others

    def __post_init__(self) -> None:
        if self.linear:  # XGBoost starts every output of a linear model from the first one's intercept
            object.__setattr__(self, "base_score", self.base_score[:1].repeat(len(self.base_score)))

    @property
    def n_outputs(self) -> int:
        return max(self.num_class, self.num_target, 1)

    @property
    def n_features(self) -> int:
        return self.schema.n_features

    @property
    def n_rounds(self) -> int:
        return self.forest.n_rounds if self.linear is None else self.linear.n_rounds
