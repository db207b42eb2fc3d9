"""What features are called in dumps and importances: by the model's schema, or by a feature map file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hornbeam.data.schema import FEATURE_TYPES
from hornbeam.errors import XGBoostError
from hornbeam.model.model import Model
from hornbeam.runtime.files import PathLike


@dataclass(frozen=True)
class Label:
    name: str
    type: str | None
    offset: float

    @property
    def is_indicator(self) -> bool:
        return self.type == "i"

    def absolute(self, thresholds: Any) -> Any:
        """Thresholds in the user's units."""
        return thresholds + self.offset if self.offset else thresholds


def label_features(model: Model, fmap: PathLike = "") -> dict[int, Label]:
    """A label for each feature that the model uses, in feature order."""
    names, types = model.schema.names, model.schema.feature_types
    if fmap:
        names, types = _read_feature_map(fmap)
    used = range(model.n_features) if model.linear else model.forest.flat.used_features[0].tolist()
    if names and used and used[-1] >= len(names):
        raise XGBoostError(f"fmap names {len(names)} features, but the model uses feature {used[-1]}.")
    return {
        feature: Label(
            names[feature] if names else f"f{feature}",
            types[feature] if types else None,
            model.schema.offsets.get(feature, 0.0),
        )
        for feature in used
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
