"""`hornbeam export`: a saved model as an ONNX graph, with what `train` recorded about its file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hornbeam.cli.messages import count, say, show_all
from hornbeam.cli.output import check_output, check_suffix
from hornbeam.cli.readers.levels import Levels
from hornbeam.cli.readers.numbers import read_numbers
from hornbeam.cli.scoring import SavedModel
from hornbeam.data.categories import Categories
from hornbeam.onnx.columns import FileRules
from hornbeam.onnx.pipeline import Pipeline, base_margin_input


def run_export(model_file: Path, output: Path | None) -> None:
    output = output or model_file.with_suffix(".onnx")
    check_suffix(output, ".onnx")
    check_output(output, model_file)
    model = SavedModel(model_file, None)
    pipeline = model.estimator.onnx_pipeline()
    graph = (_as_trained(pipeline, model) if model.provenance.version else pipeline).export(output).graph
    inputs, outputs = [each.name for each in graph.input], [each.name for each in graph.output]
    takes = f"{count(len(inputs), 'input')} ({show_all(inputs)})"
    say(f"Wrote {output}. It takes {takes} and gives {show_all(outputs)}.")


def _as_trained(pipeline: Pipeline, model: SavedModel) -> Pipeline:
    stored, schema = model.provenance, pipeline.columns
    markers = read_numbers(pa.array(stored.na, pa.string()), stored.decimal).drop_null().to_numpy()
    with np.errstate(over="ignore"):  # in a column of float32, a marker has been rounded
        markers = np.union1d(markers, markers.astype(np.float32))
    texts = {feature: each for feature, each in schema.categories.items() if each.dtype == "string"}
    spellings = {feature: _other_spellings(each, stored.na) for feature, each in texts.items()}
    formats = {
        schema.positions[name]: each for name, each in stored.date_formats.items() if name in schema.positions
    }
    return replace(
        pipeline,
        columns=replace(schema, date_formats={**schema.date_formats, **formats}),
        file_rules=FileRules(markers.tolist(), spellings),
        base_margin=base_margin_input(1, stored.offset) if stored.offset else pipeline.base_margin,
    )


def _other_spellings(categories: Categories, markers: tuple[str, ...]) -> dict[str, int]:
    """The codes that `predict` gives to the commonest variants of the levels. A graph can only list them."""
    variants: dict[str, None] = {}
    for level in categories.values:
        found = [level.lower(), level.upper(), level.title(), level.capitalize(), f" {level}", f"{level} "]
        if level.isdecimal():
            found += [f"{level}.0", level.lstrip("0")]
        variants.update(dict.fromkeys(found))
    encoded, _ = Levels(categories.values).encode(pa.array(list(variants), pa.string()), markers)
    codes = zip(variants, encoded.indices.to_pylist(), strict=True)
    return {text: code for text, code in codes if code is not None}
