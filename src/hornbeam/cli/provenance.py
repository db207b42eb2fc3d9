"""What `train` records in a model about its file, so that the other commands read theirs alike."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.cli.readers.options import DateOrder
from hornbeam.errors import XGBoostError

_ATTRIBUTE = "hornbeam_files"
_VERSION = 1


def checksum_of(parts: Iterable[np.ndarray], classes: np.ndarray | None) -> int:
    """Of a file's labels in order, which tells the training rows again in any format or spelling."""
    checksum = 0
    for labels in parts:
        values = labels if classes is None else np.searchsorted(classes, labels)
        checksum = zlib.crc32(values.astype("<f4").tobytes(), checksum)
    return checksum


@dataclass(frozen=True)
class Provenance:
    """A model from Python has the defaults."""

    target: str | None = None
    label_checksum: int | None = None
    na: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    date_orders: dict[str, DateOrder] = field(default_factory=dict)
    separator_with_decimal_comma: str | None = None
    version: int = _VERSION

    def store_in(self, booster: Booster) -> None:
        booster.set_attr(**{_ATTRIBUTE: msgspec.json.encode(self).decode()})

    @classmethod
    def of(cls, booster: Booster) -> "Provenance":
        try:
            found = msgspec.json.decode(booster.attr(_ATTRIBUTE) or "{}", type=cls)
        except msgspec.DecodeError as error:
            raise XGBoostError(f"The model's `{_ATTRIBUTE}` attribute is damaged: {error}.") from None
        if found.version > _VERSION:
            raise XGBoostError("This model was saved by a newer hornbeam. Upgrade to use it.")
        return found
