import pytest

from pymc_epgig.__main__ import main
from pymc_epgig._runtime import jit
from pymc_epgig.gibbs.moves.table import CALLED_FOR_BY


def test_compile_reaches_the_moves_that_no_run_of_the_family_makes(capsys):
    main(["compile", "--families", "gaussian"])
    assert "gaussian" in capsys.readouterr().out
    assert CALLED_FOR_BY.keys() <= jit._CALLBACKS.keys()


def test_an_unknown_family_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["compile", "--families", "normal"])
    assert "invalid choice" in capsys.readouterr().err
