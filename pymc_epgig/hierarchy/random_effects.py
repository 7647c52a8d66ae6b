"""The random effects as one PyMC variable, with a transform that lets NUTS mix."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.pytensorf import floatX
from pytensor.tensor import TensorVariable

from pymc_epgig.data.terms.random_effects import pair_names
from pymc_epgig.model.description import Description
from pymc_epgig.model.random_effects import (
    RandomDesign,
    cholesky_of,
    lkj_shapes,
    mix_effects,
    sds_and_correlations,
)


def add_random(description: Description, sigma: Any) -> tuple[TensorVariable, TensorVariable]:
    """Add the random effects. Return the variance that they add to a row, and each row's part."""
    problem, design, model = description.problem, description.random, pm.modelcontext(None)
    groupings, response, dims = design.groupings, problem.response, ("grouping", "observation")
    model.add_coords({"grouping": [g.name for g in groupings], "level": problem.level_labels})
    codes, median = pm.Data("row_level", response.levels, dims=dims), description.usual_noise
    if pairs := pair_names(groupings):
        model.add_coord("pair", pairs)
        scales = pm.HalfCauchy("random_scale", sigma * median, dims="grouping")
        root = cholesky_of(scales, _add_partials(lkj_shapes(groupings)), groupings, pt)
        sds, correlations = sds_and_correlations(design.to_user @ root, groupings)
        pm.Deterministic("random_sd", sds, dims="grouping")
        pm.Deterministic("random_corr", correlations, dims="pair")
        values = pm.Data("row_value", response.level_values, dims=dims)
    else:
        root = pt.diag(pm.HalfCauchy("random_sd", sigma * median, dims="grouping"))
        values = pt.ones(codes.shape)
    family, counts = description.family, np.bincount(design.owner)
    errors = problem.y_scale * description.standard_error * np.sqrt(counts)
    effects = Effects(design, family.basis if family.axes else None, errors).register(root)
    return design.variance(root), (effects[codes].T * values.T).sum(axis=-1).T


def _add_partials(shapes: np.ndarray) -> TensorVariable:
    """Add the partial correlations, each of which has a symmetric beta prior on (−1, 1)."""
    return pm.CustomDist(
        "random_partial",
        floatX(shapes),
        dist=lambda shape, size: 2 * pm.Beta.dist(shape, shape, size=size) - 1,
        support_point=lambda rv, size, shape: pt.zeros_like(shape),
        default_transform=pm.distributions.transforms.Interval(-1.0, 1.0),
        dims="pair",
        class_name="PartialCorrelation",
    )


class Effects(Transform):
    """The normal distribution of the effects in the user's units, and its transform.

    Its parameter is the lower Cholesky factor of the standardised effects' covariance. NUTS sees
    them over a root of their usual posterior covariance. So they are non-centred where the data are
    silent, and centred where they speak.

    Parameters
    ----------
    design : RandomDesign
    basis : ndarray or None
        The contrasts of the classes, if each has its own effects.
    errors : ndarray
        For each entry of the groupings, about the standard error of a standardised effect.
    """

    name = "stretched"

    def __init__(self, design: RandomDesign, basis: np.ndarray | None, errors: np.ndarray) -> None:
        self.groupings, self.basis, self.errors = design.groupings, basis, errors
        self.to_user, self.from_user = design.to_user, design.from_user
        contrasts = () if basis is None else basis.shape[1:]
        self.shape, self.ndim_supp = (len(design.owner), *contrasts), 1 + len(contrasts)
        #: How many free values each entry of the groupings has.
        self.counts = np.bincount(design.owner) * np.prod(contrasts)

    def register(self, root: TensorVariable) -> TensorVariable:
        """Add the variable to the model in context."""
        dims = ("level", "class")[: self.ndim_supp]
        return pm.CustomDist(
            "random_effect",
            root.astype("float64"),
            dist=self._draw,
            logp=self._logp,
            support_point=lambda rv, size, root: pt.zeros_like(rv),
            signature=f"(m,m)->({','.join(dims)})",
            default_transform=self,
            dims=dims,
            class_name="RandomEffects",
        )

    def forward(self, value: TensorVariable, size: Any, root: TensorVariable, *_: Any) -> Any:
        """Return the coordinates that NUTS sees."""
        return self._standardize(self._whitener(root), value).astype(value.dtype)

    def backward(self, value: TensorVariable, size: Any, root: TensorVariable, *_: Any) -> Any:
        """Invert :meth:`forward`."""
        return self._to_user(pt.linalg.inv(self._whitener(root)), value).astype(value.dtype)

    def log_jac_det(self, value: TensorVariable, size: Any, root: TensorVariable, *_: Any) -> Any:
        """Return the log Jacobian determinant of :meth:`backward`."""
        return -self._log_volume(self._whitener(root))

    def _draw(self, root: TensorVariable, size: Any) -> TensorVariable:
        batch = () if pm.distributions.shape_utils.rv_size_is_none(size) else size
        return floatX(self._to_user(root, pm.Normal.dist(shape=(*batch, *self.shape))))

    def _logp(self, value: TensorVariable, root: TensorVariable) -> TensorVariable:
        inverse, axes = pt.linalg.inv(root), tuple(range(-self.ndim_supp, 0))
        terms = pm.logp(pm.Normal.dist(), self._standardize(inverse, value))
        return terms.sum(axis=axes) + self._log_volume(inverse)

    def _whitener(self, root: TensorVariable) -> TensorVariable:
        """Return the upper Cholesky factor of a usual level's posterior precision."""
        inverse = pt.linalg.inv(root)
        return pt.linalg.cholesky(inverse.T @ inverse + np.diag(self.errors**-2)).T

    def _standardize(self, matrix: TensorVariable, value: TensorVariable) -> TensorVariable:
        """Return the standardised effects, by contrast of classes, times a triangular matrix."""
        if self.basis is None:
            return mix_effects(matrix @ self.from_user, value, self.groupings, pt)
        return mix_effects(matrix @ self.from_user, (value @ self.basis).mT, self.groupings, pt).mT

    def _log_volume(self, matrix: TensorVariable) -> TensorVariable:
        """Return the log Jacobian determinant of :meth:`_standardize`."""
        diagonal = pt.diagonal(matrix, axis1=-2, axis2=-1) * self.from_user.diagonal()
        return (self.counts * pt.log(diagonal)).sum(axis=-1)

    def _to_user(self, matrix: TensorVariable, free: TensorVariable) -> TensorVariable:
        """Invert :meth:`_standardize`, given the inverse of its matrix."""
        if self.basis is None:
            return mix_effects(self.to_user @ matrix, free, self.groupings, pt)
        return mix_effects(self.to_user @ matrix, free.mT, self.groupings, pt).mT @ self.basis.T
