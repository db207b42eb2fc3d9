"""Time zones, for models that read the local hour and day from a time."""

import datetime
import zoneinfo
from typing import Any

import numpy as np

from hornbeam.data import dates
from hornbeam.data.reading import Reading
from hornbeam.data.schema import Schema
from hornbeam.data.translation import match_columns
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F64

DAY = 86_400
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
DATETIME_RANGE = (-6e10, 2.5e11)  # seconds; Python's calendar holds these


def utc_offsets(seconds: F64, zone: datetime.tzinfo) -> F64:
    """The zone is asked about each day's two ends, and about single rows only on days when clocks change."""

    def offsets_at(instants: F64) -> F64:
        distinct, places = np.unique(instants.clip(*DATETIME_RANGE), return_inverse=True)
        moments = ((_EPOCH + datetime.timedelta(0, each)).astimezone(zone) for each in distinct.tolist())
        return np.array([(each.utcoffset() or datetime.timedelta()).total_seconds() for each in moments])[
            places
        ]

    days, day_of_row = np.unique(seconds // DAY * DAY, return_inverse=True)
    at_start, at_end = offsets_at(np.append(days, days + DAY)).reshape(2, -1)
    offsets, is_changing = at_start[day_of_row], (at_start != at_end)[day_of_row]
    if is_changing.any():
        offsets[is_changing] = offsets_at(seconds[is_changing])
    return offsets


def zone_of(schema: Schema, column: int) -> datetime.tzinfo | None:
    """The column's zone in training. None leaves its seconds as they are, as a file without zones expects."""
    kind = schema.time_kinds.get(column)
    if kind is None or kind.name != "zoned" or kind.detail in ("", "UTC"):
        return None
    try:
        if kind.detail[0] in "+-":
            return datetime.time.fromisoformat(f"00:00{kind.detail}").tzinfo
        return zoneinfo.ZoneInfo(kind.detail)
    except (KeyError, OSError, ValueError):
        raise XGBoostError(
            f"Feature {schema.describe([column])} is in the time zone {kind.detail!r}, which this machine "
            "does not know. Run `pip install tzdata`, or train with a zone name such as 'Europe/Paris'."
        ) from None


def with_fixed_offset(schema: Schema) -> list[int]:
    """The features whose zone is known only by its offset from UTC."""
    return [at for at, kind in schema.time_kinds.items() if dates.fixed_offset(kind) is not None]


def check_clocks(reading: Reading, model: Schema) -> None:
    """Raise for times whose local hour a model that knows only a fixed offset would misread."""
    own, order = reading.schema, match_columns(reading.schema, model, True)
    for feature in with_fixed_offset(model):
        column = feature if order is None else int(order[feature])
        trained = model.time_kinds[feature]
        offsets: list[Any] = []
        if column in own.categories:
            moments = (dates.parse(str(each).strip()) for each in own.categories[column].values)
            offsets = [each.utc_offset for each in moments if each]
        elif trained.detail != "UTC" and (zone := zone_of(own, column)) is not None:
            seconds = reading.table.values[:, column].astype(np.float64)
            offsets = np.unique(utc_offsets(seconds[np.isfinite(seconds)], zone) * 1e6).tolist()
        try:
            dates.check_clock(offsets, trained)
        except dates.DateError as error:
            raise XGBoostError(f"Feature {own.describe([column])} cannot be read: {error}.") from None
