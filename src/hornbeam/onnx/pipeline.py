"""All that a model's `predict` does, as one value from which the graph is built."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.ingest import as_marker, read_input
from hornbeam.data.schema import Schema
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.objectives import Objective
from hornbeam.onnx import outputs
from hornbeam.onnx.columns import Columns, FileRules
from hornbeam.onnx.graph import Graph, Tensor, side_by_side
from hornbeam.onnx.inputs import Input, choose_inputs, write_metadata
from hornbeam.onnx.trees import add_trees
from hornbeam.runtime.files import PathLike, write_atomically
from hornbeam.runtime.spans import F64

if TYPE_CHECKING:
    import onnx


def base_margin_input(n_outputs: int, column: str | None = None) -> Input:
    width = n_outputs if n_outputs > 1 else None
    return Input(column or "base_margin", "base margin", "float64", column=column, width=width)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pipeline:
    columns: Schema  # the user's, with the missing marker that applies
    file_rules: FileRules = field(default_factory=FileRules)
    # Given ascending features that follow the user's columns, it computes them as rows by features.
    derive: Callable[[Columns, Sequence[int]], Tensor] | None = None
    forest: Forest
    intercept: F64  # by output
    base_margin: Input | None  # it is added to the intercept
    objective: Objective
    is_multiclass: bool
    classes: NDArray[Any] | None = None  # only for a classifier
    dtype: type[np.floating[Any]] = np.float32  # of the outputs
    output_margin: bool = False

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        iteration_range: Any = None,
        output_margin: bool = False,
        base_margin: bool | None = None,
        example: Any = None,
    ) -> Self:
        """The pipeline of a booster. The arguments are those of `to_onnx`."""
        model = snapshot.require_features()
        if model.linear is not None:
            raise XGBoostError(
                "Only trees can be exported to ONNX, and this model's booster is gblinear. Train with "
                "gbtree, or score with its coefficients."
            )
        if model.n_derived_features:
            raise XGBoostError(
                "This booster cannot be exported to ONNX alone: an Auto estimator derives some of its "
                "features. Call `to_onnx` on the estimator, which `load_estimator` gives for a file."
            )
        if not isinstance(base_margin, bool | np.bool_ | None):
            raise TypeError(
                "base_margin says whether the graph has that input: pass True or False, not values."
            )
        has_margin = model.trained_with_base_margin if base_margin is None else base_margin
        return cls(
            columns=_with_settled_levels(model.schema, example),
            forest=model.forest.sliced(*snapshot.rounds_in(iteration_range)),
            intercept=np.zeros(model.n_outputs) if has_margin else snapshot.intercept[0].astype(np.float64),
            base_margin=base_margin_input(model.n_outputs) if has_margin else None,
            objective=snapshot.objective,
            is_multiclass=model.num_class > 1,
            output_margin=output_margin,
        )

    def with_marker(self, missing: float | None) -> Self:
        """As in scoring, the marker of training applies unless another is given."""
        marker = as_marker(missing)
        return self if np.isnan(marker) else replace(self, columns=replace(self.columns, missing=marker))

    def export(self, fname: PathLike | None = None) -> "onnx.ModelProto":
        if not isinstance(fname, str | os.PathLike | None):
            raise TypeError(f"fname must be a string or os PathLike, not {type(fname).__name__}.")
        try:
            model = self._build()
        except UnicodeEncodeError as error:
            raise XGBoostError(
                f"This model cannot be exported to ONNX, whose text is UTF-8: {error.object[:80]!r} is not "
                "valid Unicode. Mend that name, level or label, and train again."
            ) from None
        if fname is not None:
            write_atomically(fname, model.SerializeToString())
        return model

    def _build(self) -> "onnx.ModelProto":
        graph = Graph()
        inputs = choose_inputs(self.columns, self.forest.flat)
        if self.derive:
            inputs = [msgspec.structs.replace(each, derives_calendar=each.holds == "time") for each in inputs]
        columns, offsets = Columns(graph, self.columns, inputs, self.file_rules), None
        if given := self.base_margin:
            offsets = graph.add_input(given.name, given.numpy_type, given.width, given.describe())
            inputs = [*inputs, msgspec.structs.replace(given, name=offsets.name)]
            offsets = offsets if given.width else offsets.as_column()
        margins = self._tree_sums(columns).cast(np.float64) + self.intercept
        metadata = self._add_outputs(margins if offsets is None else margins + offsets)
        return graph.finish(write_metadata(inputs, self.columns) | metadata)

    def _tree_sums(self, columns: Columns) -> Tensor:
        n_columns, used = self.columns.n_features, self.forest.flat.used_features[0].tolist() or [0]
        own = [each for each in used if each < n_columns]
        derived = used[len(own) :]
        if columns.is_matrix and 2 * len(own) > n_columns:  # quicker than picking columns
            own = list(range(n_columns))
        blocks = [columns.read(own)] if own else []
        if derived:
            assert self.derive is not None
            blocks.append(self.derive(columns, derived).cast(np.float64))
        return add_trees(
            side_by_side(blocks), own + derived, self.forest, len(self.intercept), self.columns.rules
        )

    def _add_outputs(self, margins: Tensor) -> dict[str, str]:
        """Add the graph's outputs, and return the metadata that describes them."""

        def add(name: str, values: Tensor, width: int, description: str) -> None:
            shaped = values if width > 1 else values.as_vector()
            margins.graph.add_output(name, shaped, width if width > 1 else None, description)

        width = len(self.intercept)
        if self.output_margin:
            add("prediction", margins.cast(self.dtype), width, "The margins, before the link function.")
            return {}
        if self.classes is None:
            values, width = outputs.predictions(self.objective, margins, width)
            add("prediction", values.cast(self.dtype), width, f"The predictions of {self.objective.name}.")
            return {}
        classes = outputs.as_tensor_labels(self.classes)
        found = outputs.probabilities(self.objective, margins, width).cast(self.dtype)
        labels = outputs.labels(found, self.is_multiclass, classes)
        add("prediction", labels, 1 if self.is_multiclass else width, "The most probable class.")
        by_class = outputs.of_each_class(found, width, len(classes))
        margins.graph.add_output("probabilities", *by_class, "By class, or in a multi-label model by label.")
        return {"hornbeam_classes": msgspec.json.encode(classes.tolist()).decode()}


def _with_settled_levels(schema: Schema, example: Any) -> Schema:
    """LightGBM does not record which columns its lists of levels belong to. A frame's types say."""
    if schema.rules is None or not schema.rules.levels:
        return schema
    if example is not None:
        return schema.rules.adapted(read_input(schema, example).schema, schema)[1]
    if not schema.categories:
        raise XGBoostError(
            "This model cannot be exported to ONNX as it is: LightGBM does not record which of its columns "
            "were categorical in training. Pass a few rows of that frame as `to_onnx(example=...)`."
        )
    return schema
