"""The MCMC updates, each of which leaves the posterior unchanged."""
