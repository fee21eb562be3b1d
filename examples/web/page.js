// Fills the tables with the rows that the Rust side reports.

const NO_WEBGPU =
  "This browser offers no WebGPU. Use a current Chrome, Edge, Firefox or Safari with graphics " +
  "acceleration turned on, and open the page over HTTPS or from localhost.";

const outcomes = [];

function addCell(row, text, note) {
  const cell = row.insertCell();
  cell.textContent = text;
  if (note) cell.appendChild(document.createElement("small")).textContent = note;
  return cell;
}

function addVerdict(row, failure, success) {
  addCell(row, failure ?? success).className = failure ? "failed" : "passed";
  outcomes.push(!failure);
}

function showCase({ name, kernel, groups, failure, ratio, milliseconds, operations, unit }) {
  const row = document.querySelector("#showcase tbody").insertRow();
  const rows = groups.map(([m]) => m).join(", ");
  const [, n, k] = groups[0];
  addCell(row, name, kernel);
  addCell(row, `${groups.length > 1 ? `(${rows})` : rows} × ${n} × ${k}`);
  addVerdict(row, failure, "verified");
  if (failure) return;
  const rate = (operations / milliseconds) * 1e3;
  const [scale, prefix] = [[1e12, "T"], [1e9, "G"]].find(([scale]) => rate >= scale) ?? [1e6, "M"];
  const round = (value) => Number(value.toPrecision(3));
  addCell(row, ratio === 0 ? "exact" : ratio.toFixed(2));
  addCell(row, `${round(milliseconds)} ms`);
  addCell(row, `${round(rate / scale)} ${prefix}${unit}`);
}

function showCheck({ name, detail, failure }) {
  const row = document.querySelector("#checks tbody").insertRow();
  addCell(row, name, detail);
  addVerdict(row, failure, "passed");
}

function setStatus(text, className = "") {
  Object.assign(document.querySelector("#status"), { textContent: text, className });
}

async function main() {
  const { default: load, Gpu } = await import("./warpweft_web.js");
  await load();
  const gpu = await Gpu.open().catch((cause) => {
    throw new Error(`${NO_WEBGPU}\n\n${cause.message}`);
  });
  const caveat = gpu.is_software() ? " It is software, so the problems are small and the rates are not a GPU's." : "";
  document.querySelector("#adapter").textContent = `Running on ${gpu.name()}.${caveat}`;
  setStatus("Working…");
  if (new URLSearchParams(location.search).has("checks")) {
    await gpu.check_errors(showCheck);
    await gpu.check_shaders(showCheck);
  } else {
    await gpu.showcase(showCase);
  }
  const failures = outcomes.filter((passed) => !passed).length;
  if (failures > 0) throw new Error(`${failures} of ${outcomes.length} failed.`);
  setStatus(`All ${outcomes.length} passed.`, "passed");
}

// A panic in Rust arrives here, and never settles the promise that was being awaited.
addEventListener("error", ({ message }) => setStatus(message, "failed"));
addEventListener("unhandledrejection", ({ reason }) => setStatus(String(reason), "failed"));
main().catch((error) => setStatus(error.message, "failed"));
