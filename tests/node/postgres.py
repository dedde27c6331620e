"""A real PostgreSQL on the node."""

from kbackup._base.threads import poll
from tests.support import make


class Postgres:
    """The StatefulSet and the Service `db`, with the Pod `db-0` and the claim `data-db-0`.

    `annotations` are the Pod's, and `variables` its environment, such as `POSTGRES_DB`.
    """

    pod, claim = "db-0", "data-db-0"

    def __init__(self, node, annotations=None, storage_class=None, **variables):
        self.node, self.annotations = node, annotations or {}
        self.storage_class = storage_class or node.storage_class
        self.variables = {"PGDATA": "/var/lib/postgresql/data/pgdata"} | variables
        self.user = variables.get("POSTGRES_USER", "postgres")
        self.database = variables.get("POSTGRES_DB", self.user)

    def manifests(self):
        # A namespace that still has Pods is looked at again only after half their grace period.
        manifest = make.stateful_set("db", 1, terminationGracePeriodSeconds=5)
        del manifest["spec"]["persistentVolumeClaimRetentionPolicy"]
        (claim,) = manifest["spec"]["volumeClaimTemplates"]
        claim["spec"]["storageClassName"] = self.storage_class
        template = manifest["spec"]["template"]
        template["metadata"]["annotations"] = self.annotations
        template["spec"]["containers"][0] |= {
            "name": "postgres",
            "image": self.node.postgres_image,
            "env": [{"name": name, "value": value} for name, value in self.variables.items()],
            "ports": [{"name": "postgres", "containerPort": 5432}],
            "volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql/data"}],
            # Each command is costly under emulation, so pg_isready runs only until it succeeds.
            "startupProbe": {
                "exec": {"command": ["pg_isready", "-U", self.user, "-d", self.database]},
                "periodSeconds": 2,
                "timeoutSeconds": 60,
                "failureThreshold": 120,
            },
            "readinessProbe": {"tcpSocket": {"port": 5432}, "timeoutSeconds": 60},
        }
        return [make.service("db", [{"port": 5432}], clusterIP="None"), manifest]

    def start(self, namespace):
        """Create it in a namespace that exists, and return its Pod once that is ready."""
        self.node.kube.create(namespace, *self.manifests())
        return self.ready(namespace)

    def ready(self, namespace, seconds=240):
        """Wait until the Pod is ready, and return it."""

        def is_ready():
            pod = self.node.running(namespace, self.pod, seconds)
            return all(each["ready"] for each in pod["status"]["containerStatuses"]) and pod

        found = poll(is_ready, seconds)
        assert found, self.node.kube.run("kubectl", "logs", "-n", namespace, self.pod)
        return found

    def sql(self, namespace, text):
        """The rows, one a line, with `|` between columns. The statements are one transaction."""
        psql = ["psql", "-XqAt", "-U", self.user, "-d", self.database, "-c", text]
        return self.node.exec(namespace, self.pod, *psql).removesuffix("\n")
