"""What makes an estimator a random forest."""

import warnings
from typing import Any

from sklearn.base import ClassifierMixin

from hornbeam.api.signatures import keywords_by_position
from hornbeam.estimators.fitted import FittedEstimator


class RandomForest(FittedEstimator):
    """One round of `n_estimators` trees, each on its own sample of rows and columns."""

    @keywords_by_position
    def __init__(
        self,
        *,
        learning_rate: float = 1.0,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )
        name = "XGBRFClassifier" if isinstance(self, ClassifierMixin) else "XGBRFRegressor"
        warnings.warn(
            f"`{name}` is deprecated. Use `{name.replace('RF', '')}` with `n_estimators=1` and "
            "`num_parallel_tree`.",
            FutureWarning,
            stacklevel=3,
        )
        self._refuse_callbacks()

    def _refuse_callbacks(self) -> None:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "`early_stopping_rounds` and `callbacks` are not implemented for a random forest, "
                "which is grown in one round."
            )
        for name in ("time_limit", "validation_fraction"):
            if self._option(name) is not None:
                raise NotImplementedError(f"`{name}` cannot stop a random forest, which has only one round.")

    def get_xgb_params(self) -> dict[str, Any]:
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        return 1

    def _booster_params(self) -> dict[str, Any]:
        self._refuse_callbacks()
        return super()._booster_params()
