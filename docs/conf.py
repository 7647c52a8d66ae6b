"""Sphinx settings. The source folder is the repository's root, so links work there as here."""

import logging
import os
from importlib import metadata
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

# A dependency of the theme would otherwise print every library's INFO messages.
logging.basicConfig(level=logging.WARNING)

project = "pymc_epgig"
release = metadata.version("pymc-epgig")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["docs/**.md", "docs/api/*.rst", "notebooks/*.ipynb", "CHANGELOG.md"]
exclude_patterns = [".*", "**/.*", "build"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

# The build runs the quickstart and the guides, which store no output. The notebooks store theirs.
nb_execution_mode = "force"
nb_execution_excludepatterns = ["notebooks/*"]
nb_execution_in_temp = True
nb_execution_show_tb = True
# Seconds for one cell, which may have to compile the sampler.
nb_execution_timeout = 600
nb_merge_streams = True
# A logged warning, such as that of chains that have not converged, fails the build.
nb_output_stderr = "error"
os.environ["PYTHONSTARTUP"] = str(Path(__file__).with_name("kernel_setup.py"))

templates_path = [str(Path(__file__).parent / "_templates")]
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"


def write_math(writer: HTML5Translator, node: nodes.Element) -> None:
    """Write a formula as MathML, which browsers draw with no script and no network."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    """Register the renderer of formulas."""
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
