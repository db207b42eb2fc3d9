"""Saving and loading models, as XGBoost's JSON or UBJSON."""

import os
import re
import warnings

from hornbeam.errors import XGBoostError
from hornbeam.model import jsontext, ubjson, ubjson_reading
from hornbeam.model.document import invalid, require
from hornbeam.model.extensions import features_needing_offsets, features_needing_rules
from hornbeam.model.limits import MAX_FILE_SIZE
from hornbeam.model.model import Model
from hornbeam.model.reading import read_model
from hornbeam.model.writing import write_model
from hornbeam.runtime.files import PathLike, write_atomically

_ENCODERS = {"json": jsontext.encode, "ubj": ubjson.encode}
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?(\s*\{\s*["}])')
_UBJSON_START = re.compile(rb"\{[iUIlL#]")
_OTHER_STARTS = {
    "LightGBM": re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:tree\s*\n|\{\s*"name"\s*:\s*"tree")'),
    "CatBoost": re.compile(
        rb'CBM1|(?:\xef\xbb\xbf)?\s*\{\s*"(?:ctr_data|features_info|model_info|oblivious_trees|scale_and_bias)"'
    ),
}


def to_bytes(model: Model, raw_format: str = "ubj", *, warn: bool = True) -> bytearray:
    """Pass `warn=False` for bytes that only hornbeam will read, as in a pickle."""
    if raw_format not in _ENCODERS:
        raise XGBoostError(f"Unknown model format {raw_format!r}: raw_format is `ubj` or `json`.")
    try:
        content = _ENCODERS[raw_format](write_model(model))
    except UnicodeEncodeError as error:
        raise XGBoostError(f"A name, category or attribute is not valid Unicode: {error.reason}.") from None
    # Other libraries refuse a file with derived features, so they cannot misread it.
    if warn and not model.n_derived_features and (features := features_needing_offsets(model)):
        warnings.warn(
            f"This model has float64 offsets (features: {model.schema.describe(features)}). hornbeam reloads "
            "it exactly, but other libraries work at float32 resolution and may predict differently.",
            UserWarning,
            stacklevel=3,
        )
    if warn and (features := features_needing_rules(model)):
        warnings.warn(
            f"This imported model reads feature {model.schema.describe(features)} in float64, or as "
            "categories that are not codes. hornbeam reloads it exactly, but other libraries may predict "
            "differently.",
            UserWarning,
            stacklevel=3,
        )
    return content


def other_library_of(content: bytes | bytearray) -> str | None:
    """The library whose model file this is, if `import_model` reads it."""
    return next((name for name, start in _OTHER_STARTS.items() if start.match(content)), None)


def from_bytes(content: bytes | bytearray | memoryview) -> Model:
    """A checked model, whichever of the two formats it is in."""
    if isinstance(content, memoryview):
        content = bytes(content)
    require(content, "it is empty")
    _check_size(len(content))
    if _UBJSON_START.match(content):
        return read_model(ubjson_reading.decode(content))
    if library := other_library_of(content):
        raise XGBoostError(
            f"This is a {library} model. `hornbeam.import_model(file)` converts it, and the result's "
            "`save_model` writes a file that loads here."
        )
    if start := _JSON_START.match(content):
        return read_model(jsontext.decode_model(content[start.start(1) :] if start.start(1) else content))
    if content.startswith(b"\x80"):
        raise invalid("it looks like a pickle, which only pickle.load reads")
    if content.startswith((b"booster[", b"[\n")):
        raise invalid("it looks like the output of dump_model, which cannot be loaded. Use save_model")
    raise invalid("it is neither JSON nor UBJSON. XGBoost 3.0 or earlier can convert the old binary format")


def save(model: Model, path: PathLike, *, warn: bool = True) -> None:
    """Write JSON if the name ends in `.json`, otherwise UBJSON. A failure leaves the old file intact."""
    extension = _extension(path)
    if extension not in _ENCODERS:
        message = "Saving model in the UBJSON format, as the file name ends in neither `.json` nor `.ubj`."
        warnings.warn(message, UserWarning, stacklevel=3)
    content = to_bytes(model, extension if extension in _ENCODERS else "ubj", warn=warn)
    try:
        write_atomically(path, content)
    except OSError as error:
        raise ModelFileError(f"Cannot save the model to {os.fspath(path)}: {error.strerror}.") from error


def read_file(path: PathLike) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            _check_size(os.fstat(file.fileno()).st_size)
            return file.read()
    except OSError as error:
        raise ModelFileError(f"Opening {os.fspath(path)} failed: {error.strerror}.") from error


def load(path: PathLike) -> Model:
    content = read_file(path)
    try:
        model = from_bytes(content)
    except XGBoostError as error:
        raise XGBoostError(f"{os.fspath(path)}: {error}") from None
    if (extension := _extension(path)) not in _ENCODERS:
        found = "JSON" if _JSON_START.match(content) else "UBJSON"
        message = f"Unknown file format: `{extension}`. Using {found}, going by the content."
        warnings.warn(message, UserWarning, stacklevel=3)
    return model


class ModelFileError(XGBoostError, OSError):
    """The system refused a file. XGBoost's callers catch the first base class, and others the second."""


def _extension(path: PathLike) -> str:
    return os.path.splitext(path)[1][1:].lower()


def _check_size(size: int) -> None:
    require(size <= MAX_FILE_SIZE, f"it is larger than the limit of {MAX_FILE_SIZE} bytes")
