"""The report: one HTML page that needs no other file, no network and no script."""

import functools
import html
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hornbeam.errors import XGBoostError
from hornbeam.report import diagnostics
from hornbeam.report.axes import SIZE
from hornbeam.report.description import describe, name_of_target
from hornbeam.report.effects import effects_on
from hornbeam.report.evaluation import Evaluation, assess
from hornbeam.report.explanation import Explanation, explain
from hornbeam.report.intervals import coverage_of
from hornbeam.report.learning import learning_curves
from hornbeam.report.mean_predictions import MeanPredictions
from hornbeam.report.subjects import Subject, subject_of
from hornbeam.report.thresholds import USUAL_THRESHOLD, flagging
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
    threshold : float or None
        With two classes, the page's chosen threshold: a probability above it means the later class.
    """

    __module__ = "hornbeam.report"

    evaluation: Evaluation
    explanation: Explanation = field(repr=False)
    html: str = field(repr=False)
    threshold: float | None = field(default=None, repr=False)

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
    threshold: float | None = None,
    target: str | None = None,
    facts: Mapping[str, Any] | None = None,
) -> Report:
    """Make one self-contained HTML page for a reviewer: what was trained, how well it does, and why.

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
    threshold : float, optional
        With two classes, the probability above which a row is given the later one. The default is 0.5 or, if
        a class has under a fifth of the rows, the threshold with the highest F1 for that class.
    target : str, optional
        The target's name. By default it is that of `y`, if `y` has one.
    facts : dict, optional
        Further lines for the account of what was trained, such as `{"Owner": "Pricing"}`.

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
    threshold = _read_threshold(threshold, subject)
    X, qid = subject.without_queries(X, qid)
    evaluation, amounts = assess(subject, X, y, sample_weight, base_margin, qid)
    explanation = explain(model, X, max_rows=max_rows)
    task, targets, names = evaluation.task, evaluation.targets, explanation.outputs
    outputs = range(len(names))[:_MOST_OUTPUTS]
    if task == "multiclass":
        outputs = diagnostics.commonest_classes(evaluation, len(names), _MOST_OUTPUTS)
    flagged, confusion = None, None
    if subject.classes is not None:
        labels = [str(each) for each in subject.classes] if task == "binary" else names
        flagged = flagging(evaluation, labels, threshold)
        if task == "binary" and threshold is None:
            threshold = flagged.alternatives[0].threshold if flagged else USUAL_THRESHOLD
        if task != "multilabel":
            confusion = diagnostics.confusion(evaluation, subject.classes, threshold)
    means, record = MeanPredictions(subject, X, targets), subject.booster.learner.record
    page = _template().render(
        title=title,
        held_out=held_out,
        subject=subject,
        kind=type(model).__name__,
        model=subject.booster.learner.model,
        description=describe(subject, target or name_of_target(y)),
        more_facts=facts or {},
        evaluation=evaluation,
        total_weight=None if targets.weights is None else targets.weights.sum(dtype=float),
        lacks_weights=targets.weights is None and record is not None and record.has_weights,
        has_offsets=targets.base_margin is not None,
        has_exposure=targets.weights is not None or means.is_per_exposure,
        explanation=explanation,
        amounts=amounts,
        flagged=flagged,
        coverage=coverage_of(model, X, evaluation),
        curves=learning_curves(subject, X, targets, held_out),
        diagnostics=diagnostics.diagnostic_charts(
            evaluation, names, amounts, task == "binary" and flagged is not None and flagged.is_rare
        ),
        confusion=confusion,
        by_class=diagnostics.scores_by_class(evaluation, names)
        if task in ("multiclass", "multilabel")
        else [],
        mistakes=diagnostics.commonest_mistakes(evaluation, names) if task == "multiclass" else [],
        means=means,
        effects=effects_on(outputs, subject, X, explanation, means),
    )
    # Half a surrogate pair, as a file name can hold, has no encoding.
    return Report(evaluation, explanation, page.encode(errors="backslashreplace").decode(), threshold)


def _read_threshold(threshold: Any, subject: Subject) -> float | None:
    if threshold is None:
        return None
    if (
        isinstance(threshold, bool)
        or not isinstance(threshold, numbers.Real)
        or not 0 <= float(threshold) <= 1
    ):
        raise XGBoostError(f"`threshold` must be a probability from 0 to 1, not {threshold!r}.")
    if subject.classes is None or subject.booster.learner.model.n_outputs > 1:
        raise XGBoostError(
            "`threshold` is for a classifier with one probability, for the later of two classes."
        )
    return float(threshold)


def _percent(share: float) -> str:
    """To a tenth of a point, or to two digits where that would round a share to none or all."""
    if not math.isfinite(share):
        return "\N{EN DASH}"
    nearest = min(abs(share), 10 * abs(1 - share))
    digits = min(1 - math.floor(math.log10(100 * nearest)), 4) if 1e-6 < nearest < 0.01 else 1
    return f"{share:,.{digits}%}"


def _figure(number: float) -> str:
    """Four significant digits, or the whole number if it is from a thousand to a billion."""
    if not math.isfinite(number):
        return "\N{EN DASH}" if math.isnan(number) else f"{number}".replace("inf", "\N{INFINITY}")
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
    environment.filters |= {"figure": _figure, "percent": _percent, "commas": "{:,}".format}
    return environment.get_template("page.html")
