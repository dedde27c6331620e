"""Finding the examples in a page of the manual, and putting their output back into it.

- In a `console` block, each line that starts with `$ ` is a command, and its output follows.
- An `sh` or `python` block is a script. A `text` block right below it is its output.
- A command that fails must show a line with `error:`, or have a comment that ends `with status N`.
- `<!-- before: COMMAND -->` is a step that the reader does not see.
- `<!-- not run: WHY -->` above a block leaves it out, as does `# NAME.py` in a block's first line.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_PART = re.compile(
    r"^<!-- before: (?P<hidden>.*?) -->$"
    r"|(?P<skipped>^<!-- not run: [^\n]+ -->\n+)?^```(?P<language>\w+)\n(?P<code>.*?)^```$"
    r"(?:\n+```text\n(?P<output>.*?)^```$)?",
    re.DOTALL | re.MULTILINE,
)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Example:
    command: str
    shown: str | None = None
    """The output that the page shows, if it shows any."""
    span: tuple[int, int] | None = None
    """Where that output stands in the page."""


def examples_in(text):
    return [example for part in _PART.finditer(text) for example in _examples_of(part)]


def _examples_of(part):
    language, code = part["language"], part["code"]
    if part["hidden"]:
        yield Example(f"(set -e; {part['hidden']}\n)")
    elif part["skipped"] or re.match(r"# \w+\.py", code):
        return
    elif language == "console":
        for each in _COMMAND.finditer(code):
            yield Example(each[1], each[2], tuple(part.start("code") + at for at in each.span(2)))
    elif language in ("sh", "python"):
        command = f"python -c {shlex.quote(code)}" if language == "python" else f"(set -e\n{code})"
        yield Example(
            command, part["output"], None if part["output"] is None else part.span("output")
        )


def with_outputs(text, ran):
    """Return the page with what each example has printed. A last line of `...` keeps it short."""
    for example, _, output in reversed(ran):
        if example.span:
            lines, shown = output.splitlines(keepends=True), example.shown.splitlines()
            if shown[-1:] == ["..."] and len(lines) >= len(shown):
                output = "".join(lines[: len(shown) - 1]) + "...\n"
            text = text[: example.span[0]] + output + text[example.span[1] :]
    return text
