"""The real Helm, on a chart with one release named shop."""

import base64
import gzip
import json

SETTINGS = """
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: {{ .Release.Namespace }}
data:
  colour: {{ .Values.colour | quote }}
{{- if .Values.extra }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}
{{- end }}
{{- if .Values.broken }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: Not_A_Name}}
{{- end }}
"""


def packed(release):
    return base64.b64encode(gzip.compress(json.dumps(release).encode())).decode()


def unpacked(text):
    return json.loads(gzip.decompress(base64.b64decode(text)))


class Helm:
    def __init__(self, kube, namespace, folder, templates=None, driver="secret"):
        self.kube, self.namespace, self.driver = kube, namespace, driver
        self.chart = folder / "chart"
        (self.chart / "templates").mkdir(parents=True, exist_ok=True)
        (self.chart / "Chart.yaml").write_text("apiVersion: v2\nname: shop\nversion: 1.0.0\n")
        for name, text in (templates or {"all.yaml": SETTINGS}).items():
            (self.chart / "templates" / name).write_text(text)

    def __call__(self, *arguments):
        return self.kube.run("helm", "-n", self.namespace, *arguments, HELM_DRIVER=self.driver)

    def upgrade(self, *flags, **values):
        settings = (f"--set={name}={value}" for name, value in values.items())
        self("upgrade", "--install", "shop", self.chart, *flags, *settings)

    def history(self):
        revisions = json.loads(self("history", "shop", "-o", "json"))
        return {each["revision"]: each["status"] for each in revisions}

    def colour(self):
        return self.kube.get("ConfigMap", self.namespace, "settings")["data"]["colour"]

    def assert_deployed(self, revision, colour):
        """Helm and the cluster agree."""
        (listed,) = json.loads(self("list", "-o", "json"))
        assert (listed["revision"], listed["status"]) == (str(revision), "deployed")
        assert listed["namespace"] == self.namespace
        assert list(self.history().values()).count("deployed") == 1
        assert json.loads(self("get", "values", "shop", "-o", "json")) == {"colour": colour}
        assert f'colour: "{colour}"' in self("get", "manifest", "shop")
        assert self.colour() == colour
