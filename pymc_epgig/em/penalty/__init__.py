"""A prior as a penalty on the norms of groups."""
