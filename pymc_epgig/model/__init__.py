"""One description of a model, from which every sampler works, and its saved form."""
