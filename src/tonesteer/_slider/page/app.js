// The two forms. A visitor's replies and dials live in this tab alone.

import { Job } from "./job.js";
import { $, draw } from "./stage.js";

const settings = await (await fetch("settings.json")).json();
const writing = new Job("write", $("write-job"));
const making = new Job("make", $("make-job"));
const storageKey = `dials for ${settings.model}`;
const dials = [];
let stops = [];
let asked = null;

const chosen = () => dials[$("dial").selectedIndex];
const question = () => [$("message").value, $("facts").value];

function redraw() {
  draw(chosen(), settings.stops, stops);
  $("stale").hidden = !stops.length || asked === JSON.stringify(question());
}

function write() {
  asked = JSON.stringify(question());
  stops = [];
  redraw();
  $("stage").scrollIntoView({ block: "nearest" });
  const show = (view) => {
    stops = view.stops;
    redraw();
  };
  writing.start([chosen().file, ...question()], { show });
}

function offer(dial) {
  dials.push(dial);
  const [positive, negative] = dial.poles;
  $("dial").add(new Option(`${dial.name}: ${negative} to ${positive}`));
}

function choose() {
  const { file, fileName } = chosen();
  $("download").href = `data:application/octet-stream;base64,${file}`;
  $("download").download = fileName;
  if (asked) write();
  else redraw();
}

function keep(dial) {
  offer(dial);
  $("dial").selectedIndex = dials.length - 1;
  choose();
  making.end("Ready, and chosen above. Download it to keep it after this tab closes.");
  try {
    sessionStorage.setItem(storageKey, JSON.stringify(dials.slice(settings.dials.length)));
  } catch {
    making.end("Ready, and chosen above. Download it now: it will not outlast a reload.");
  }
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} has moved or changed. Choose it again.`));
    reader.readAsDataURL(file);
  });
}

async function upload() {
  const [file] = $("pairs").files;
  if (!file) throw new Error("Choose a pair file.");
  if (file.size > settings.maxUploadBytes) {
    const limit = settings.maxUploadBytes.toLocaleString("en");
    throw new Error(`${file.name} is over the limit of ${limit} bytes. Upload a sample of it.`);
  }
  return [file.name, await base64(file)];
}

function showSource() {
  for (const field of document.querySelectorAll("[data-source]")) {
    field.hidden = field.dataset.source !== $("make").elements.source.value;
  }
}

$("strength").oninput = $("message").oninput = $("facts").oninput = redraw;
$("dial").onchange = choose;
$("ask").onsubmit = (event) => {
  event.preventDefault();
  write();
};
$("ask").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("ask").requestSubmit();
};
for (const example of $("examples").querySelectorAll("button")) {
  example.onclick = () => {
    $("message").value = example.dataset.message;
    $("facts").value = example.dataset.facts ?? "";
    write();
  };
}
$("copy").onclick = async () => {
  try {
    await navigator.clipboard.writeText($("snippet").textContent);
    $("copy").textContent = "Copied";
  } catch {
    // Over plain HTTP, a page from another machine has no clipboard.
    getSelection().selectAllChildren($("snippet"));
    $("copy").textContent = "Selected";
  }
};
$("make").onchange = showSource;
$("make").onsubmit = async (event) => {
  event.preventDefault();
  // A second press must not throw away minutes of work.
  if (making.running) return;
  const ends = (field) => [$(`positive-${field}`).value, $(`negative-${field}`).value];
  const source = $("make").elements.source.value;
  try {
    const given = source === "file" ? await upload() : ends("sentence");
    const data = [...ends("name"), source, ...given, $("calibrate").checked ? "yes" : ""];
    making.start(data, { done: (view) => keep(view.dial) });
  } catch (error) {
    making.fail(error.message);
  }
};
window.onbeforeunload = (event) => {
  if (making.running) event.preventDefault();
};

$("model").textContent = settings.model;
settings.dials.forEach(offer);
try {
  JSON.parse(sessionStorage.getItem(storageKey) ?? "[]").forEach(offer);
} catch {
  // A browser may deny storage to a framed page, such as a Space.
}
showSource();
choose();
$("write").disabled = $("start").disabled = false;
