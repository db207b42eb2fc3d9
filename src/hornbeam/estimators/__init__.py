"""The parts of the scikit-learn estimators, whose classes are in `hornbeam.sklearn`."""
