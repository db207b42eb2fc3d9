"""Every public name documents its parameters, and the examples in docstrings run."""

import contextlib
import doctest
import enum
import importlib.util
import inspect
import re

import pytest

MODULES = [
    "",
    ".callback",
    ".collective",
    ".config",
    ".dask",
    ".interpret",
    ".objective",
    ".onnx",
    ".plotting",
    ".sklearn",
    *([".spark"] if importlib.util.find_spec("pyspark") else []),
]
MAIN = [
    "AutoClassifier",
    "AutoRegressor",
    "Booster",
    "DMatrix",
    "XGBClassifier",
    "XGBRanker",
    "XGBRegressor",
    "cv",
    "train",
]


def is_ours(member):
    return (getattr(member, "__module__", None) or "").startswith("hornbeam")


def public_names():
    """Each class, function, method and property once, however many classes inherit it."""
    found = {}
    for module in (importlib.import_module(f"hornbeam{suffix}") for suffix in MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value) and is_ours(value):
                found.setdefault(value, name)
            for attribute, member in inspect.getmembers(value) if inspect.isclass(value) else ():
                function = (
                    member.fget if isinstance(member, property) else getattr(member, "__func__", member)
                )
                if not attribute.startswith("_") and inspect.isfunction(function) and is_ours(function):
                    found.setdefault(
                        member if isinstance(member, property) else function, f"{name}.{attribute}"
                    )
    return {name: value for value, name in found.items()}


PUBLIC = public_names()
EXAMPLES = {name: value.__doc__ for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")}


def documented_parameters(text):
    sections = re.findall(r"Parameters\n-{10}\n(.*?)(?=\n[\w ]+\n-{3}|\Z)", text, re.DOTALL)
    entries = re.findall(r"^\S[^:\n]*", "\n".join(sections), re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(entries)))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_documents_its_parameters(name):
    value = PUBLIC[name]
    text = inspect.getdoc(value)
    assert text
    if not isinstance(value, property | enum.EnumType):  # an enum's signature is Python's own
        wanted = set(inspect.signature(value).parameters) - {"self", "cls"}
        assert wanted - documented_parameters(text) == set()


def test_the_main_names_have_examples():
    assert set(MAIN) <= EXAMPLES.keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path):
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], {}, name, None, None)
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), []
    with contextlib.chdir(tmp_path):
        failed = runner.run(example, out=report.append).failed
    absent = re.search(r"(?:No module named '|needs )(graphviz|matplotlib|onnx|xgboost)\b", "".join(report))
    if absent:
        pytest.skip(f"needs {absent[1]}")
    assert not failed, "".join(report)
