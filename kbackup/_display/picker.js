// Draws the rows that the kernel sends, and reports clicks. The kernel alone knows what is ticked.
// Names come from the cluster, so they only ever become text nodes.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, text, onclick) {
  return Object.assign(element("button", className, text), { type: "button", onclick });
}

function rowOf(row, send) {
  const made = element("div", "row");
  made.style.marginLeft = `${row.depth * 20}px`;
  if (row.more) {
    made.append(button("more", row.more, () => send({ more: row.id })));
    return made;
  }
  const fold = button("fold", row.open ? "▾" : "▸", () => send({ open: row.id, on: !row.open }));
  fold.style.visibility = row.opens ? "" : "hidden";
  fold.dataset.key = `fold ${row.id}`;
  fold.setAttribute("aria-label", `Open ${row.label}`);
  fold.setAttribute("aria-expanded", row.open);

  const box = element("input", "");
  box.type = "checkbox";
  box.checked = row.ticked === "all";
  box.indeterminate = row.ticked === "some";
  box.dataset.key = `box ${row.id}`;
  box.onchange = () => send({ tick: row.id, on: box.checked });

  const label = element("label", row.branch ? "branch" : "", box, row.label);
  const pills = row.pills.map(([tone, text]) => element("span", `pill ${tone}`, text));
  made.append(element("div", "head", fold, label, ...pills, element("span", "faint", row.remark)));
  for (const [tone, text] of row.lines ?? []) made.append(element("div", `line ${tone}`, text));
  return made;
}

function render({ model, el }) {
  const send = (message) => model.send(message);
  const title = element("b", "title");
  const summary = element("span", "summary");
  const search = element("input", "search");
  search.type = "search";
  search.placeholder = "Filter by name, kind, author or field";
  search.setAttribute("aria-label", search.placeholder);
  let timer;
  search.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => send({ search: search.value }), 200);
  };
  const rows = element("div", "rows");
  const hint = element("div", "faint");
  const code = element("pre", "code");
  const top = element("div", "top", title, summary, search);
  const whole = element("div", "kb-picker tex2jax_ignore mathjax_ignore", top, rows, hint, code);
  // Or JupyterLab takes the keys that are meant for a box as commands for the cell.
  whole.dataset.lmSuppressShortcuts = "true";
  el.append(whole);

  function draw() {
    const state = model.get("state");
    const focused = rows.contains(document.activeElement) && document.activeElement.dataset.key;
    title.textContent = state.title;
    summary.textContent = state.summary;
    rows.replaceChildren(...state.rows.map((row) => rowOf(row, send)));
    if (focused) rows.querySelector(`[data-key="${focused}"]`)?.focus({ preventScroll: true });
    hint.textContent = state.code
      ? "The picker's plan() gives the plan for these. This call picks the same:"
      : "Nothing is written until you apply a plan.";
    code.textContent = state.code;
    code.hidden = !state.code;
  }

  draw();
  model.on("change:state", draw);
  return () => {
    clearTimeout(timer);
    model.off("change:state", draw);
  };
}

export default { render };
