"""The methods of `Booster` that describe its model."""

import os
from typing import Any

from hornbeam.boosting.learner import Learner
from hornbeam.model import dumps, summaries
from hornbeam.runtime.files import PathLike, write_atomically


class Inspection:
    """`fmap` is the path of a feature map: a line for each feature, with its number, name and type."""

    learner: Learner

    def num_boosted_rounds(self) -> int:
        return self.learner.snapshot.model.n_rounds

    def num_features(self) -> int:
        return self.learner.snapshot.require_features().n_features

    def get_dump(self, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text") -> list[str]:
        """Each tree as `text`, `json` or `dot`. A dump cannot be loaded again."""
        return dumps.get_dump(self.learner.snapshot.require_features(), fmap, with_stats, dump_format)

    def dump_model(
        self, fout: Any, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
    ) -> None:
        """Write `get_dump` to a path or an open text file."""
        text = dumps.join_dumps(self.get_dump(fmap, with_stats, dump_format), dump_format)
        if isinstance(fout, str | os.PathLike):
            write_atomically(fout, text.encode())
        else:
            fout.write(text)

    def get_score(self, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, Any]:
        """By feature in use: its splits (`weight`), or their `gain` or `cover`, as means or as `total_`."""
        return summaries.get_score(self.learner.snapshot.require_features(), fmap, importance_type)

    def get_fscore(self, fmap: PathLike = "") -> dict[str, Any]:
        return self.get_score(fmap, "weight")

    def trees_to_dataframe(self, fmap: PathLike = "") -> Any:
        """A pandas frame with a row for each node."""
        return summaries.trees_to_dataframe(self.learner.snapshot.require_features(), fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """How the thresholds of one numeric feature are spread."""
        return summaries.get_split_value_histogram(
            self.learner.snapshot.require_features(), feature, fmap, bins, as_pandas
        )
