// The address holds the whole view, as #gpu=h100&cell=...&log=..., so that it can be reloaded, shared and gone back to.

const notice = document.getElementById("notice");
const byAddress = new Map(data.cells.map((cell) => [cell.address, cell]));
const POSITION = /^#cell-(\d+)$/; // As earlier releases linked to a cell.
const wanted = () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
let shownCell = null;
let shownLog = null;

// Opening a cell or a log is a step that Back undoes. A filter is not, or leaving would take a click for each.
function go(changes, { step = false } = {}) {
  const parameters = wanted();
  for (const [name, value] of Object.entries(changes)) value ? parameters.set(name, value) : parameters.delete(name);
  const address = joined("#", location.href.split("#")[0], String(parameters));
  if (step) history.pushState({ opened: changes.log ? "log" : "cell" }, "", address);
  else history.replaceState(null, "", address);
  show();
}

function leave(what) {
  if (history.state?.opened === what) history.back();
  else go({ [what]: "", log: "" });
}

function showFilters(parameters) {
  const before = selects.map((select) => select.value).join("\n");
  const unknown = [];
  for (const select of selects) {
    const value = parameters.get(select.name) ?? "";
    if (![...select.options].some((option) => option.value === value)) {
      select.append(element("option", { value, "data-unknown": "" }, value));
    }
    select.value = value;
    if ("unknown" in select.selectedOptions[0].dataset) unknown.push(select.name);
  }
  if (selects.map((select) => select.value).join("\n") !== before) applyFilters();
  const lacking = ["impl", "change"].filter((name) => parameters.get(name) && !form.elements[name]);
  return [...unknown, ...lacking].map((name) => `This report has no ${name} filter "${parameters.get(name)}".`);
}

function show() {
  const parameters = wanted();
  const notices = showFilters(parameters);
  const position = location.hash.match(POSITION)?.[1];
  const cell = (position ? data.cells[position] : byAddress.get(parameters.get("cell"))) ?? null;
  if (!cell && (position || parameters.get("cell"))) {
    notices.push(`The linked cell (${parameters.get("cell") ?? `number ${position}`}) is not in this report.`);
  }
  notice.textContent = notices.join(" ");
  notice.hidden = !notices.length;

  const log = (cell && logsOf(cell).find(({ path }) => path === parameters.get("log"))) || null;
  if (!log) logViewer.close();
  if (!cell) panel.close();
  else if (cell !== shownCell || !panel.open) {
    fillPanel(cell, position && "This link gives only a position in the report. On another night it meant another cell.");
    if (!panel.open) panel.showModal();
    panel.scrollTop = 0;
  }
  if (log && (log.path !== shownLog || !logViewer.open)) openLog(log);
  [shownCell, shownLog] = [cell, log?.path];
}

for (const [dialog, what] of [[panel, "cell"], [logViewer, "log"]]) {
  // The event comes late, and also where `show` closed the dialog.
  dialog.addEventListener("close", () => !dialog.open && (what === "cell" ? shownCell : shownLog) && leave(what));
}
panel.addEventListener("mousedown", (event) => {
  if (event.clientX < panel.getBoundingClientRect().left) panel.close();
});

const noFilters = Object.fromEntries(["impl", "change", ...selects.map(({ name }) => name)].map((name) => [name, ""]));
form.addEventListener("change", ({ target }) => {
  applyFilters();
  go({ [target.name]: target.value, cell: "" });
});
form.addEventListener("reset", (event) => {
  event.preventDefault();
  selects[0].focus();
  go({ ...noFilters, cell: "" });
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  const { cell, status, cause, change } = event.target.closest("button")?.dataset ?? {};
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    const href = link.getAttribute("href");
    if (href === "#matrix") document.getElementById("matrix").focus();
    else if (href.startsWith("#cell=")) go({ cell: href.slice("#cell=".length) }, { step: true });
    else if (canShowLogs && panel.contains(link)) go({ cell: shownCell.address, log: href }, { step: true });
    else return;
    event.preventDefault();
  } else if (cell) {
    go({ cell: data.cells[cell].address }, { step: true });
  } else if (status) {
    go({ status: form.elements.status.value === status ? "" : status, cause: "", change: "" });
  } else if (cause || change) {
    go({ ...noFilters, cause, change });
    document.getElementById("matrix").focus();
  }
});

addEventListener("popstate", show);
addEventListener("pageshow", show);
form.hidden = !data.cells.length;
fitTables();
show();
