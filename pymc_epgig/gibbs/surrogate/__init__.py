"""Gaussian proposals for any likelihood, with their Metropolis correction."""
