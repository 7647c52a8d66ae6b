"""The moves of the random effects and of their covariance."""
