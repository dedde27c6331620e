"""The views and the picker in a real JupyterLab, in Chromium. Run it with `make test-browser`.

It leaves pictures in build/screenshots, to be looked at. `readme.png` is docs/notebook.png.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from nbformat.sign import NotebookNotary
from nbformat.v4 import new_code_cell, new_notebook, new_output
from playwright.sync_api import expect, sync_playwright

import kbackup
from tests.support import make
from tests.support.kube import eventually

pytestmark = pytest.mark.timeout(900)
expect.set_options(timeout=45_000)

ROOT = Path(__file__).parents[2]
PICTURES = ROOT / "build/screenshots"
HOSTILE = "<img src=x onerror=alert(1)>$x$"
FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
).split()
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
CELLS = {
    "log": "log = kbackup.log(live)\nlog",
    "diff": "diff = kbackup.diff(nightly)\ndiff",
    "picker": "picker = diff.pick()\npicker",
    "plan": "assert eval(picker.code).items == picker.picked.items\npicker.plan()",
    "conflict": 'kbackup.revert(log.only(lambda change: change.author == "cleanup-script"))',
    "interrupt": """
import os, signal
def press_stop(event, pressed=[]):
    if event.stage == "restore" and event.done and not pressed:
        pressed.append(os.kill(os.getpid(), signal.SIGINT))
