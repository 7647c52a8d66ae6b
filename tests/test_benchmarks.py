import ast

import numpy as np
import pytest

from benchmarks import planted_errors, seeded_fits
from benchmarks.__main__ import COMMAND, PAGES, replace_tables
from benchmarks.same_results import differences
from benchmarks.tables import medians, print_table
from pymc_epgig.families import FAMILIES


def test_printed_tables_replace_the_first_ones_of_a_section(capsys):
    print_table([("job", "speed-up"), (r"a\1", 1234.5678), ("b", 0.12345)])
    section = "Before.\n\n| old |\n|---|\n| 1 |\n\nBetween.\n\n| kept |\n|---|\n"
    assert replace_tables(section, capsys.readouterr().out) == (
        "Before.\n\n| job | speed-up |\n| --- | --: |\n| a\\1 | 1,235 |\n| b | 0.123 |\n"
        "\nBetween.\n\n| kept |\n|---|\n"
    )


def test_each_number_is_its_own_median_over_the_seeds():
    def rows(seed):
        yield "a", [9, 1, 2][seed], [0.5, 0.7, 9.0][seed]

    assert list(medians(rows)) == [("a", 2, 0.7)]


@pytest.mark.parametrize("output", ["nothing\n", "| a |\n\n| b |\n"])
def test_a_command_must_print_tables_that_have_a_place(output):
    with pytest.raises(ValueError, match="its section has 1"):
        replace_tables("| old |\n", output)


@pytest.mark.parametrize("page", sorted(PAGES.glob("*.md")), ids=lambda page: page.stem)
def test_every_command_on_a_page_is_one_that_the_runner_finds(page):
    text = page.read_text(encoding="utf-8")
    assert len(COMMAND.findall(text)) == text.count("python -m benchmarks") > 0


@pytest.mark.parametrize("errors", planted_errors.ROUNDS, ids=lambda errors: errors[0][0])
def test_each_planted_error_finds_its_place_once(errors):
    sources = {}
    for _, _, module, right, wrong in errors:
        path = planted_errors.source_of(planted_errors.ROOT / "pymc_epgig", module)
        before = sources.get(path) or path.read_text("utf-8")
        assert not right or before.count(right) == 1, f"{path.name}: {right}"
        sources[path] = planted_errors.plant(before, right, wrong)
        ast.parse(sources[path])


def test_the_comparison_of_commits_names_each_kind_of_difference():
    old = np.array([1e-12, np.nan, 0.0])
    theirs = dict.fromkeys(["same", "rounded", "moved", "spoilt", "shorter", "gone"], old)
    ours = {"same": old, "rounded": old * (1 + 1e-12), "moved": old * 1.001, "added": old}
    ours |= {"spoilt": old * np.nan, "shorter": old[:1]}
    assert dict(differences(ours, theirs, 1e-9)).keys() == {"moved", "spoilt", "shorter", "gone"}


def test_the_comparison_of_commits_runs_and_has_every_family():
    assert seeded_fits.ESTIMATORS.keys() == FAMILIES.keys()
    first, second = (dict(seeded_fits.results("poisson random sparse")) for _ in range(2))
    assert {label.split()[0] for label in first} == {"em", "gibbs"}
    assert not list(differences(first, second, 0.0))
