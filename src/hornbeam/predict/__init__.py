"""Scoring rows with a trained model, and explaining the scores."""