kbackup.restore(nightly, namespace_map={"blog": "copy"}, namespaces="blog", progress=press_stop)
""".strip(),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def incident(source, folder):
    """Among 500 objects, one namespace is deleted and 20 other objects are edited."""

    def settings(count, apps):
        labels = ({"app": apps[n % len(apps)]} for n in range(count))
        return [make.config_map(f"{of['app']}-{n}", labels=of) for n, of in enumerate(labels)]

    apps = "cart search web stock mail images users reviews orders feed tax admin".split()
    places = ["shop", "payments", "blog"]
    for name in places:
        source.new_namespace(name)
    source.create_many("payments", settings(46, ["ledger", "cards", "refunds"]))
    source.create_many("shop", [make.deployment(app, replicas=1) for app in apps])
    source.create_many("shop", [*settings(120, apps), *(make.secret(app) for app in apps[:4])])
    source.create_many("blog", [*settings(317, ["posts", "comments"]), make.role(HOSTILE)])
    store, where = folder / "store", {"cluster": source.cluster, "namespaces": places}
    nightly = kbackup.backup(store, "nightly", **where)

    def edit(kind, namespace, name, manager, **patch):
        source.patch(kind, namespace, name, patch, manager=manager)

    with kbackup.watch(store, "live", **where) as watch:
        for n in range(3):
            edit("ConfigMap", "blog", f"posts-{2 * n}", "ci", data={"key": f"build {n}"})
            time.sleep(3)  # The timeline needs some quiet time to show.
        for app in apps:
            edit("Deployment", "shop", app, "cleanup-script", spec={"replicas": 0})
        for app in apps[:4]:
            edit("Secret", "shop", app, "cleanup-script", data={"password": make.b64(f"new-{app}")})
        edit("Role", "blog", HOSTILE, HOSTILE, rules=make.role("r", verbs=["list"])["rules"])
        source.delete("Namespace", None, "payments")
        edit("Deployment", "shop", "web", "on-call", spec={"replicas": 2})
        yield kbackup.log(watch.flush()), kbackup.diff(nightly, source.cluster)


@pytest.fixture(scope="module")
def lab(source, folder):
    """The address of a JupyterLab on loopback, with a place for a notebook's name."""
    for name, values in SETTINGS.items():
        path = folder / f"settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    own = "JUPYTER_CONFIG JUPYTER_DATA JUPYTER_RUNTIME JUPYTERLAB_WORKSPACES".split()
    environment = os.environ | {f"{name}_DIR": str(folder / name) for name in own}
    environment |= {
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
        "JUPYTER_TOKEN": token,
        "IPYTHONDIR": str(folder / "ipython"),
        "KUBECONFIG": str(source.kubeconfig),
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += ["--port=0", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:

        def port():
            files = (folder / "JUPYTER_RUNTIME").glob("jpserver-*.json")
            return next((json.loads(f.read_text() or "{}").get("port") for f in files), None)

        try:
            yield f"http://127.0.0.1:{eventually(port, 120)}/lab/tree/{{}}?reset&token={token}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def page(lab):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "This test needs chromium on the PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(viewport={"width": 1250, "height": 2200})
        page.set_default_timeout(60_000)
        page.goto(lab.replace("tree/{}", ""))
        page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
        command(page, "application:toggle-left-area")
        yield page
        browser.close()


def command(page, name, **arguments):
    page.evaluate(
        "async ([n, a]) => { await jupyterapp.commands.execute(n, a) }", [name, arguments]
    )


def open_notebook(page, path, cells, trusted=False):
    kernel = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    if trusted:
        NotebookNotary(data_dir=str(path.parent / "JUPYTER_DATA")).sign(nbformat.read(path, 4))
    opening = "async path => (await jupyterapp.commands.execute('docmanager:open', {path})).id"
    found = page.locator(f"[id='{page.evaluate(opening, path.name)}'] .jp-CodeCell")
    expect(found).to_have_count(len(cells))
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready")
    return found.all()


def run(page, position):
    page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {position}")
    command(page, "notebook:run-cell")


def photograph(page, cells):
    """Take pictures in both themes, and leave the dark one."""
    for theme in ("Light", "Dark"):
        command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        for name, cell in cells.items():
            cell.screenshot(path=PICTURES / f"{name}-{theme.lower()}.png")


def test_an_incident_is_found_picked_and_reverted(incident, page, folder, source):
    start = (
        "import kbackup\nlive, nightly = (kbackup.open('store', n) for n in ('live', 'nightly'))"
    )
    sources = [start, *CELLS.values()]
    found = open_notebook(page, folder / "day.ipynb", [new_code_cell(each) for each in sources])
    cells = dict(zip(CELLS, found[1:], strict=True))
    for position in range(4):
        run(page, position)
    expect(cells["log"]).to_contain_text("Busiest from")
    diff, picker = cells["diff"], cells["picker"]
    expect(diff).to_contain_text("payments, with 46 objects")
    expect(diff).to_contain_text("11 objects")
    for label in ("shop", "cart", "Deployment cart"):
        diff.locator(".branch summary", has_text=label).first.click()
    expect(diff.locator(".branch .lines").filter(visible=True)).to_contain_text("spec.replicas")

    picker.get_by_role("checkbox", name="payments").check()
    picker.get_by_role("button", name="Open shop").click()
    picker.get_by_role("button", name="Open web").click()
    picker.get_by_role("button", name="Open Deployment web").click()
    picker.get_by_role("checkbox", name="Deployment web").press("Space")
    expect(picker.locator(".code")).to_have_text('diff.only("ns/payments", "shop/deployment/web")')
    expect(picker.get_by_role("checkbox", name="shop")).to_have_js_property("indeterminate", True)
    picker.get_by_role("searchbox").press_sequentially("role")
    picker.get_by_role("checkbox", name="Everything that matches").check()
    expect(picker.locator(".code")).to_contain_text(f'"{HOSTILE}"')
    picker.get_by_role("searchbox").fill("")
    picker.get_by_role("button", name="Open shop").wait_for()

    for position in range(4, 7):
        run(page, position)
    expect(cells["plan"].locator(".kb")).to_contain_text("payments, with 46 objects")
    for name, part in (("conflict", "Conflicts"), ("interrupt", "Not tried")):
        outputs = cells[name].locator(".jp-OutputArea-output")
        expect(outputs.last).to_contain_text(part)
        expect(outputs.nth(-2)).to_contain_text("Traceback")
    assert "fail" not in cells["interrupt"].locator(".kb").inner_text().lower()
    replicas = [source.get("Deployment", "shop", n)["spec"]["replicas"] for n in ("cart", "web")]
    assert replicas == [1, 2]
    photograph(page, cells)
    expect(page.locator(".jp-OutputArea img, .jp-OutputArea mjx-container")).to_have_count(0)
    assert make.b64("new-cart") not in page.content()


def test_a_notebook_that_is_not_trusted_keeps_the_timeline_and_the_tree(incident, page, folder):
    outputs = [new_output("display_data", {"text/html": each._repr_html_()}) for each in incident]
    cells = [new_code_cell("", outputs=[output]) for output in outputs]
    log, diff = open_notebook(page, folder / "sent.ipynb", cells)
    expect(log).to_contain_text("Busiest from")
    assert log.locator(".jp-OutputArea style").count() == 0
    # The style sheets of a trusted notebook in another tab would apply to this one too.
    page.locator(".jp-OutputArea style").evaluate_all("all => all.forEach(one => one.remove())")
    bars = log.locator(".lanes div[title] > div")
    heights = [bar.bounding_box()["height"] for bar in bars.all()]
    assert (max(heights), min(heights) < 15) == (30, True)
    expect(bars.first).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
    for label in ("payments", "ledger"):
        diff.locator(".branch summary", has_text=label).first.click()
    expect(diff.get_by_text("ConfigMap ledger-45")).to_be_visible()
    photograph(page, {"untrusted-log": log, "untrusted-diff": diff})


def test_the_saved_notebook_shows_the_incident(page, folder):
    saved = nbformat.read(ROOT / "docs/recovery.ipynb", 4).cells
    cells = [cell for cell in saved if cell.source.startswith(("log =", "diff ="))]
    log, diff = open_notebook(page, folder / "saved.ipynb", cells, trusted=True)
    command(page, "apputils:change-theme", theme="JupyterLab Light")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-name", "JupyterLab Light")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    expect(log.locator(".jp-OutputArea style")).to_have_count(1)
    expect(diff).to_contain_text("payments, with 12 objects")
    diff.locator(".branch summary", has_text="payments").first.click()
    page.mouse.move(0, 0)
    top, bottom = log.bounding_box(), diff.bounding_box()
    both = top | {"height": bottom["y"] + bottom["height"] - top["y"]}
    page.screenshot(path=PICTURES / "readme.png", clip=both)
