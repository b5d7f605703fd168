"""Fill the template, and seal the page with a policy that admits only its own style and script."""

from __future__ import annotations

import base64
import hashlib
import re
from functools import cache

import jinja2

from kernelkiln.components import component_table
from kernelkiln.hardware.compat import COMPAT
from kernelkiln.platforms import PLATFORMS
from kernelkiln.records.catalog import Catalog
from kernelkiln.release.page import hardware
from kernelkiln.release.page.layout import arch_rows, columns_of, releases_of, statuses_of
from kernelkiln.render.templates import BUILT_IN
from kernelkiln.text import count, printable, size_text

_FOLDER = BUILT_IN / "catalog"
_TIMESTAMP = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[T ][0-9:.+Z-]+")
_TITLES = {"ai-dynamo": "Dynamo", "dynamo": "Dynamo", "python": "Python", COMPAT: "CUDA compat"} | {
    n: p.title for n, p in PLATFORMS.items()
}


def page_html(catalog: Catalog) -> str:
    """An index.html, to be saved as UTF-8 beside catalog.json. The same catalog always gives the same text."""
    style, script = ((_FOLDER / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    releases = releases_of(catalog)
    columns = columns_of(releases)
    page = (
        _environment()
        .get_template("page.html.j2")
        .render(
            catalog=catalog,
            releases=releases,
            columns=columns,
            statuses=statuses_of(catalog),
            suggestions=hardware.suggestions(columns),
            search_names=hardware.search_names(columns),
            policy=_policy(style, script),
            style=style,
            script=script,
        )
    )
    return printable(page, keep="\t\n\N{NO-BREAK SPACE}")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "arch_rows": arch_rows,
        "counted": count,
        "day": lambda text: match[1] if (match := _TIMESTAMP.fullmatch(text)) else text,
        "package_title": lambda name: _TITLES.get(name) or component_table(name).get("title", name),
        "size": size_text,
    }
    return environment


def _policy(style: str, script: str) -> str:
    return "; ".join(
        [
            "default-src 'none'",
            f"style-src {_hash_source(style)}",
            f"script-src {_hash_source(script)}",
            # For the icon, without which a browser asks the server for one.
            "img-src data:",
            "base-uri 'none'",
            "form-action 'none'",
            "require-trusted-types-for 'script'",
        ]
    )


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
