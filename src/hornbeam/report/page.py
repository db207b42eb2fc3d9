"""The report: one HTML page that needs no other file, no network and no script."""

import functools
import html
from dataclasses import dataclass, field
from typing import Any

from hornbeam.report import diagnostics
from hornbeam.report.axes import SIZE
from hornbeam.report.effects import effects_on
from hornbeam.report.evaluation import Evaluation, evaluate
from hornbeam.report.explanation import Explanation, explain
from hornbeam.report.learning import learning_curves
from hornbeam.report.subjects import subject_of
from hornbeam.runtime.files import PathLike, write_atomically
from hornbeam.runtime.optional import needs

_MOST_OUTPUTS = 10


@dataclass(frozen=True, eq=False)
class Report:
    """A report's page and the numbers behind it. A notebook shows it as a cell's result.

    Attributes
    ----------
    evaluation : Evaluation
        What `evaluate` gives for the rows.
    explanation : Explanation
        What `explain` gives for the rows.
    html : str
        The page.
    """

    __module__ = "hornbeam.report"

    evaluation: Evaluation
    explanation: Explanation = field(repr=False)
    html: str = field(repr=False)

    def save(self, path: PathLike) -> None:
        """Write the page. A failure leaves an earlier file intact.

        Parameters
        ----------
        path : str or path
            The file, whose name usually ends in `.html`.
        """
        write_atomically(path, self.html.encode())

    def _repr_html_(self) -> str:
        # A frame keeps the notebook's styles, and its typesetting of $...$, away from the page.
        return (
            f'<iframe sandbox srcdoc="{html.escape(self.html)}" title="Model report" '
            'style="width: 100%; height: 900px; border: 0"></iframe>'
        )


def make_report(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    title: str = "Model report",
    max_rows: int | None = None,
    held_out: bool = True,
) -> Report:
    """Make one self-contained HTML page of a model's metrics, diagnostics and SHAP values.

    Parameters
    ----------
    model : estimator or Booster
        A fitted model.
    X : array-like, sparse matrix, data frame or DMatrix
        Rows that it was not trained on. A `DMatrix` brings its own labels, weights, offsets and queries.
    y : array-like, optional
        Their labels.
    sample_weight : array-like, optional
        Each row's weight, or for a ranker each query's. SHAP values are not weighted.
    base_margin : array-like, optional
        The rows' offsets. Required if the model was trained with a `base_margin`.
    qid : array-like, optional
        Each row's query, for a ranker, unless `X` has a `qid` column.
    title : str, default="Model report"
        The page's heading.
    max_rows : int, optional
        The number of rows to explain, as for `explain`. The metrics use every row.
    held_out : bool, default=True
        False if these are the training rows. The page then says so.

    Returns
    -------
    Report
        The page, which `save` writes and a notebook shows.

    Examples
    --------
    >>> import hornbeam, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> model = hornbeam.XGBClassifier(n_estimators=10).fit(X[:300], X[:300, 0] > 0)
    >>> report = hornbeam.make_report(model, X[300:], X[300:, 0] > 0)
    >>> report.evaluation.metrics["auc"] > 0.9
    True
    """
    subject = subject_of(model)
    X, qid = subject.without_queries(X, qid)
    evaluation = evaluate(model, X, y, sample_weight=sample_weight, base_margin=base_margin, qid=qid)
    explanation = explain(model, X, max_rows=max_rows)
    outputs, confusion = range(len(explanation.outputs))[:_MOST_OUTPUTS], None
    if subject.classes is not None and evaluation.task != "multilabel":
        confusion = diagnostics.confusion(evaluation, subject.classes)
    if evaluation.task == "multiclass":
        outputs = diagnostics.commonest_classes(evaluation, len(explanation.outputs), _MOST_OUTPUTS)
    page = _template().render(
        title=title,
        held_out=held_out,
        validation=subject.validation,
        kind=type(model).__name__,
        model=subject.booster.learner.model,
        n_columns=subject.schema.n_features,
        evaluation=evaluation,
        explanation=explanation,
        curves=learning_curves(subject, X, evaluation.targets, held_out),
        diagnostics=diagnostics.diagnostic_charts(evaluation, explanation.outputs),
        confusion=confusion,
        effects=effects_on(outputs, subject, X, explanation),
    )
    # Half a surrogate pair, as a file name can hold, has no encoding.
    return Report(evaluation, explanation, page.encode(errors="backslashreplace").decode())


def _figure(number: float) -> str:
    """Four significant digits, or the whole number if it is from a thousand to a billion."""
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e9 else f"{number:.4g}"


@functools.cache
def _template() -> Any:
    with needs("`make_report`"):
        import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["SIZE"] = SIZE
    environment.filters |= {"figure": _figure, "commas": "{:,}".format}
    return environment.get_template("page.html")
