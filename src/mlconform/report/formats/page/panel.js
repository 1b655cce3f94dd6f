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

function nights({ statuses, retried = [], builds, figures, latencies, unit = "" }) {
  const name = unit.endsWith("/s") ? "Throughput" : unit.endsWith("s") ? "Latency" : "LoadGen's first figure";
  const series = [
    ["Build time", builds, duration],
    [name, figures, (value) => joined(" ", number(value), unit)],
    ["Mean latency", latencies, (value) => `${number(value)} ms`],
  ].filter(([, values]) => values);
  const results = [...statuses].map((digit, night) =>
    joined(", ", data.statuses[digit] ?? "not in this run", retried.includes(night) && "on a retry"));
  const square = (digit, night) => {
    const label = `${data.nights[night]}: ${results[night]}`;
    const kind = `chip ${data.statuses[digit] ?? "gap"} ${retried.includes(night) ? "partial" : ""}`;
    return element("span", { class: kind, role: "img", title: label, "aria-label": label });
  };
  // A title shows only under a mouse, so the dates are written out too: the latest first.
  const starts = results.flatMap((result, night) => (result === results[night - 1] ? [] : [night]));
  const spell = (start, index) => {
    const end = (starts[index + 1] ?? results.length) - 1;
    return element("li", {}, element("b", {}, results[start]), " ", joined(" to ", data.nights[start], end > start && data.nights[end]));
  };
  const row = (date, night) =>
    element("tr", {}, element("th", { scope: "row" }, date), element("td", {},
      joined(" · ", results[night], ...series.map(([title, values, format]) => values[night] && `${title} ${format(values[night])}`))));
  return [
    element("div", { class: "nights" }, [...statuses].map(square)),
    element("ul", { class: "spells" }, starts.map(spell).reverse()),
    element("div", { class: "plots" }, series.map((each) => plot(...each))),
    element("details", {}, element("summary", {}, "Night by night"), element("table", {}, data.nights.map(row).reverse())),
  ];
}

function fillPanel(cell, caution) {
  const close = element("button", { class: "plain close" }, "Close");
  close.onclick = () => panel.close();
  const notes = cell.notes?.filter(([, detail]) => !detail || detail !== cell.since);
  const note = ([mark, detail]) => (mark === "w" ? detail : joined(" ", data.legend[mark], detail && detail !== cell.reason && `(${detail})`));
  panel.replaceChildren(element("div", {},
    close,
    statusChip(cell.status),
    element("h2", { id: "panel-title" }, `${cell.model} ${cell.scenario} on ${place(cell)}`),
    muted(joined(" · ", cell.impl, cell.variant, cell.batch && `batch size ${cell.batch}`)),
    caution && element("p", { class: "alert" }, caution),
    cell.change && element("p", {}, element("b", {}, `Since the baseline: ${cell.change}`), ` (${cell.since})`),
    cell.onset && element("p", {}, `It has been ${cell.onset}.`),
    section(cell.status === "pass" ? "Result" : joined(": ", "Cause", cell.category),
      cell.reason && element("p", {}, cell.reason), evidence(cell),
      muted(cell.known && `The lab file's known failure: ${cell.known}`), muted(cell.forecast)),
    section("Fix", cell.fix && element("p", {}, cell.fix)),
    section("Notes", bullets(notes?.map(note))),
    section("Rerun", cell.rerun && command(cell.rerun)),
    section("Stages", stageTable(cell.stages, cell)),
    section("Proofs", bullets(cell.proofs)),
    section("Capabilities, which fail no cell", bullets(cell.capabilities)),
    section("Added tests", bullets(cell.checks)),
    section("Earlier attempts", stageTable(cell.attempts, cell)),
    section("History", cell.history && nights(cell.history)),
    section("LoadGen", cell.loadgen && loadgen(cell.loadgen)),
    section("GPU peaks", cell.telemetry?.map(telemetry)),
    section("Cards", !cell.telemetry && muted(cell.uuids?.join(", ")))));
}
