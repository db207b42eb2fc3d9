"""Turning rows in any form into the arrays that a graph takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hornbeam.data.ingest import read_input, table_for
from hornbeam.data.meta_info import as_array, index_of, read_base_margin, warn_if_misaligned
from hornbeam.data.reading import Reading, on_host
from hornbeam.data.schema import NUMBER, Schema
from hornbeam.data.table import dense_values, select_columns
from hornbeam.data.text_dates import with_required_dates
from hornbeam.data.translation import match_columns, recode
from hornbeam.data.zones import check_clocks
from hornbeam.errors import XGBoostError
from hornbeam.onnx.inputs import Input, read_metadata
from hornbeam.runtime.spans import F32, F64


def make_inputs(graph: Any, X: Any, *, base_margin: ArrayLike | None = None) -> dict[str, NDArray[Any]]:
    """Turn rows into the inputs of a graph from `to_onnx`.

    The rows are read and checked as `predict` reads them. Only the graph's metadata is needed, not the model.

    Parameters
    ----------
    graph : onnxruntime.InferenceSession or onnx.ModelProto
        The graph to feed.
    X : data frame, array-like, sparse matrix, or records
        The rows. Named columns are matched by name, and those that the graph does not take are left out.
    base_margin : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
        The rows' offsets, if the graph takes them. A model from the command line finds them in their column.

    Returns
    -------
    dict of str to numpy.ndarray
        An array for each input, as `InferenceSession.run` takes them.

    Examples
    --------
    >>> import hornbeam
    >>> rows = [{"city": "Oslo", "age": 30}, {"city": "Lima", "age": 60}]
    >>> graph = hornbeam.XGBRegressor(n_estimators=2).fit(rows, [1, 2]).to_onnx()
    >>> inputs = hornbeam.onnx.make_inputs(graph, {"city": None, "age": 45})
    >>> inputs["city"].tolist(), inputs["age"].tolist()
    ([''], [45.0])
    """
    inputs, schema = read_metadata(_metadata_of(graph))
    whole, arrays = read_input(schema, on_host(X)), {}
    if inputs[-1].holds == "base margin":
        if base_margin is not None:
            warn_if_misaligned(index_of(X), {"base_margin": base_margin})
        inputs, of_margin = inputs[:-1], inputs[-1]
        arrays[of_margin.name] = _base_margin(of_margin, whole, base_margin)
    elif base_margin is not None:
        raise XGBoostError("This graph takes no base_margin. Export it with `to_onnx(base_margin=True)`.")
    reading = _in_order_of(schema, whole)
    if any(each.derives_calendar for each in inputs):
        check_clocks(reading, schema)
    reading = with_required_dates(reading, schema, None)
    # The graph subtracts the offsets. The table is copied, since the exact values are needed afterwards.
    values = dense_values(table_for(replace(schema, offsets={}), replace(reading, is_copy=False)))
    if inputs[0].dtype == "float32":
        return {inputs[0].name: np.ascontiguousarray(values)} | arrays
    exact = reading.exact(
        [each for each in range(schema.n_features) if each not in reading.schema.categories]
    )
    each_input = inputs * schema.n_features if inputs[0].holds == "matrix" else inputs
    columns = [
        _categories(wanted, schema, reading, feature, values[:, feature])
        if feature in schema.categories
        else _numbers(wanted, values[:, feature], exact.get(feature))
        for feature, wanted in enumerate(each_input)
    ]
    if inputs[0].holds == "matrix":
        columns = [np.column_stack(columns)]
    return {wanted.name: each for wanted, each in zip(inputs, columns, strict=True)} | arrays


def _metadata_of(graph: Any) -> Mapping[str, str]:
    if hasattr(graph, "get_modelmeta"):
        return graph.get_modelmeta().custom_metadata_map
    if hasattr(graph, "metadata_props"):
        return {each.key: each.value for each in graph.metadata_props}
    raise TypeError(
        f"graph must be an onnxruntime.InferenceSession or an onnx.ModelProto, not a {type(graph).__name__}."
    )


def _in_order_of(schema: Schema, reading: Reading) -> Reading:
    """Only the model's columns, in its order and under its names."""
    own = reading.schema
    if schema.rules and schema.rules.is_lightgbm and own.names:  # which puts underscores for spaces
        own = own.with_names(
            each if each in schema.positions else each.replace(" ", "_") for each in own.names
        )
    if not (own.names and schema.names and own.positions.keys() >= schema.positions.keys()):
        match_columns(own, schema, validate_names=True)
        return reading
    order = [own.positions[name] for name in schema.names]

    def renumbered(by_column: Mapping[int, Any]) -> dict[int, Any]:
        return {feature: by_column[column] for feature, column in enumerate(order) if column in by_column}

    def exact(wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
        return renumbered(reading.exact([order[each] for each in wanted]))

    chosen = replace(
        own,
        kinds=own.kinds[order],
        names=schema.names,
        feature_types=own.feature_types and tuple(own.feature_types[column] for column in order),
        categories=renumbered(own.categories),
        time_kinds=renumbered(own.time_kinds),
    )
    return Reading(select_columns(reading.table, np.array(order)), chosen, True, exact)


def _numbers(wanted: Input, rounded: F32, exact: NDArray[Any] | None) -> NDArray[Any]:
    is_missing = np.isnan(rounded)
    values = np.where(is_missing, 0, rounded if exact is None else exact)
    with np.errstate(invalid="ignore"):
        found = values.astype(wanted.numpy_type)
    if wanted.missing is not None and (found != values).any():
        raise XGBoostError(
            f"The input {wanted.name!r} takes {wanted.dtype}, as in training, which cannot hold "
            f"{values[found != values][0]}."
        )
    found[is_missing] = np.nan if wanted.missing is None else wanted.missing
    return found


def _categories(wanted: Input, schema: Schema, reading: Reading, feature: int, codes: F32) -> NDArray[Any]:
    categories = schema.categories[feature]
    if wanted.dtype == "string" and (own := reading.schema.categories.get(feature)):
        # Text goes in as it is, since a graph from the command line knows more spellings than the levels.
        categories, codes = own, reading.table.values[:, feature]
    convert = {"string": str, "int64": int}.get(wanted.dtype, float)
    levels = np.array([*map(convert, categories.values), wanted.missing], wanted.numpy_type)  # None is NaN
    if ((codes < 0) | (codes >= categories.count)).any():
        raise XGBoostError(
            f"Feature {schema.describe([feature])} holds numbers that are not the codes of its categories. "
            "Pass the categories themselves."
        )
    return recode(codes, levels)


def _base_margin(wanted: Input, reading: Reading, given: ArrayLike | None) -> F64:
    column, n_rows = reading.schema.positions.get(wanted.column or ""), reading.table.n_rows
    if given is None and wanted.column and column is not None and reading.schema.kinds[column] == NUMBER:
        rounded = reading.table.values[:, column]
        given = np.where(np.isnan(rounded), rounded, reading.exact([column]).get(column, rounded))
    if given is None:
        source = f", or the column {wanted.column!r} of numbers" if wanted.column else ""
        raise XGBoostError(f"This graph needs each row's offset. Pass `base_margin`{source}.")
    shape = (n_rows, wanted.width) if wanted.width else (n_rows,)
    values = as_array(given, "base_margin")
    if len(read_base_margin(values, n_rows)) != (wanted.width or 1):
        raise XGBoostError(f"Invalid shape of base_margin. Expected: {shape}, got {values.shape}.")
    return values.astype(np.float64).reshape(shape)
