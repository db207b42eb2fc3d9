"""Saving and loading stages, in the layout of `xgboost.spark`, on any file system that Spark can reach."""

import base64
import dataclasses
import json
import warnings
from typing import Any

import pyarrow
from pyspark import cloudpickle
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader, MLWriter

from hornbeam.api.booster import Booster
from hornbeam.distributed.collective import Config
from hornbeam.errors import XGBoostError
from hornbeam.spark.parameters import plain

_XGBOOST_MODULE = "xgboost.spark.estimator"
_INITIAL = "init_booster"  # the key, and the column, of `xgb_model`


def _pickled(value: Any) -> str:
    return base64.b64encode(cloudpickle.dumps(value)).decode()


def _unpickled(text: str, name: str) -> Any:
    try:
        return cloudpickle.loads(base64.b64decode(text))
    except Exception as error:
        raise XGBoostError(f"The saved estimator's {name} cannot be loaded here: {error!r}") from error


class StageWriter(MLWriter):
    """An estimator is saved with any code among its parameters. A model holds none."""

    def __init__(self, stage: Any, booster: Booster | None = None, summary: Any = None) -> None:
        super().__init__()
        self._stage, self._booster, self._summary = stage, booster, summary

    def save(self, path: str) -> None:
        self._prepare()  # before `overwrite` deletes anything
        super().save(str(path))

    def _prepare(self) -> tuple[dict[str, Any], dict[str, Any], Booster | None]:
        """The parameters as JSON holds them, the other entries of the metadata, and `xgb_model`."""
        stage, extra = self._stage, dict[str, Any]()
        values = {each.name: plain(stage.getOrDefault(each)) for each in stage.params if stage.isSet(each)}
        initial, callbacks = values.pop("xgb_model", None), values.pop("callbacks", None)
        others = values.get("arbitrary_params_dict", {})
        functions = {name: value for name, value in others.items() if callable(value)}
        values["arbitrary_params_dict"] = {name: others[name] for name in others if name not in functions}
        if (config := values.pop("coll_cfg", None)) is not None:
            fields = {each.name: getattr(config, each.name) for each in dataclasses.fields(config)}
            extra["coll_cfg"] = {name: value for name, value in fields.items() if not callable(value)}
            for name in fields.keys() - extra["coll_cfg"].keys():
                warnings.warn(f"`{name}` of coll_cfg is a function, and is not saved.", stacklevel=3)
        for name, value in values.items():
            try:
                json.dumps(value)
            except TypeError as error:
                raise XGBoostError(f"The parameter {name} cannot be saved: {error}.") from None
        if self._booster is not None:
            extra["training_summary"] = self._summary and dataclasses.asdict(self._summary)
            return values, extra, None
        for key, code in {"serialized_callbacks": callbacks, "serialized_functions": functions}.items():
            if code:
                extra[key] = _pickled(code)
        if initial is not None:
            extra[_INITIAL] = f"{_INITIAL}.json"
        return values, extra, initial

    def saveImpl(self, path: str) -> None:
        values, extra, initial = self._prepare()
        DefaultParamsWriter.saveMetadata(self._stage, path, self.sparkSession, extra, values)
        if initial is not None:
            self._writer(initial, _INITIAL).parquet(f"{path}/{extra[_INITIAL]}")
        if self._booster is not None:
            self._writer(self._booster, "value").text(f"{path}/model")

    def _writer(self, booster: Booster, column: str) -> Any:
        table = pyarrow.table({column: [booster.save_raw("json").decode()]})
        return self.sparkSession.createDataFrame(table).coalesce(1).write


class StageReader(MLReader[Any]):
    """It reads a model if it is given the class of a model's summary, and otherwise an estimator."""

    def __init__(self, stage_class: type, summary_class: type | None = None) -> None:
        super().__init__()
        self._stage_class, self._summary_class = stage_class, summary_class

    def load(self, path: str) -> Any:
        wanted, reader = self._stage_class, self.sparkSession.read
        metadata = DefaultParamsReader.loadMetadata(str(path), self.sparkSession)
        if metadata["class"] not in [
            f"{each}.{wanted.__name__}" for each in (wanted.__module__, _XGBOOST_MODULE)
        ]:
            raise XGBoostError(f"{path} holds a {metadata['class']}, not a {wanted.__name__}.")
        values = metadata["paramMap"]
        if "coll_cfg" in metadata:
            values["coll_cfg"] = Config(**metadata["coll_cfg"])
        if self._summary_class is not None:
            # XGBoost cuts a long document into lines.
            files = reader.text(f"{path}/model", wholetext=True).collect()
            document = "".join(row[0] for row in files).replace("\n", "")
            summary = metadata.get("training_summary")
            stage = wanted(Booster(model_file=document.encode()), summary and self._summary_class(**summary))
        else:
            stage = wanted()
            if "serialized_callbacks" in metadata:
                values["callbacks"] = _unpickled(metadata["serialized_callbacks"], "callbacks")
            if "serialized_functions" in metadata:
                values["arbitrary_params_dict"] |= _unpickled(metadata["serialized_functions"], "functions")
            if _INITIAL in metadata:
                document = reader.parquet(f"{path}/{metadata[_INITIAL]}").collect()[0][0]
                values["xgb_model"] = Booster(model_file=document.encode())
        # These two are how Spark has its own readers restore a stage. `set` would refuse None.
        stage._resetUid(metadata["uid"])
        return stage._set(**{name: value for name, value in values.items() if stage.hasParam(name)})
