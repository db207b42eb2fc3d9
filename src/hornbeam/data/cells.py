"""Re-exports, until its last user has gone."""
# ruff: noqa

from hornbeam.data.table import *
from hornbeam.data.table import (
    locate_cells as locate,
    select_rows as take_rows,
    select_columns as take_columns,
)
