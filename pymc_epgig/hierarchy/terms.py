"""The variables of a description's priors: its coefficients and blocks."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_epgig.data.input.tables import listing
from pymc_epgig.hierarchy.coefficients import Affine, Blocks, Coefficients
from pymc_epgig.hierarchy.scales import block_scales
from pymc_epgig.model.description import Description


def coefficients_of(description: Description) -> Coefficients | Blocks:
    """Return the prior of all the coefficients."""
    if not description.blocks:
        return _coefficients(description, np.arange(len(description.unit)), True)
    problem = description.problem
    codes = problem.schema.feature_blocks.clip(0)
    # An unpenalized line goes with the first block, even if its curve is in another.
    codes[problem.kept[~problem.penalized]] = 0
    rows = [np.flatnonzero(codes == k) for k in range(len(description.blocks))]
    parts = zip(description.parts, rows, strict=True)
    return Blocks([_coefficients(part, own, own is rows[0]) for part, own in parts], rows)


def add_blocks(description: Description) -> tuple[TensorVariable, TensorVariable]:
    """Add the blocks' global scales and sparsities. Return both with an entry for every block."""
    model, schema = pm.modelcontext(None), description.problem.schema
    names, features = schema.block_names, np.array(schema.feature_names, dtype=object)
    for name, part in zip(names, description.parts, strict=True):
        if not part.n_groups:
            own = features[schema.feature_blocks == names.index(name)]
            raise ValueError(
                f"The block {name!r} is constant, so it has no effects to learn from. Leave out "
                f"{listing(own.tolist())}, and remove the block."
            )
    # No move spans two blocks, so the chains could not reach a mode that needs both.
    found = np.concatenate([part.problem.kept[part.contrast] for part in description.parts])
    needed = description.problem.kept[description.contrast]
    if len(set(schema.feature_blocks[np.setdiff1d(needed, found)])) > 1:
        raise ValueError(
            f"y depends on the difference of the collinear {listing(features[needed].tolist())}, "
            "which lie in different blocks. Put them in one block, or in unpenalized."
        )
    adaptive = np.array([part.adaptive for part in description.parts])
    medians = np.array([part.global_scale for part in description.parts])
    model.add_coord("block", names)
    scale, sparsity = block_scales("global_scale", medians, adaptive, "block"), pt.zeros(len(names))
    if adaptive.any():
        dim = "block" if adaptive.all() else "adaptive_block"
        model.add_coord(dim, np.array(names)[adaptive].tolist())
        sparsity = sparsity[np.flatnonzero(adaptive)].set(pm.Beta("sparsity", 1, 1, dims=dim))
    return scale, sparsity


def _coefficients(description: Description, features: np.ndarray, leads: bool) -> Coefficients:
    """Return the prior of some features. If it ``leads``, they include all that are not shrunk."""
    problem, family, (mix, sd) = description.problem, description.family, description.free
    # The noise is seldom as large as y's whole spread, nor a class as uncertain as it can be.
    resolution = description.standard_error * (0.5 if family.scaled else 1.5)
    constant = np.flatnonzero(~np.isin(features, problem.kept))
    places, normal = features.searchsorted(problem.kept), Affine(plain=constant)
    direct = normal
    if leads:
        normal = Affine(places[~problem.penalized], mix * sd, plain=constant)
        direct = normal._replace(matrix=mix)
    if leads and len(description.contrast) and not family.axes:
        # NUTS could neither find the mode far from zero nor follow its ridge, so its coordinates
        # are centred and scaled by one step of Newton's method.
        columns, mix = ~description.freed.problem.penalized, description.freed.free[0]
        response, start = description.response, family.start()
        level = np.full(len(response.y), family.fit_intercept(response, start))
        slopes, curvatures = family.derivatives(response, start, level)
        centre = mix @ (mix.T @ problem.products(slopes[None])[0, columns]) / curvatures.sum()
        direct = Affine(places[columns], mix * resolution, centre, constant)
    groups = np.zeros(len(description.unit), dtype=np.intp)
    groups[problem.kept] = problem.groups
    unit, width = description.unit[features], family.basis.shape[1]
    return Coefficients(
        description.prior,
        (len(unit), *family.axes),
        groups[features].repeat(width),
        resolution,
        unit=unit.repeat(width),
        normal=normal.repeated(width),
        direct=direct.repeated(width),
        basis=family.basis if family.axes else None,
    )
