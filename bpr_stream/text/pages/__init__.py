"""Renders self-contained HTML pages, with no script and no style attribute.

base.html.jinja   the frame that each page's template extends
bare.html.jinja   a frame that adds nothing
style.css         the look of every page
parts.html.jinja  macros for headline figures, bars and charts
charts            lays out a chart for its macro
"""

import base64
import hashlib
from functools import cache
from importlib.resources import files

import jinja2

from bpr_stream.text.safe import printable
from bpr_stream.text.titles import readable


def render_page(package: str, template: str, /, is_part: bool = False, **variables: object) -> str:
    """`template` is a file of that package. With `is_part` it gives only the body, for another page to hold."""
    style = stylesheet()
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    frame = "bare.html.jinja" if is_part else "base.html.jinja"
    found = environment_of(package).get_template(template)
    return found.render(variables, frame=frame, stylesheet=style, stylesheet_digest=digest)


@cache
def environment_of(package: str) -> jinja2.Environment:
    """It finds that package's templates, and the shared ones."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each, "") for each in (package, __name__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters |= {"percent": "{:.1%}".format, "thousands": "{:,}".format, "readable": readable}
    return environment


def stylesheet() -> str:
    return files(__name__).joinpath("style.css").read_text("utf-8")


def _shown(value: object) -> object:
    """Escape unprintable characters in any text that is not yet markup, since it may come from events."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
