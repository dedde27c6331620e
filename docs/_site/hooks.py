"""MkDocs hooks that fill in the generated pages.

`<!-- generated: NAME -->` and the rest of its page are replaced. That rest is for those who read
the page as a file.
"""

import re
from pathlib import Path

from cyclopts.docs.markdown import generate_markdown_docs

from kbackup._cli.command_table import COMMANDS, PRINT_NAMES, build_app

_ROOT = Path(__file__).parents[2]
# The API and the changelog name everything, and would hide the guides.
_SEARCH_BOOSTS = {"api": 0.3, "changelog": 0.3, "troubleshooting": 2}
_MARK = re.compile(r"<!-- generated: (\w+) -->.*", re.DOTALL)
_OPTION = re.compile(r"(?m)^(\* `[^`]+`: )(.*?)((?: +\*+\[[^]]*\]\*+)*)$")
_LONE_DASH = re.compile(r'\N{EN DASH}\s*<div class="doc-md-description">\s*</div>')
_PRIVATE_TOOLTIP = re.compile(r' title="kbackup(\.\w+)*\._[^"]*"')


def on_page_markdown(markdown, page, **_):
    if boost := _SEARCH_BOOSTS.get(page.file.name):
        page.meta["search"] = {"boost": boost}
    parts = {"commands": _commands, "changelog": _changelog}
    return _MARK.sub(lambda mark: parts[mark[1]](), markdown)


def on_post_page(html, **_):
    """Drop mkdocstrings' tooltips that name private modules, and its dashes before no text."""
    return _LONE_DASH.sub("", _PRIVATE_TOOLTIP.sub("", html))


def _changelog():
    _title, text = (_ROOT / "CHANGELOG.md").read_text().split("\n", 1)
    return text.replace("](docs/", "](../")


def _commands():
    return "\n\n".join(map(_command, COMMANDS))


def _command(name):
    """Describe one command.

    cyclopts' MkDocs plugin takes a single app, but only an app that is built for one command has
    that command's full description and its examples.
    """
    app = build_app(name)
    text = generate_markdown_docs(
        app, commands_filter=[name], no_root_title=True, generate_toc=False
    )
    if name not in PRINT_NAMES:
        text = text.replace("table, json, yaml, name]", "table, json, yaml]")
    # Help is plain text, in which *.tmp is no emphasis.
    text = _OPTION.sub(lambda m: m[1] + re.sub(r"[*<\[]", _entity, m[2]) + m[3], text)
    text = text.replace("```console", "```text")
    if examples := re.sub(r"(?m)^  ", "", app.help_epilogue.partition("\n")[2]):
        text = f"{text}\n\n**Examples**:\n\n```sh\n{examples}\n```"
    return f"## kbackup {name}\n\n{text}"


def _entity(found):
    return f"&#{ord(found[0])};"
