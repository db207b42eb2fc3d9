"""Telling the columns that only name their rows. In a file sorted by the target, these give it away."""

import re

import numpy as np

from hornbeam.cli.readers.column_stats import Survey

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(index|row[\W_]?(num|number)?|#)$)|[a-z]I[dD]$"
)
_FEWEST_ROWS = 20
_DISTINCT_SHARE = 0.95  # real files repeat a few rows


def may_name_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(name)) or name.lower().endswith("id")


def holds_text_ids(survey: Survey) -> bool:
    """Whether no text repeats or, under a name such as `user_id`, hardly any."""
    if not _may_be_left_out(survey):
        return False
    share = _DISTINCT_SHARE if _ID_NAME.search(survey.name) else 1
    return survey.tally.has_given_up or len(survey.tallied_values()) >= share * survey.n_filled


def holds_numbered_ids(survey: Survey) -> bool:
    """Whole numbers that hardly repeat could be prices, so the name must agree."""
    if not (_may_be_left_out(survey) and survey.first_numbers):
        return False
    values = np.concatenate(survey.first_numbers)
    if (values != np.rint(values)).any() or len(np.unique(values)) < _DISTINCT_SHARE * len(values):
        return False
    # Only counting up tells `userid` from `amountpaid`.
    return bool(_ID_NAME.search(survey.name)) or values.max() < values.min() + 2 * len(values)


def _may_be_left_out(survey: Survey) -> bool:
    role = survey.role
    return survey.n_filled > _FEWEST_ROWS and not (role.is_categorical or role.is_numeric or role.is_target)
