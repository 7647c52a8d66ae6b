"""Credible sets: which predictors matter, at a stated error rate."""
