"""An exact Gibbs sampler for EP-GIG regression, as functions of arrays, state and a generator."""
