"""The methods of `Booster` that describe its model."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO

from hornbeam.api.interop import model_for_caller
from hornbeam.boosting.learner import Learner
from hornbeam.model import dumps, summaries
from hornbeam.runtime.files import PathLike, write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from hornbeam.runtime.spans import F64


class Inspection:
    """The part of `Booster` that gives sizes, dumps and importances."""

    learner: Learner

    def num_boosted_rounds(self) -> int:
        """Count the rounds of boosting, including any after the best one.

        Returns
        -------
        int
            The number of rounds. A round may hold several trees.
        """
        return self.learner.snapshot.model.n_rounds

    def num_features(self) -> int:
        """Count the features that the model reads.

        Returns
        -------
        int
            The number of columns in the training data.
        """
        return self.learner.snapshot.require_features().n_features

    def get_dump(self, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text") -> list[str]:
        """Describe each tree in XGBoost's layout. Unlike a saved model, a dump cannot be loaded again.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map: a text file with each feature's number, name and type on a line. By default the
            model's own names and types are used.
        with_stats : bool, default=False
            Whether to include each node's gain and cover.
        dump_format : {"text", "json", "dot"}, default="text"
            The layout. `dot` is Graphviz source.

        Returns
        -------
        list of str
            One string for each tree, or a single one for a linear model. At a split, "yes" leads where the
            condition is true.

        Examples
        --------
        >>> import hornbeam
        >>> data = hornbeam.DMatrix([[0.0], [1.0]], [0.0, 4.0], feature_names=["size"])
        >>> booster = hornbeam.train({"learning_rate": 1}, data, 1)
        >>> booster.get_dump()[0].splitlines()[0]
        '0:[size<1] yes=1,no=2,missing=2'
        """
        model = model_for_caller(self.learner.snapshot.require_features())
        return dumps.get_dump(model, fmap, with_stats, dump_format)

    def dump_model(
        self,
        fout: PathLike | TextIO,
        fmap: PathLike = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Write the result of `get_dump` to a file.

        Parameters
        ----------
        fout : str, path or open text file
            Where to write.
        fmap : str or path, optional
            A feature map, as for `get_dump`.
        with_stats : bool, default=False
            Whether to include each node's gain and cover.
        dump_format : {"text", "json", "dot"}, default="text"
            The layout. With `json`, the file holds one list of trees.
        """
        text = dumps.join_dumps(self.get_dump(fmap, with_stats, dump_format), dump_format)
        if isinstance(fout, str | os.PathLike):
            write_atomically(fout, text.encode())
        else:
            fout.write(text)

    def get_score(
        self,
        fmap: PathLike = "",
        importance_type: str = "weight",
        *,
        iteration_range: tuple[int, int] | None = None,
    ) -> dict[str, Any]:
        """Measure the importance of each feature that the model uses.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map, as for `get_dump`.
        importance_type : {"weight", "gain", "cover", "total_gain", "total_cover"}, default="weight"
            `weight` counts the feature's splits. `gain` and `cover` are means over those splits, and the
            others are totals. A linear model has only `weight`, which is the coefficient.
        iteration_range : (int, int), optional
            The first round to count and the one after the last; `(0, 0)` is all of them. By default, rounds
            after the best one of early stopping are left out.

        Returns
        -------
        dict
            Importances by feature name. Features without a split are absent. A linear model with several
            outputs has a list for each feature.

        Examples
        --------
        >>> import hornbeam
        >>> data = hornbeam.DMatrix([[0, 5], [1, 5]], [0, 4], feature_names=["size", "age"])
        >>> hornbeam.train({}, data, 3).get_score()
        {'size': 3.0}
        """
        if iteration_range is None:
            return summaries.get_score(self.learner.best_model(), fmap, importance_type)
        snapshot = self.learner.snapshot
        model, rounds = snapshot.require_features(), snapshot.rounds_in(iteration_range)
        model = model if model.linear else replace(model, forest=model.forest.sliced(*rounds))
        return summaries.get_score(model, fmap, importance_type)

    def get_fscore(self, fmap: PathLike = "") -> dict[str, Any]:
        """Count each feature's splits: `get_score` with `importance_type="weight"`.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map, as for `get_dump`.

        Returns
        -------
        dict
            Counts by feature name.
        """
        return self.get_score(fmap, "weight")

    def trees_to_dataframe(self, fmap: PathLike = "") -> "pd.DataFrame":
        """List the nodes of all trees in a pandas frame.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map, as for `get_dump`.

        Returns
        -------
        pandas.DataFrame
            A row for each node, and for each output of a vector leaf. The columns are `Tree`, `Target`,
            `Node`, `ID`, `Feature`, `Split`, `Yes`, `No`, `Missing`, `Gain`, `Cover` and `Category`. At a
            leaf, `Gain` holds its value.
        """
        return summaries.trees_to_dataframe(self.learner.snapshot.require_features(), fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
    ) -> "pd.DataFrame | F64":
        """Show how the thresholds of one numeric feature are spread.

        Parameters
        ----------
        feature : str
            The feature's name, such as `f0` for the first of unnamed features.
        fmap : str or path, optional
            A feature map, as for `get_dump`.
        bins : int, optional
            The most bins to use. By default there are as many as distinct thresholds.
        as_pandas : bool, default=True
            Whether to return a frame rather than an array.

        Returns
        -------
        pandas.DataFrame or numpy.ndarray
            The upper edge (`SplitValue`) and the `Count` of each bin that holds a finite threshold.
        """
        model = self.learner.snapshot.require_features()
        return summaries.get_split_value_histogram(model, feature, fmap, bins, as_pandas)
