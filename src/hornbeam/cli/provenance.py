"""What `train` records in a model about its file, so that the other commands read theirs alike."""

import zlib
from collections.abc import Iterable

import msgspec
import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.cli.readers.columns import ColumnReader
from hornbeam.cli.readers.options import DecimalMark
from hornbeam.cli.readers.scales import Scale
from hornbeam.cli.target import Target
from hornbeam.data.dates import DateFormat, DateOrder
from hornbeam.errors import XGBoostError

_ATTRIBUTE = "hornbeam_files"
_VERSION = 2


def checksum_of(parts: Iterable[np.ndarray], classes: np.ndarray | None) -> int:
    """A checksum of the labels in order, by which the training rows are recognised in any format."""
    checksum = 0
    for labels in parts:
        values = labels if classes is None else np.searchsorted(classes, labels)
        checksum = zlib.crc32(values.astype("<f4").tobytes(), checksum)
    return checksum


class Provenance(msgspec.Struct, frozen=True, omit_defaults=True):
    """A model from Python has the defaults."""

    version: int | None = None
    target: str | None = None
    offset: str | None = None
    query: str | None = None
    label_checksum: int | None = None
    encoding: str | None = None
    na: tuple[str, ...] = ()
    drop_total: bool | None = None
    # These two hold only for files with the same separator.
    quotes: bool | None = None
    decimal: DecimalMark | None = None
    separator: str | None = None
    # By column.
    numeric: tuple[str, ...] = ()
    date_formats: dict[str, DateFormat] = {}
    scales: dict[str, Scale] = {}

    @classmethod
    def from_training(cls, reader: ColumnReader, target: Target, label_checksum: int) -> "Provenance":
        options, columns = reader.source.options, reader.columns
        is_special = options.decimal or options.separator or options.quotes is False
        scales = {name: reader.scales[name].scale() for name in columns if name in reader.scales}
        return cls(
            version=_VERSION,
            target=target.name,
            offset=target.extras.get("base_margin"),
            query=target.extras.get("qid"),
            label_checksum=label_checksum,
            encoding=options.encoding,
            na=options.na,
            drop_total=options.drop_total,
            quotes=options.quotes,
            decimal=options.decimal,
            separator=reader.source.separator if is_special else None,
            numeric=tuple(name for name, each in columns.items() if each.ignores_text),
            date_formats={name: each.date_format for name, each in columns.items() if each.date_format},
            scales={name: each for name, each in scales.items() if each},
        )

    def store_in(self, booster: Booster) -> None:
        booster.set_attr(**{_ATTRIBUTE: msgspec.json.encode(self).decode()})

    @classmethod
    def of(cls, booster: Booster) -> "Provenance":
        stored = booster.attr(_ATTRIBUTE) or "{}"
        try:
            first = msgspec.json.decode(stored, type=_FirstVersion)
            if first.version > _VERSION:
                raise XGBoostError("This model was saved by a newer hornbeam. Upgrade to use it.")
            found = msgspec.json.decode(stored, type=cls)
        except msgspec.DecodeError as error:
            raise XGBoostError(f"The model's `{_ATTRIBUTE}` attribute is damaged: {error}.") from None
        if found.version != 1:
            return found
        return msgspec.structs.replace(
            found,
            separator=first.separator_with_decimal_comma,
            decimal=DecimalMark.COMMA if first.separator_with_decimal_comma else None,
            date_formats={name: DateFormat(order) for name, order in first.date_orders.items()},
        )


class _FirstVersion(msgspec.Struct):
    """The fields that hornbeam 0.1.0 wrote under other names."""

    version: int = 1
    date_orders: dict[str, DateOrder] = {}
    separator_with_decimal_comma: str | None = None
