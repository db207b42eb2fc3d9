"""Growing one tree from gradient histograms, as in XGBoost (Chen and Guestrin, 2016).

Nothing here reads a row: a back end builds the histograms and divides the rows. Start with `steps.py`.
"""
