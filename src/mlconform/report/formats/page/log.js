// A log, shown at its evidence. A server would have the browser download it, as it does not know ".log" for text.

const canShowLogs = location.protocol !== "file:"; // From disk a page may not read files, and a link opens them.
const LINES_AROUND = 2000;
const LONGEST_LINE = 5000;
let reading = null;

function logsOf(cell) {
  const stages = [...(cell.stages ?? []), ...(cell.attempts ?? [])].filter((stage) => stage.log);
  return [
    ...stages.map((stage) => ({ path: stage.log, evidence: (stage.evidence ?? []).map(([line]) => line), passed: stage.status === "pass" })),
    ...(cell.loadgen?.summary ? [{ path: cell.loadgen.summary, evidence: [], passed: true }] : []),
  ];
}

// A log may have gigabytes, so only the lines around `focus` are kept. With no focus, the last ones are.
async function readAround(response, focus) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [lines, first, rest] = [[], 1, ""];
  for (;;) {
    const { value = "", done } = await reader.read();
    const pieces = (rest + value).split("\n");
    rest = pieces.pop().slice(-LONGEST_LINE * 2);
    lines = lines.concat(pieces, done && rest ? [rest] : []);
    const dropped = Math.max(0, Math.min(focus ?? Infinity, first + lines.length) - LINES_AROUND - first);
    [lines, first] = [lines.slice(dropped), first + dropped];
    const room = focus ? focus + LINES_AROUND - first : Infinity;
    if (done || lines.length > room) {
      reader.cancel();
      return { lines: lines.slice(0, room), first, isCut: lines.length > room };
    }
  }
}

// As a terminal would have left it: without colour codes, and with a progress bar's last state.
function asSeen(line) {
  const text = line.trimEnd().split("\r").pop().replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "");
  return text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text;
}

async function openLog({ path, evidence, passed }) {
  reading?.abort();
  const { signal } = (reading = new AbortController());
  const close = element("button", { class: "plain close" }, "Close");
  close.onclick = () => logViewer.close();
  const header = element("header", {}, close, element("h2", { id: "log-title" }, decodeURIComponent(path)),
    element("a", { href: path, download: "" }, "Download the whole file"));
  logViewer.replaceChildren(header, muted("Reading…"));
  if (!logViewer.open) logViewer.showModal();
  try {
    const response = await fetch(path, { signal });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    const { lines, first, isCut } = await readAround(response, evidence[0] ?? (passed ? 1 : null));
    const row = (line, index) =>
      element(evidence.includes(first + index) ? "mark" : "span", { "data-line": first + index }, asSeen(line) || " ");
    const text = element("pre", { tabindex: -1 }, lines.map(row));
    header.nextSibling.remove();
    logViewer.append(...[
      muted(first > 1 && `The first ${number(first - 1)} lines are left out.`),
      lines.length ? text : muted("The log is empty."),
      muted(isCut && "The rest is left out."),
    ].filter(Boolean));
    text.focus({ preventScroll: true });
    (text.querySelector("mark") ?? (passed ? null : text.lastChild))?.scrollIntoView({ block: "center" });
  } catch (error) {
    if (!signal.aborted) header.nextSibling.textContent = `The log cannot be shown: ${error.message}.`;
  }
}

logViewer.addEventListener("close", () => !logViewer.open && reading?.abort());
