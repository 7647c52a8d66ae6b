"""The map from columns to features: factors, splines, missing values and random effects."""
