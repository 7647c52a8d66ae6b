import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from pymc_epgig import plots, priors

LAPLACE, NORMAL = (priors.exponential_power(q=q, eta=1) for q in (1, 2))


def curves(plot, members, **options):
    ax = plot(members, Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return [line.get_data() for line in ax.lines], ax


def test_densities_and_penalties():
    (laplace, normal), ax = curves(plots.plot_density, {"$x^2": LAPLACE, "_n": NORMAL}, limit=3)
    np.testing.assert_allclose(laplace[1], stats.laplace.pdf(laplace[0], scale=2))
    np.testing.assert_allclose(normal[1], stats.norm.pdf(normal[0]))
    assert [text.get_text() for text in ax.get_legend().texts] == ["$x^2", "_n"]
    assert ax.get_xlim() == (-3, 3)
    ((b, penalty),), _ = curves(plots.plot_penalty, LAPLACE)
    np.testing.assert_allclose(penalty, abs(b) / 2)


def test_thresholding_rules_with_closed_forms():
    (soft, ridge, pole, _), _ = curves(
        plots.plot_thresholding, [LAPLACE, NORMAL, priors.jeffreys(q=2)], sigma=2, limit=8
    )
    z = soft[0]
    np.testing.assert_allclose(soft[1], np.sign(z) * np.maximum(abs(z) - 2, 0), atol=0.005)
    np.testing.assert_allclose(ridge[1], z / 5, atol=0.005)
    clear = abs(abs(z) - 4) > 0.01
    mode = np.where(abs(z) > 4, (z + np.sign(z) * np.sqrt(abs(z**2 - 16))) / 2, 0)
    np.testing.assert_allclose(pole[1][clear], mode[clear], atol=0.005)


def test_a_pole_does_not_squash_the_figure():
    _, ax = curves(plots.plot_density, priors.ep_gamma(q=1, gamma=0.1, alpha=1), log=False)
    assert ax.get_ylim()[1] < 10


def test_a_pole_leaves_the_frame():
    (_, (b, pole)), ax = curves(plots.plot_density, [NORMAL, priors.ep_gamma(gamma=1)], limit=1e4)
    assert ax.get_ylim()[1] < pole[b == 0][0] < np.inf


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize("limit", [5, 1e3, 1e6])
def test_a_finite_peak_is_drawn_whole(limit, log):
    (_, spike), ax = curves(
        plots.plot_density, [NORMAL, priors.cauchy(lam=1e16)], limit=limit, log=log
    )
    peak, (bottom, top) = stats.cauchy.pdf(0, scale=1e-8), ax.get_ylim()
    assert spike[1].max() == pytest.approx(peak)
    assert bottom < stats.norm.pdf(4) < peak < top <= 2.01 * peak


@pytest.mark.parametrize("wrong", [[], "laplace", priors.laplace, [LAPLACE, None]])
def test_other_objects_are_refused(wrong):
    with pytest.raises(TypeError, match="priors must be"):
        plots.plot_penalty(wrong)
