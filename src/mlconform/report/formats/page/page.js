"use strict";
// Text from a report reaches the page only as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const panel = document.getElementById("panel");
const form = document.getElementById("filters");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const cellOf = (chip) => data.cells[chip.dataset.cell];
const tables = all(".matrix table");
const chips = all(".matrix td .chip");

function element(tag, attributes, ...children) {
  const isSvg = ["svg", "polygon", "polyline", "circle", "line", "title"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(3).filter(Boolean));
  return node;
}

const joined = (separator, ...parts) => parts.filter(Boolean).join(separator);
const number = (value) =>
  value.toLocaleString("en", Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
const place = (cell) => joined(" ", cell.gpu, cell.card !== undefined && `#${cell.card}`, cell.host && `at ${cell.host}`);
const statusChip = (status) => element("span", { class: `chip ${status}` }, status);
const muted = (text) => text && element("p", { class: "muted" }, text);
const bullets = (items) => items?.length > 0 && element("ul", {}, items.map((item) => element("li", {}, item)));

function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (minutes < 60) return `${minutes} min ${Math.round(seconds) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function section(title, ...children) {
  const content = children.flat(3).filter(Boolean);
  return content.length > 0 && [element("h3", {}, title), content];
}

function facts(pairs) {
  const rows = pairs.filter(([, value]) => value).map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return rows.length > 0 && element("dl", { class: "facts" }, rows);
}

// A cell's panel

function stageTable(stages, cell) {
  const row = (stage) => {
    const remarks = joined(
      "\n",
      stage.cached && "cached",
      stage.shared && `shared with ${stage.shared}`,
      stage.batch && `batch size ${stage.batch}`,
      stage.reason !== cell.reason && stage.reason,
      ...(stage.notes ?? []).filter((note) => note !== cell.reason),
    );
    return element("tr", {},
      element("th", { scope: "row" }, stage.name),
      element("td", {}, statusChip(stage.status)),
      element("td", { class: "number" }, stage.seconds !== null && duration(stage.seconds)),
      element("td", {}, stage.log && element("a", { href: stage.log, "aria-label": `${stage.name} log` }, "log")),
      element("td", { class: "muted" }, remarks));
  };
  return stages && element("table", {}, stages.map(row));
}

function evidence(cell) {
  const lines = (cell.stages ?? []).flatMap((stage) => stage.evidence ?? []);
  const shown = lines.map(([line, text], index) => [index > 0 && "\n", element("span", {}, `${line}: `), text]);
  return lines.length > 0 && element("pre", {}, shown);
}

function command(text) {
  const block = element("pre", {}, text);
  const button = element("button", { class: "plain copy", "aria-live": "polite" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard API.
      getSelection().selectAllChildren(block);
      button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    }
  };
  return element("div", { class: "command" }, block, button);
}

function loadgen({ verdict, valid, queries, figures = [], remarks, summary }) {
  const printed = valid !== undefined && `LoadGen printed ${valid ? "VALID" : "INVALID"}`;
  return [
    facts([
      ["Verdict", joined("; ", verdict, printed)],
      ["Queries", queries !== undefined && number(queries)],
      ...figures.map(([name, value, unit]) => [name, `${number(value)} ${unit}`]),
      ["Log", summary && element("a", { href: summary }, "mlperf_log_summary.txt")],
    ]),
    bullets(remarks),
    muted(figures.length > 0 && "From a small conformance run: not an MLPerf result."),
  ];
}

function telemetry(gpu) {
  const reading = (value, unit) => value !== undefined && `${number(value)} ${unit}`;
  const peaks = joined(
    " · ",
    reading(gpu.peak_memory_mib, "MiB"),
    reading(gpu.peak_power_watts, "W"),
    reading(gpu.peak_temperature_celsius, "°C"),
    gpu.throttling && `throttled: ${gpu.throttling.join(", ")}`,
  );
  return peaks && element("p", {}, peaks, " ", element("small", {}, gpu.uuid));
}

// The axis starts at zero, so that noise looks like noise.
function plot(title, values, format) {
  const known = values.map((value, night) => ({ value, night })).filter(({ value }) => value !== null);
  const low = Math.min(...known.map(({ value }) => value));
  const high = Math.max(...known.map(({ value }) => value));
  const [width, height] = [260, 52];
  const x = (night) => 4 + (night * (width - 8)) / (values.length - 1);
  const y = (value) => height - (value / high) * (height - 6);
  const range = low === high ? format(low) : `${format(low)} to ${format(high)}`;
  const points = known.map(({ value, night }) => `${x(night)},${y(value)}`).join(" ");
  const dot = ({ value, night }) =>
    element("circle", { cx: x(night), cy: y(value), r: night === values.length - 1 ? 3.5 : 2 },
      element("title", {}, `${data.nights[night]}: ${format(value)}`));
  return element("figure", {},
    element("figcaption", {}, title, " ", element("span", { class: "muted" }, range)),
    element("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}, ${range}` },
      element("line", { x1: 0, x2: width, y1: height, y2: height }),
      element("polygon", { points: `${x(known[0].night)},${height} ${points} ${x(known.at(-1).night)},${height}` }),
      element("polyline", { points }),
      known.map(dot)));
}

