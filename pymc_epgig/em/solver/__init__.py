"""Penalised optimisation along a path: coordinate descent, Newton steps and screening."""
