"""How good a fitted model is on held-out rows, and what drives it: as numbers, or as one HTML page."""

from hornbeam.report.evaluation import Evaluation, evaluate
from hornbeam.report.explanation import Explanation, explain
from hornbeam.report.page import Report, make_report

__all__ = ["Evaluation", "Explanation", "Report", "evaluate", "explain", "make_report"]
