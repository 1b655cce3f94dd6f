// Filters

const selects = all("select", form);
const matrices = all("section.matrix");

function totals(cells) {
  const counts = data.statuses.map((status) => [status, cells.filter((cell) => cell.status === status).length]);
  return counts.filter(([, count]) => count).map(([status, count]) => `${number(count)} ${status}`).join(", ");
}

function applyFilters() {
  const chosen = selects.filter((select) => select.value).map((select) => [select.name, select.value]);
  const meets = (cell, [name, value]) => (name === "status" && value === "needs attention" ? cell.attention : cell[name] === value);
  const matches = (cell) => chosen.every((filter) => meets(cell, filter));
  const shown = data.cells.filter(matches);
  for (const chip of chips) setHidden(chip, !matches(cellOf(chip)));
  tables.forEach(hideEmpty);
  const byMatrix = matrices.map(() => []);
  for (const cell of shown) byMatrix[cell.matrix].push(cell);
  matrices.forEach((matrix, index) => {
    setHidden(matrix, !byMatrix[index].length);
    matrix.querySelector(".sums").textContent = totals(byMatrix[index]);
    const lacking = matrix.querySelector(".lacking");
    if (lacking) setHidden(lacking, !byMatrix[index].some((cell) => cell.lacking));
  });
  fitTables();
  document.getElementById("shown").textContent = chosen.length ? `${number(shown.length)} of ${number(data.cells.length)} cells` : "";
  document.getElementById("shown-totals").textContent = chosen.length && shown.length ? `: ${totals(shown)}` : "";
  document.getElementById("nothing").hidden = shown.length > 0 || !chosen.length;
  form.querySelector("[type=reset]").hidden = !chosen.length;
  for (const label of all(".picked", form)) label.hidden = !label.control.value && label.control !== document.activeElement;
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
  setHidden(table.parentNode, !visible.length);
  if (visible.length) makeTabStop(visible[0]);
}

// Where words would need scrolling, a cell shows its symbol alone. Measuring 10,000 cells twice is slow, so estimate.
function fitTables() {
  const [labels, column] = [innerWidth > 640 ? 250 : 130, 128];
  const room = document.getElementById("matrix").clientWidth - labels;
  for (const table of tables) {
    const columns = all("thead th + th:not([hidden])", table).length;
    table.classList.toggle("dense", columns > 1 && columns * column > room);
  }
  matrices.forEach((matrix) => matrix.classList.remove("fits"));
  const overflows = tables.map((table) => table.parentNode.scrollWidth > table.parentNode.clientWidth);
  tables.forEach((table, index) => table.closest("section").classList.toggle("wider", overflows[index]));
  tables.forEach((table, index) => table.closest("section").classList.toggle("fits", !overflows[index]));
}

addEventListener("resize", fitTables);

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
