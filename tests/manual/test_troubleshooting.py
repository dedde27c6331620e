"""The troubleshooting page quotes messages that the product still has."""

import ast
import re

from tests.manual.pages import ROOT

# The source inserts these words into a sentence, where the page spells them out.
INSERTED = (
    "The backup",
    "Nothing was saved",
    "was taken from another cluster",
    "safety backup",
    "KBACKUP_VOLUME_PASSWORD",
    "KBACKUP_PASSPHRASE",
    "complete backup",
    "no identity was given",
    "--prune deletes objects",
    "restore is partial",
)
BETWEEN_PHRASES = "|".join([r"'?<[^>]*>'?", r"\.\.\.", r"(?<=\.) ", r"\n", *INSERTED])


def strings_in_source():
    for file in [*(ROOT / "kbackup").rglob("*.py"), *(ROOT / "plugins").rglob("*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_each_quoted_message_is_in_the_source():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    quoted = "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
    phrases = {phrase.strip(" .,:") for phrase in re.split(BETWEEN_PHRASES, quoted)}
    source = "\n".join(strings_in_source())
    assert len(phrases) > 50
    assert [phrase for phrase in sorted(phrases) if phrase not in source] == []
