"""A first model, on a real table that needs no download."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from hornbeam.estimators.classes import XGBClassifier


def run_demo() -> None:
    features, digits = load_digits(return_X_y=True)
    train_features, test_features, train_digits, test_digits = train_test_split(
        features, digits, test_size=0.2, random_state=0, stratify=digits
    )
    print(
        f"Handwritten digits: {len(train_digits):,} rows to train on, {features.shape[1]} columns, 10 classes"
    )
    model = XGBClassifier(n_estimators=100)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        model.fit(train_features, train_digits)
        seconds.append(time.perf_counter() - start)
    print(f"Trained 100 rounds in {seconds[1]:.3f} s ({seconds[0]:.2f} s the first time, preparing kernels)")
    print(f"Accuracy on {len(test_digits)} held-out rows: {model.score(test_features, test_digits):.1%}")
