"""The prior of a block of shrunk features, and what the user said of its scale."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from pymc_epgig._checks import check_number
from pymc_epgig.data.input.blocks import priors_by_block
from pymc_epgig.priors import AdaptivePrior, ShrinkagePrior, adaptive
from pymc_epgig.priors.default import Prior


def check_prior(prior: Prior | None) -> Prior:
    """Return a prior that can be sampled: the caller's, or the default."""
    if prior is None or isinstance(prior, AdaptivePrior):
        return adaptive()
    if not isinstance(prior, ShrinkagePrior):
        raise TypeError(f"prior must be made by a function in pymc_epgig.priors, not {prior!r}.")
    if not prior.proper:
        raise ValueError(
            f"prior must be proper to have a posterior, but {prior.name} is not. Choose another "
            "prior, or use this one in an EM estimator."
        )
    return prior


@dataclass(frozen=True)
class BlockPrior:
    """What the user asked for one block, or for all the shrunk features.

    Attributes
    ----------
    prior : ShrinkagePrior, AdaptivePrior or None
        None only in a result that was drawn under the default of format 1.
    expected_nonzero, global_scale : float or None
    """

    prior: Prior | None
    expected_nonzero: float | None = None
    global_scale: float | None = None

    @classmethod
    def of(
        cls, prior: Prior | None = None, expected_nonzero: Any = None, global_scale: Any = None
    ) -> Self:
        """Check the user's arguments."""
        if expected_nonzero is not None and global_scale is not None:
            raise ValueError(
                "Give expected_nonzero to guide the global scale or global_scale to fix it, "
                "not both."
            )
        given = {"expected_nonzero": expected_nonzero, "global_scale": global_scale}
        numbers = {k: check_number(k, v, positive=True) for k, v in given.items() if v is not None}
        return cls(check_prior(prior), **numbers)

    @classmethod
    def read(
        cls, blocks: tuple[str, ...], prior: Any, expected_nonzero: Any, global_scale: Any
    ) -> tuple[Self, tuple[Self, ...]]:
        """Return the common prior and each block's. ``prior`` may map blocks to priors."""
        own = priors_by_block(prior, blocks) if isinstance(prior, Mapping) else {}
        if blocks and (expected_nonzero is not None or global_scale is not None):
            raise ValueError(
                "Blocks learn their scales from the data, so expected_nonzero and global_scale "
                "cannot be used with blocks. Leave them out."
            )
        common = cls.of(
            None if isinstance(prior, Mapping) else prior, expected_nonzero, global_scale
        )
        return common, tuple(cls.of(own.get(name, common.prior)) for name in blocks)

    def to_dict(self) -> dict[str, Any]:
        """Return the prior as JSON keeps it."""
        return vars(self) | {"prior": self.prior and asdict(self.prior) | {"name": self.prior.name}}

    @classmethod
    def from_dict(cls, entries: dict[str, Any]) -> Self:
        """Invert :meth:`to_dict`."""
        if prior := entries["prior"]:
            prior = ShrinkagePrior(**prior) if "q" in prior else AdaptivePrior()
        return cls(**entries | {"prior": prior})
