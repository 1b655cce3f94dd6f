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
  const variant = chip.closest("tr").querySelector("th small")?.textContent;
  const name = joined(", ", `${cell.model} ${cell.scenario} on ${place(cell)}: ${cell.status}`, variant, cell.change);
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
