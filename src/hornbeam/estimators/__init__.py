"""The XGBoost-named estimators, which users import from `hornbeam.sklearn`."""
