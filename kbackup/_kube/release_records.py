"""Reading the record that Helm keeps of a revision."""

import base64
import gzip
import json
import zlib

import yaml

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, key_of


def rendered_by(record: Manifest) -> list[Key]:
    """List a revision's objects, as its chart wrote them. An unreadable record has none."""
    try:
        packed = base64.b64decode(record["data"]["release"])
        if record["kind"] == "Secret":
            packed = base64.b64decode(packed)
        text = json.loads(gzip.decompress(packed))["manifest"]
        found = yaml.load_all(text, yaml.BaseLoader)
        return [key_of(each) for each in found if each and dig(each, "metadata", "name")]
    except (KeyError, ValueError, EOFError, OSError, zlib.error, yaml.YAMLError):
        return []
