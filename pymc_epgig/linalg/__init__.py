"""Linear algebra that the engines share: columns, an updated Cholesky factor, Newton's method."""
