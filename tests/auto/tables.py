import numpy as np
import pandas as pd


def sales(n_rows, seed=0):
    """A raw frame and a target that depends on a number, its gaps, both kinds of text and the weekday."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=150)
    shop = random.integers(150, size=n_rows)
    X = pd.DataFrame(
        {
            "price": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows)),
            "colour": random.choice(np.array(["red", "grün", "blue", None]), n_rows),
            "shop": [f"shop {each}" for each in shop],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 900, n_rows), "D"),
            "noise": random.normal(size=n_rows),
        }
    )
    y = X.price.fillna(2) + (X.colour == "red") + effects[shop] + 2 * (X.day.dt.day_of_week > 4)
    return X, y.to_numpy() + 0.3 * random.normal(size=n_rows)


def plane(n_rows, seed=0, noise=0.3):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    return X, 2 * X[:, 0] + X[:, 1] + noise * random.normal(size=n_rows)
