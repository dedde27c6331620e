"""What kbackup is measured against. Each runs as a process, and prints its count of objects."""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import urllib3


def connect(kubeconfig):
    config = json.loads(Path(kubeconfig).read_text())
    server, token = config["clusters"][0]["cluster"]["server"], config["users"][0]["user"]["token"]
    pool = urllib3.PoolManager(ca_certs=str(Path(kubeconfig).with_name("ca.crt")), maxsize=16)

    def request(method, path, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
        response = pool.request(method, server + path, body=body, headers=headers, timeout=300)
        assert response.status < 300, response.data
        return response.data

    return request


def read_floor(kubeconfig, *paths, threads=4):
    """Every type by a few threads, in pages of 500, with the bytes thrown away."""
    request = connect(kubeconfig)

    def drain(path):
        count, token = 0, ""
        while True:
            page = request("GET", f"{path}?limit=500&continue={token}")
            count += page.count(b'"resourceVersion":"') - 1
            ends = page[:1000] + page[-1000:]
            token = ends.partition(b'"continue":"')[2].partition(b'"')[0].decode()
            if not token:
                return count

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(drain, paths))


def distant_read_floor(kubeconfig, *paths):
    return read_floor(kubeconfig, *paths, threads=16)


def write_floor(kubeconfig, requests_file):
    """Bare POSTs of ready-made bodies from 16 threads. A blank line ends a wave."""
    request, count = connect(kubeconfig), 0
    with ThreadPoolExecutor(16) as pool:
        for wave in Path(requests_file).read_text().split("\n\n"):
            posts = (line.split(" ", 1) for line in wave.splitlines())
            count += sum(pool.map(lambda post: bool(request("POST", *post)), posts))
    return count


def second_call(kubeconfig, store, writer_key, *paths):
    """Prints the median seconds of the floor, as a process and as a call, and of a backup call."""
    import statistics
    import subprocess
    import time

    import kbackup

    floor = [sys.executable, __file__, "read_floor", kubeconfig, *paths]
    calls = {
        "floor's process": lambda: int(subprocess.check_output(floor)),
        "floor": lambda: read_floor(kubeconfig, *paths),
        "backup": lambda: (
            kbackup.backup(
                store, cluster=kbackup.Cluster(kubeconfig), writer_key=writer_key
            ).object_count
        ),
    }
    seconds, counts = {name: [] for name in calls}, set()
    for _ in range(10):
        for name, call in calls.items():
            started = time.perf_counter()
            counts.add(call())
            seconds[name].append(time.perf_counter() - started)
    assert len(counts) == 1, counts
    return json.dumps([statistics.median(each[1:]) for each in seconds.values()])


def official_client(kubeconfig, *type_ids):
    """The plain script that one would write first."""
    import gzip
    import tempfile

    import kubernetes

    with tempfile.TemporaryDirectory() as folder, gzip.open(f"{folder}/out.gz", "wt", 6) as out:
        api = kubernetes.config.new_client_from_config(kubeconfig, persist_config=False)
        client = kubernetes.dynamic.DynamicClient(api, cache_file=f"{folder}/discovery")
        count = 0
        for api_version, kind in (text.split(":") for text in type_ids):
            resource, token = client.resources.get(api_version=api_version, kind=kind), None
            for _ in itertools.count():
                page = resource.get(limit=500, _continue=token).to_dict()
                count += sum(bool(out.write(json.dumps(item) + "\n")) for item in page["items"])
                if not (token := page["metadata"].get("continue")):
                    break
        return count


def one_object(store, name, identity):
    """Prints the seconds for one object, start-up aside, and the chunks fetched."""
    import time

    import kbackup
    import kbackup.stores

    opened, fetched = kbackup.stores.open_store(store), []
    kbackup.open(opened, name, identity=identity)
    fetch = opened.open
    opened.open = lambda key: fetched.append(key) or fetch(key)
    started = time.perf_counter()
    kbackup.open(opened, name, identity=identity).get(
        "deployment/deployment-7", namespace="bench-0003"
    )
    return json.dumps([time.perf_counter() - started, sum("/0" in key for key in fetched)])


def choosing(*stores):
    """Prints each store's median seconds for `latest`, its listing apart, and the records read."""
    import statistics
    import time

    import kbackup
    import kbackup.stores

    fetched = []

    def listed_once(url):
        store = kbackup.stores.open_store(url)
        fetch, list_keys = store.open, store.list
        store.open = lambda key: fetched.append(key) or fetch(key)
        started = time.perf_counter()
        commits = list(list_keys("commits/"))
        store.list = lambda prefix: iter(commits) if prefix == "commits/" else list_keys(prefix)
        return store, {"listing": time.perf_counter() - started}

    def measure(call, store):
        fetched.clear()
        started = time.perf_counter()
        call(store)
        return time.perf_counter() - started, sum(key.startswith("commits/") for key in fetched)

    opened = [listed_once(url) for url in stores]
    rounds = [[measure(kbackup.open, store) for store, _ in opened] for _ in range(31)]
    for (store, figures), runs in zip(opened, zip(*rounds, strict=True), strict=True):
        figures["latest"] = statistics.median(seconds for seconds, _ in runs)
        figures["latest records"] = max(records for _, records in runs)
        figures["status records"] = measure(kbackup.status, store)[1]
    return json.dumps([figures for _, figures in opened])


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
