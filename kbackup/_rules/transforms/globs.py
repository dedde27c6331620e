"""Globs as Velero reads them: with `**`, `?`, `[!a-z]` and `{a,b}`."""

import re

_PART = re.compile(r"\\(?P<escaped>.)|\[(?P<negated>!?)(?P<members>[^]]+)\]|\*\*|.", re.DOTALL)


def compile_glob(glob: str, separator: str = "") -> re.Pattern[str]:
    """Compile a glob for `fullmatch`, or raise ValueError. Only `**` matches the separator."""
    one = f"[^{re.escape(separator)}]" if separator else "."
    wildcards = {"**": ".*", "*": f"{one}*", "?": one, "{": "(?:"}
    expression, depth = "", 0
    for found in _PART.finditer(glob):
        part = found[0]
        if found["members"]:
            members = re.escape(found["members"]).replace(r"\-", "-")
            expression += f"[{'^' if found['negated'] else ''}{members}]"
        elif part == "[":
            raise ValueError(f"the glob {glob!r} lacks a ]")
        elif depth and part in ",}":
            expression += "|" if part == "," else ")"
            depth -= part == "}"
        else:
            expression += wildcards.get(part) or re.escape(found["escaped"] or part)
            depth += part == "{"
    try:
        return re.compile(expression)
    except re.error:
        raise ValueError(f"the glob {glob!r} has an open {{ or a backward range") from None
