"""Renders self-contained HTML pages. Each page's template extends `base.html.jinja`, which has the style."""

import jinja2

from bpr_stream.text.safe import printable


def render_page(package: str, template: str, /, **variables: object) -> str:
    """`template` is a file of that package."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each, "") for each in (package, __name__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters |= {"percent": "{:.1%}".format, "thousands": "{:,}".format}
    return environment.get_template(template).render(variables)


def _shown(value: object) -> object:
    """Escape unprintable characters in any text that is not yet markup, since it may come from events."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
