// Text from the user or the model only ever goes into textContent.
"use strict";

const TITLES = { cross: "Output to input", encoder_self: "Input to itself", decoder_self: "Output to itself" };
const byId = (id) => document.getElementById(id);
let maps = {};
let writesFiles = false;

async function call(route, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(route, body && post);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function readInput() {
  const file = byId("input").files?.[0];
  if (!file) return byId("input").value;
  return new Promise((resolve) => {
    Object.assign(new FileReader(), { onload: (event) => resolve(event.target.result) }).readAsDataURL(file);
  });
}

function addHeading(row, scope, text) {
  const cell = row.appendChild(document.createElement("th"));
  cell.scope = scope;
  cell.appendChild(document.createElement("span")).textContent = text;
}

function drawMap() {
  const [name, layer] = byId("choice").value.split(" ");
  const { queries, keys, weights } = maps[name];
  const table = byId("map");
  table.replaceChildren();
  const top = table.insertRow();
  ["", ...keys].forEach((key) => addHeading(top, "col", key));
  weights[layer].forEach((values, query) => {
    const row = table.insertRow();
    addHeading(row, "row", queries[query]);
    values.forEach((value, key) => {
      const cell = row.insertCell();
      cell.style.backgroundColor = `rgba(31, 95, 168, ${value})`;
      cell.title = `${queries[query]} \u2192 ${keys[key]}: ${value.toFixed(2)}`;
    });
  });
}

async function showAttention(input, target) {
  let note = "This model has no attention.";
  maps = await call("attention", { input, target }).catch((error) => {
    note = error.message;
    return {};
  });
  const options = Object.keys(TITLES).filter((name) => name in maps).flatMap((name) =>
    maps[name].weights.map((_, layer) => new Option(`${TITLES[name]}, layer ${layer + 1}`, `${name} ${layer}`)));
  byId("choice").replaceChildren(...options);
  byId("maps").hidden = !options.length;
  byId("note").textContent = options.length ? "Each row shows where its token looked, averaged over the heads." : note;
  if (options.length) drawMap();
}

byId("choice").addEventListener("change", drawMap);
byId("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const input = await readInput();
  byId("run").disabled = true;
  byId("error").textContent = "";
  try {
    const [output] = (await call("predict", { inputs: [input] })).outputs;
    const isPicture = writesFiles && output.startsWith("data:image/");
    byId("output").replaceChildren(isPicture ? Object.assign(new Image(), { src: output, alt: "Output" }) : output);
    byId("maps").hidden = true;
    byId("result").hidden = false;
    await showAttention(input, output);
  } catch (error) {
    byId("result").hidden = true;
    byId("error").textContent = error.message;
  }
  byId("run").disabled = false;
});
call("health").then((health) => {
  byId("about").textContent = `${health.model} on ${health.problem}, at step ${health.step}`;
  writesFiles = health.writes_pictures;
  if (health.input_files.length) Object.assign(byId("input"), { type: "file", accept: health.input_files.join() });
});
