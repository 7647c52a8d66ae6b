"""K-fold cross-validation of a posterior."""
