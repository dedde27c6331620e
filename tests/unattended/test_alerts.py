"""Dead men's switches, the Pushgateway, a watcher's endpoints and the example rules."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from kbackup._cli.monitoring import metrics
from kbackup.sandbox._processes import free_ports
from tests.support import make
from tests.support.killing import start
from tests.support.kube import eventually
from tests.support.proxy import Proxy

RULES = Path(__file__).parents[2] / "examples/alerts.yaml"


def values(body):
    families = text_string_to_metric_families(body.decode())
    return {s.name.removeprefix("kbackup_"): s.value for each in families for s in each.samples}


def test_only_a_success_pings_and_every_end_is_pushed(source, ns, cli, receiver, store):
    flags = ["--ping", f"{receiver.url}/token", "--cluster-name", "prod"]
    flags += ["--push-gateway", receiver.url.replace("//", "//user:p%40ss@")]

    def sent(status, *arguments):
        receiver.requests.clear()
        assert cli(*arguments, *flags, on=source).status == status
        push, *pings = receiver.requests
        assert [each.path for each in pings] == ([] if status else ["/token"])
        assert (push.method, push.headers["Authorization"]) == ("POST", "Basic dXNlcjpwQHNz")
        return push.path, values(push.body)

    path, good = sent(0, "backup", "one", "-n", ns, "--label", "schedule=hourly")
    assert path == "/metrics/job/kbackup/cluster/prod/command/backup/schedule/hourly"
    assert (good["last_run_success"], good["objects"]) == (1, 3)
    same, bad = sent(2, "backup", "-n", "absent", "--label", "schedule=hourly")
    assert (same, bad["last_run_success"], metrics.LAST_SUCCESS in bad) == (path, 0, False)

    assert sent(0, "verify", "--all")[1]["verify_backups"] == 1
    next(Path(store).glob("data/one/*/000001*")).unlink()
    assert sent(1, "verify", "--all")[1]["verify_failed_backups"] == 1


def test_a_failed_ping_warns_and_keeps_its_url_secret(put, cli, receiver):
    put("one")
    receiver.fault = lambda request: request.answer(404)
    ran = cli("verify", "one", "--ping", f"{receiver.url}/s3cr3t")
    assert (ran.status, "HTTP 404" in ran.err, "s3cr3t" in ran.err) == (0, True, False)
    ran = cli("verify", "one", "--ping", "hc.example.com/s3cr3t")
    assert (ran.status, "s3cr3t" in ran.err) == (2, False)


@pytest.mark.slow
def test_a_watcher_is_unhealthy_while_its_store_is_down(source, ns, minio, receiver):
    (port,) = free_ports(1)

    def get(path):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False)

    def health():
        return (answer := get("/healthz")) and answer.status

    with contextlib.closing(Proxy(minio.endpoint)) as proxy:
        flags = ["--store", minio.url(endpoint=proxy.url), "--kubeconfig", source.kubeconfig]
        flags += ["--listen", f"127.0.0.1:{port}", "--max-delay", "1s", "--ping", receiver.url]
        flags.append("--no-encryption")
        watcher = start("watch", "live", "-n", ns, *flags, "--push-gateway", receiver.url)
        try:
            eventually(lambda: health() == 200 and len(receiver.requests) == 2)
            assert values(get("/metrics").data)["watch_objects"] == 3
            proxy.fault = lambda request: request.answer(403)
            source.create(ns, make.config_map("later"))
            eventually(lambda: health() == 503)
            assert b"waiting for the store" in get("/healthz").data
            proxy.fault = lambda request: False
            eventually(lambda: health() == 200)
        finally:
            watcher.terminate()
            watcher.communicate(timeout=60)
    assert values(receiver.requests[-1].body)["watch_healthy"] == 0


@pytest.mark.extended
def test_the_example_rules_fire_when_they_should(tmp_path):
    assert {*re.findall(r"kbackup_(\w+)", RULES.read_text())} <= metrics._HELP.keys()
    healthy = {
        "series_ok": "1x200",
        "status_ok": "1x200",
        "series_shrunk": "0x200",
        "status_timestamp_seconds": "0+60x200",
        "last_run_success": "1x200",
        "last_success_timestamp_seconds": "0+60x200",
        "verify_last_run_success": "1x200",
        "watch_healthy": "1x200",
        "series_drill_ok": "1x200",
        "series_drill_failed": "0x200",
        "drill_last_run_success": "1x200",
        "drill_last_run_timestamp_seconds": "0x200",
        "watch_covered_timestamp_seconds": "0+60x200",
    }
    cases = [
        ({}, []),
        ({"series_ok": "0x200", "status_ok": "0x200"}, ["SeriesNotOk"]),
        ({"status_ok": "0x200"}, ["StoreNotOk"]),
        ({"series_shrunk": "1x200"}, ["SeriesShrunk"]),
        ({"status_timestamp_seconds": "_x200"}, ["StatusNotRunning"]),
        ({"last_success_timestamp_seconds": "0x200"}, ["BackupStale"]),
        (
            {"last_run_success": "0x200", "last_success_timestamp_seconds": "_x200"},
            ["BackupFailed", "BackupStale"],
        ),
        ({"verify_last_run_success": "0x200"}, ["VerifyFailed"]),
        ({"series_drill_ok": "0x200", "status_ok": "0x200"}, ["SeriesNotDrilled"]),
        ({"series_drill_ok": "_x200", "series_drill_failed": "1x200"}, ["SeriesNotDrilled"]),
        ({"drill_last_run_success": "0x200"}, ["DrillFailed"]),
        ({"drill_last_run_timestamp_seconds": "-700000x200"}, ["DrillFailed"]),
        ({"watch_covered_timestamp_seconds": "0x200"}, ["WatcherBehind"]),
    ]

    def case(changed, firing):
        given = (healthy | changed).items()
        series = [{"series": f'kbackup_{name}{{cluster="a"}}', "values": v} for name, v in given]
        samples = [{"labels": f'{{alertname="Kbackup{each}"}}', "value": 1} for each in firing]
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "3h"}
        expected = [query | {"exp_samples": samples}]
        return {"interval": "1m", "input_series": series, "promql_expr_test": expected}

    tests = {"rule_files": [str(RULES)], "tests": [case(*each) for each in cases]}
    (tmp_path / "tests.yaml").write_text(json.dumps(tests))
    gauges = metrics.as_text([metrics.Sample({"cluster": "a"}, dict.fromkeys(metrics._HELP, 1))])
    for arguments in (
        ["check", "rules", RULES],
        ["test", "rules", tmp_path / "tests.yaml"],
        ["check", "metrics"],
    ):
        done = subprocess.run(
            ["promtool", *arguments], input=gauges, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
