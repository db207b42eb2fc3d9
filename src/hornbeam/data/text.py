"""Reading `path?format=libsvm` and `path?format=csv`."""

import csv
import math
import os
from array import array
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import numpy as np

from hornbeam.data import door
from hornbeam.data.dataset import Dataset
from hornbeam.data.information import with_information
from hornbeam.data.reading import Request
from hornbeam.data.schema import MAX_FEATURES
from hornbeam.errors import XGBoostError

_OPTIONS = {"libsvm": {"indexing_mode"}, "csv": {"label_column", "weight_column", "delimiter"}}
_GAP_WORDS = {"", "na", "n/a", "#n/a", "null"}


def read_text(uri: str, request: Request) -> Dataset:
    path, _, query = uri.rpartition("?")
    options = {key: unquote(value) for key, _, value in (each.partition("=") for each in query.split("&"))}
    name = options.pop("format", "")
    if name not in _OPTIONS:
        raise XGBoostError(f"URI parameter `format` must be libsvm or csv in {uri!r}.")
    if unknown := options.keys() - _OPTIONS[name]:
        raise XGBoostError(
            f"URI parameter `{min(unknown)}` is unknown; {name} takes {sorted(_OPTIONS[name])}."
        )
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig", newline="") as lines:
            data, names, information = (_read_csv if name == "csv" else _read_libsvm)(lines, options)
    except (OSError, ValueError, OverflowError, csv.Error) as error:
        raise XGBoostError(f"Cannot read {path!r} as {name}: {error}") from None
    dataset = door.to_dataset(door.read(data, request), request.nthread)
    dataset = replace(dataset, schema=dataset.schema.with_names(names), may_be_narrow=name == "libsvm")
    return with_information(dataset, information)


def _read_libsvm(lines: Iterable[str], options: dict[str, str]) -> tuple[Any, None, dict[str, Any]]:
    from scipy.sparse import csr_array

    information: dict[str, list[Any]] = {"label": [], "weight": [], "qid": []}
    row_starts, columns, values = [0], array("q"), array("d")
    for number, line in enumerate(lines, 1):
        if not (words := line.partition("#")[0].split()):
            continue
        word = words[0]
        try:
            label, _, weight = word.partition(":")
            information["label"].append(float(label))
            information["weight"] += [float(weight)] if weight else []
            for word in words[1:]:
                key, colon, value = word.partition(":")
                if key == "qid":
                    information["qid"].append(int(value))
                else:
                    columns.append(int(key))
                    values.append(float(value) if colon else 1.0)
        except ValueError:
            raise ValueError(f"line {number} holds {word!r}; the form is `label index:value ...`.") from None
        row_starts.append(len(columns))
    for name, found in information.items():
        if 0 < len(found) != len(row_starts) - 1:
            raise ValueError(f"only some lines have a {name}.")
    indices, mode = np.array(columns, np.int64), int(options.get("indexing_mode", 0))
    if mode > 0 or (mode < 0 and indices.all()):
        indices -= 1
    if not 0 <= indices.min(initial=0) <= indices.max(initial=0) < MAX_FEATURES:
        raise ValueError(f"a feature index is below the first or above {MAX_FEATURES - 1}.")
    shape = len(row_starts) - 1, indices.max(initial=-1) + 1
    matrix = csr_array((np.array(values), indices, row_starts), shape=shape)
    matrix.sum_duplicates()
    if matrix.nnz < len(values):
        raise ValueError("a line gives a feature index twice.")
    return matrix, None, information


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return math.nan if text.strip().lower() in _GAP_WORDS else None


def _numbers_among(fields: list[str]) -> list[float]:
    try:
        return list(map(float, fields))
    except ValueError:
        return [number for number in map(_number, fields) if number is not None]


def _read_csv(lines: Iterable[str], options: dict[str, str]) -> tuple[Any, list[str] | None, dict[str, Any]]:
    delimiter = options.get("delimiter", ",")
    if len(delimiter) != 1:
        raise ValueError("delimiter must be one character; a tab is %09.")
    reader = csv.reader(lines, delimiter=delimiter)
    header, width, values = None, 0, array("d")
    for fields in reader:
        # Without a label to give it away, a line of separators may be a row whose values are all missing.
        if not "".join(fields).strip() and (len(fields) < 2 or "label_column" in options):
            continue
        numbers = _numbers_among(fields)
        if not width and len(fields) - len(numbers) > 1 and all(map(math.isnan, numbers)):
            header = [each.strip() for each in fields]
            if "" in header:
                raise ValueError(f"column {header.index('')} has no name on line {reader.line_num}.")
        elif len(numbers) < len(fields):
            text = next(each for each in fields if _number(each) is None)
            raise ValueError(
                f"line {reader.line_num} holds {text!r}, which is not a number. Name another separator with "
                "&delimiter=, or read the file with a data frame library."
            )
        elif width and len(fields) != width:
            raise ValueError(f"line {reader.line_num} has {len(fields)} fields, and those before it {width}.")
        else:
            values.extend(numbers)
        width = len(fields)
    if not width:
        raise ValueError("it is empty.")
    table = np.array(values).reshape(-1, width)
    special = {name: int(options.get(f"{name}_column", -1)) for name in ("label", "weight")}
    special = {name: column for name, column in special.items() if column >= 0}
    if any(column >= width for column in special.values()) or len(set(special.values())) < len(special):
        raise ValueError(f"label_column and weight_column must differ and be below its {width} columns.")
    kept = [column for column in range(width) if column not in special.values()]
    names = header and [header[column] for column in kept]
    return table[:, kept], names, {name: table[:, column] for name, column in special.items()}