function nights({ statuses, retried = [], builds, figures, unit = "" }) {
  const name = unit.endsWith("/s") ? "Throughput" : unit.endsWith("s") ? "Latency" : "LoadGen's first figure";
  const square = (digit, night) => {
    const status = data.statuses[digit];
    const retry = retried.includes(night);
    const label = `${data.nights[night]}: ${status ?? "not in this run"}${retry ? ", on a retry" : ""}`;
    const kind = `chip ${status ?? "gap"} ${retry ? "partial" : ""}`;
    return element("span", { class: kind, role: "img", title: label, "aria-label": label });
  };
  return [
    element("div", { class: "nights" }, [...statuses].map(square)),
    element("small", {}, `${data.nights[0]} to ${data.nights.at(-1)}`),
    element("div", { class: "plots" },
      builds && plot("Build time", builds, duration),
      figures && plot(name, figures, (value) => joined(" ", number(value), unit))),
  ];
}

function fillPanel(cell) {
  const close = element("button", { class: "plain close" }, "Close");
  close.onclick = () => panel.close();
  const note = ([mark, detail]) => (mark === "w" ? detail : joined(" ", data.legend[mark], detail && detail !== cell.reason && `(${detail})`));
  panel.replaceChildren(element("div", {},
    close,
    statusChip(cell.status),
    element("h2", { id: "panel-title" }, `${cell.model} ${cell.scenario} on ${place(cell)}`),
    muted(joined(" · ", cell.impl, cell.variant, cell.batch && `batch size ${cell.batch}`)),
    cell.change && element("p", {}, element("b", {}, `Since the baseline: ${cell.change}`), ` (${cell.since})`),
    section(cell.status === "pass" ? "Result" : joined(": ", "Cause", cell.category),
      cell.reason && element("p", {}, cell.reason), evidence(cell),
      muted(cell.known && `The lab file's known failure: ${cell.known}`), muted(cell.forecast)),
    section("Fix", cell.fix && element("p", {}, cell.fix)),
    section("Notes", bullets(cell.notes?.map(note))),
    section("Rerun", cell.rerun && command(cell.rerun)),
    section("Stages", stageTable(cell.stages, cell)),
    section("Proofs", bullets(cell.proofs)),
    section("Added tests", bullets(cell.checks)),
    section("Earlier attempts", stageTable(cell.attempts, cell)),
    section("History", cell.history && nights(cell.history)),
    section("LoadGen", cell.loadgen && loadgen(cell.loadgen)),
    section("GPU peaks", cell.telemetry?.map(telemetry)),
    section("Cards", !cell.telemetry && muted(cell.uuids?.join(", ")))));
}

function openCell(index) {
  if (!data.cells[index]) return;
  fillPanel(data.cells[index]);
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
  history.replaceState(null, "", `#cell-${index}`);
}

