import pytest

from benchmarks.__main__ import COMMAND, PAGES, replace_tables
from benchmarks.tables import medians, print_table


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
