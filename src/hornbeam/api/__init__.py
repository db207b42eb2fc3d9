"""XGBoost's interface: the booster, the matrices, `train`, `cv` and the callbacks."""