function openLinkedCell() {
  const linked = location.hash.match(/^#cell-(\d+)$/);
  if (linked) openCell(linked[1]);
}

panel.addEventListener("close", () => {
  if (!panel.open) history.replaceState(null, "", location.href.split("#")[0]);
});
panel.addEventListener("mousedown", (event) => {
  if (event.clientX < panel.getBoundingClientRect().left) panel.close();
});
addEventListener("hashchange", openLinkedCell);

// Filters

let picked = {}; // A cause or a kind of change, chosen in the side column.

function applyFilters() {
  const chosen = Object.entries({ ...Object.fromEntries(new FormData(form)), ...picked }).filter(([, value]) => value);
  const matches = (cell) =>
    chosen.every(([name, value]) => (value === "needs attention" ? cell.attention : String(cell[name]) === value));
  let shown = 0;
  for (const chip of chips) {
    setHidden(chip, !matches(cellOf(chip)));
    shown += !chip.hidden;
  }
  tables.forEach(hideEmpty);
  fitTables();
  const total = data.cells.length;
  document.getElementById("shown").textContent = chosen.length ? `${number(shown)} of ${number(total)} cells` : "";
  form.querySelector("[type=reset]").hidden = !chosen.length;
  for (const button of all("[data-status]")) {
    button.setAttribute("aria-pressed", button.dataset.status === form.elements.status.value);
  }
}

function setHidden(node, hidden) {
  if (node.hidden !== hidden) node.hidden = hidden;
}

const visibleChips = (node) => (node ? all(".chip:not([hidden])", node) : []);

function hideEmpty(table) {
  const visible = visibleChips(table);
  const rows = new Set([table.rows[0], ...visible.map((chip) => chip.parentNode.parentNode)]);
  const columns = new Set(visible.map((chip) => chip.parentNode.cellIndex));
  const firstFree = table.querySelector(".glance") ? Infinity : 1;
  for (const row of table.rows) {
    setHidden(row, !rows.has(row));
    [...row.cells].forEach((slot, index) => index >= firstFree && setHidden(slot, !columns.has(index)));
  }
  setHidden(table.closest("section"), !visible.length);
  if (visible.length) makeTabStop(visible[0]);
}

// Where words would need scrolling, a cell shows its symbol alone. Measuring 10,000 cells twice is slow, so estimate.
function fitTables() {
  const [labels, column, denseColumn] = [innerWidth > 640 ? 250 : 130, 128, 30];
  const room = document.getElementById("matrix").clientWidth - labels;
  for (const table of tables) {
    const columns = all("thead th + th:not([hidden])", table).length;
    table.classList.toggle("dense", columns > 1 && columns * column > room);
    table.closest("section").classList.toggle("wider", columns * denseColumn > room);
  }
}

addEventListener("resize", fitTables);
form.addEventListener("change", applyFilters);
form.addEventListener("reset", () => {
  picked = {};
  form.elements[0].focus();
  setTimeout(applyFilters);
});

document.addEventListener("click", (event) => {
  const { cell, status, cause, change } = event.target.closest("button")?.dataset ?? {};
  if (cell) return openCell(cell);
  if (status) {
    form.elements.status.value = form.elements.status.value === status ? "" : status;
    picked = {};
  } else if (cause || change) {
    for (const select of all("select", form)) select.value = "";
    picked = { cause, change };
  } else {
    return;
  }
  applyFilters();
  if (!status) document.getElementById("matrix").focus();
});

// Keyboard: each matrix is one stop for Tab, and the arrows move inside it.

function makeTabStop(chip) {
  chip.closest("table").querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  chip.tabIndex = 0;
}

function neighbour(chip, key) {
  const row = chip.closest("tr");
  const across = ["ArrowLeft", "ArrowRight", "Home", "End"].includes(key);
  const column = chip.parentNode.cellIndex;
  const line = across ? visibleChips(row) : [...chip.closest("table").rows].flatMap((row) => visibleChips(row.cells[column]));
  const here = line.indexOf(chip);
  const last = line.length - 1;
  const to = {
    ArrowLeft: here - 1, ArrowUp: here - 1, ArrowRight: here + 1, ArrowDown: here + 1,
    Home: 0, End: last, PageUp: here - 10, PageDown: here + 10,
  }[key];
  // A cell that is alone in its column is reached by running off the end of the row before it.
  if (across && (to < 0 || to > last)) {
    const everything = visibleChips(chip.closest("table"));
    return everything[everything.indexOf(chip) + to - here] ?? chip;
  }
  return line[Math.max(0, Math.min(last, to))];
}

function describe({ target }) {
  const chip = target.closest("[data-cell]");
  if (!chip || chip.title) return;
  const cell = cellOf(chip);
  const name = joined(", ", `${cell.model} ${cell.scenario} on ${place(cell)}: ${cell.status}`, cell.change);
  chip.setAttribute("aria-label", name);
  chip.title = joined("\n", name, cell.reason?.slice(0, 200));
}

for (const table of tables) {
  table.addEventListener("keydown", (event) => {
    const next = !event.altKey && !event.metaKey && event.target.dataset.cell && neighbour(event.target, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
  table.addEventListener("focusin", (event) => event.target.dataset.cell && makeTabStop(event.target));
  table.addEventListener("focusin", describe);
  table.addEventListener("mouseover", describe);
  makeTabStop(table.querySelector(".chip"));
}

// Paper cannot be scrolled or unfolded.

const PAGE_WIDTH = 680;
let folded = [];
addEventListener("beforeprint", () => {
  folded = all("details:not([open])");
  folded.forEach((details) => (details.open = true));
  for (const table of tables) {
    table.closest("section").style.setProperty("--print-zoom", Math.min(1, PAGE_WIDTH / table.offsetWidth));
  }
});
addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));

form.hidden = !chips.length;
fitTables();
if (all("select", form).some((select) => select.value)) applyFilters(); // The browser restored them.
openLinkedCell();
