"""Writing YAML in which every string stays a string for kubectl."""

import re
from typing import Any

import yaml

# PyYAML leaves these unquoted, but kubectl reads them as booleans and numbers.
_LOOKS_TYPED = re.compile(r"[yYnN]|[-+.0-9].*|<<", re.DOTALL)
# Other line breaks than \n would not survive a block scalar.
_UNSAFE_IN_BLOCK = re.compile("[\r\x85\u2028\u2029]")


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    style = None
    if _UNSAFE_IN_BLOCK.search(text):
        style = '"'
    elif "\n" in text:
        style = "|"
    elif _LOOKS_TYPED.fullmatch(text):
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(value: Any, sort_keys: bool = True) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=sort_keys, width=1 << 30)
