"""What dumps and tables share: the names of features, and selections of nodes with their branches.

Everything works on columns of nodes, because a loop over single nodes would be slower than XGBoost.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.schema import FEATURE_TYPES, MISSING, ZEROS
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import FlatTrees
from hornbeam.model.model import Model
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import I64


class Label(NamedTuple):
    """How a feature is shown."""

    name: str
    type: str | None
    offset: float
    is_nullable: bool  # whether training saw both zeros and missing values

    @property
    def is_indicator(self) -> bool:
        return self.type == "i"

    def absolute(self, thresholds: Any) -> Any:
        """Thresholds in the user's units."""
        return thresholds + self.offset if self.offset else thresholds


def name_features(model: Model, fmap: PathLike = "") -> tuple[Sequence[int], list[str], Sequence[str] | None]:
    """The features that the model uses, in order, and their names. Last come the types of all features."""
    names, types = _read_feature_map(fmap) if fmap else (model.schema.names, model.schema.feature_types)
    used = range(model.n_features) if model.linear else model.forest.flat.used_features[0].tolist()
    if names and used and used[-1] >= len(names):
        raise XGBoostError(f"fmap names {len(names)} features, but the model uses feature {used[-1]}.")
    return used, [names[each] for each in used] if names else [f"f{each}" for each in used], types


def label_features(model: Model, fmap: PathLike = "") -> dict[int, Label]:
    """A label for each feature that the model uses, in feature order."""
    (used, names, types), schema, both = name_features(model, fmap), model.schema, ZEROS | MISSING
    are_nullable = [False] * len(used) if schema.seen is None else (schema.seen[used] & both == both).tolist()
    return {
        feature: Label(name, types[feature] if types else None, schema.offsets.get(feature, 0.0), is_nullable)
        for feature, name, is_nullable in zip(used, names, are_nullable, strict=True)
    }


def _read_feature_map(fmap: PathLike) -> tuple[tuple[str, ...], tuple[str, ...]]:
    try:
        lines = Path(fmap).expanduser().read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise XGBoostError(f"Cannot read the feature map fmap: {error}") from error
    names: list[str] = []
    types: list[str] = []
    for line in filter(str.strip, lines):
        fields = line.strip().split("\t" if line.count("\t") == 2 else None)
        if len(fields) != 3 or fields[0] != str(len(names)):
            raise XGBoostError(f"fmap should have {len(names)}, a name and a type where it has {line!r}.")
        if fields[2] not in FEATURE_TYPES:
            raise XGBoostError(
                f"fmap has the unknown feature type {fields[2]!r}. Use one of {FEATURE_TYPES}."
            )
        names.append(fields[1])
        types.append(fields[2])
    return tuple(names), tuple(types)


@dataclass(frozen=True)
class Selection:
    """Some of the nodes, by their positions in `flat`."""

    flat: FlatTrees
    positions: I64

    def __getitem__(self, field: str) -> Any:
        return self.flat.nodes[field][self.positions]

    @property
    def trees(self) -> I64:
        return self.flat.tree_of_node[self.positions]

    @property
    def ids(self) -> I64:
        return self.positions - self.flat.node_starts[self.trees]

    def are_nullable(self, labels: dict[int, Label]) -> NDArray[np.bool_]:
        return np.isin(self["feature"], [feature for feature, label in labels.items() if label.is_nullable])

    def are_boolean(self, labels: dict[int, Label]) -> NDArray[np.bool_]:
        """Whether each split parts true from false, and so is shown as the feature's name alone.

        False is 0 or, as in sparse data, missing. Where training saw both, only 0 is false.
        """
        indicators = [feature for feature, label in labels.items() if label.is_indicator]
        true_goes_left, thresholds = self["value"] > 1, self["value"]
        false_goes_left = np.where(self.are_nullable(labels), thresholds > 0, ~true_goes_left)
        is_on_indicator = np.isin(self["feature"], indicators) & (self["category_count"] == 0)
        return is_on_indicator & (true_goes_left != false_goes_left)

    def branches(self, labels: dict[int, Label]) -> tuple[I64, I64, I64]:
        """The ids of the children called yes, no and missing. Yes is where the shown condition holds."""
        left, missing_is_right = self["left"].astype(np.int64), self["default_left"] == 0
        yes_is_right = np.where(self.are_boolean(labels), self["value"] <= 1, self["category_count"] > 0)
        return left + yes_is_right, left + ~yes_is_right, left + missing_is_right

    def categories(self) -> dict[int, list[int]]:
        """The codes that go right, by the place of each categorical split in the selection."""
        places = np.flatnonzero(self["category_count"])
        starts = self.flat.category_starts[self.trees[places]] + self["category_start"][places]
        stops, codes = starts + self["category_count"][places], self.flat.categories
        bounds = zip(places.tolist(), starts.tolist(), stops.tolist(), strict=True)
        return {place: codes[start:stop].tolist() for place, start, stop in bounds}
