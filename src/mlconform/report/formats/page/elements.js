"use strict";
// Text from a report reaches the page only as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const panel = document.getElementById("panel");
const logViewer = document.getElementById("log");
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
