"""Tables larger than memory, reduced where they lie. Dask is imported only once one is given."""
