// Draw one stop from replies that are already here. All text goes in through `textContent`.

export const $ = (id) => document.getElementById(id);

const signed = (value, digits) =>
  `${value > 0 ? "+" : value < 0 ? "−" : ""}${Math.abs(value).toFixed(digits)}`;
const side = (value) => (value > 0 ? "positive" : value < 0 ? "negative" : "zero");

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** `stops` has a reply for each of `alphas`, or is empty before the first is written. */
export function draw(dial, alphas, stops) {
  const alpha = $("strength").valueAsNumber;
  const stop = stops[alphas.indexOf(alpha)];
  [$("positive").textContent, $("negative").textContent] = dial.poles;
  $("alpha").textContent = `strength ${signed(alpha, 2)}`;
  $("stage").dataset.side = side(alpha);
  $("shift").textContent = describeShift(stop?.shift, dial);
  $("snippet").textContent = stop?.snippet ?? "# Write replies, and the program for them appears here.";
  $("copy").disabled = !stop;
  $("copy").textContent = "Copy";
  drawReply($("unsteered"), stops[alphas.indexOf(0)]);
  drawReply($("steered"), stop);
  drawBars(alphas, stops, alpha, dial.countsWords ? 0 : 1);
  drawCurve(dial, alpha);
}

function describeShift(shift, { poles: [positive, negative], countsWords }) {
  if (shift == null) return "";
  if (Math.abs(shift) < 0.05) return "no change";
  if (countsWords) return `${Math.abs(shift)} ${shift > 0 ? "fewer" : "more"} words`;
  return `${Math.abs(shift).toFixed(1)} towards ${shift > 0 ? positive : negative}`;
}

function drawReply(card, stop) {
  const [, text, verdicts, note] = card.children;
  text.textContent = stop?.text ?? "";
  text.classList.toggle("cut", Boolean(stop?.cut));
  note.textContent = stop?.note ?? "";
  const blank = stop?.failures ? "No reply." : "Not written yet.";
  text.dataset.blank = stop ? blank : "Replies appear here. Drag to compare them.";
  const items = (stop?.failures ?? []).map((words) => element("li", "failed", words));
  if (stop?.passed) items.push(element("li", "passed", stop.passed));
  if (stop?.text && !items.length) items.push(element("li", "", "Not checked"));
  if (stop?.cut) items.push(element("li", "", "Cut short"));
  verdicts.replaceChildren(...items);
}

function drawBars(alphas, stops, current, digits) {
  const shifts = stops.map((stop) => stop.shift ?? 0);
  // At least 1 each way, so that noise does not fill the chart.
  const [high, low] = [Math.max(1, ...shifts), Math.min(-1, ...shifts)];
  const percent = (shift) => `${(100 * shift) / (high - low)}%`;
  $("bars").style.setProperty("--zero", percent(high));
  const columns = alphas.map((alpha, index) => {
    const { shift, failures } = stops[index] ?? {};
    const column = element("div", alpha === current ? "current" : "");
    if (shift != null) {
      const bar = element("i", failures?.length ? `${side(shift)} failed` : side(shift));
      bar.style.top = percent(high - Math.max(shift, 0));
      bar.style.height = percent(Math.abs(shift));
      bar.append(element("b", "", signed(Number(shift.toFixed(digits)), digits)));
      column.append(bar);
    }
    return column;
  });
  $("bars").replaceChildren(...columns);
}

function drawCurve({ calibration, poles }, alpha) {
  const svg = $("curve");
  svg.replaceChildren();
  svg.toggleAttribute("hidden", !calibration);
  if (!calibration) {
    $("evidence").textContent = "This dial has no calibration curve, so its ends may be weak or broken.";
    return;
  }
  const { curve, summary } = calibration;
  const worst = Math.round(100 * Math.max(...curve.map((point) => point.failed)));
  const failed = worst ? `At worst, ${worst}% of replies failed a check.` : "No reply failed a check.";
  $("evidence").textContent = `${summary} ${failed}`;

  const add = (tag, attributes, text = "") => {
    const node = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
  };
  const reach = Math.ceil(Math.max(1, ...curve.map((point) => Math.abs(point.shift))));
  const x = (strength) => 162 + 128 * strength;
  const y = (shift) => 78 - (68 * shift) / reach;
  for (const tick of [-1, 0, 1]) {
    add("line", { x1: x(-1), x2: x(1), y1: y(tick * reach), y2: y(tick * reach) });
    add("text", { x: 26, y: y(tick * reach) + 4, class: "end" }, signed(tick * reach, 0));
    add("text", { x: x(tick), y: 166, class: "middle" }, signed(tick, 0));
  }
  add("text", { x: x(-1) + 8, y: y(reach) + 15 }, `↑ ${poles[0]}`);
  add("text", { x: x(1) - 8, y: y(-reach) - 7, class: "end" }, `↓ ${poles[1]}`);
  add("line", { x1: x(alpha), x2: x(alpha), y1: y(reach), y2: y(-reach), class: "current" });
  for (const sign of [-1, 1]) {
    const half = curve.filter((point) => sign * point.alpha >= 0);
    const points = half.map((point) => [x(point.alpha), y(point.shift)]);
    add("polyline", { points: points.join(" "), class: side(sign) });
  }
  for (const point of curve) {
    add("circle", { cx: x(point.alpha), cy: y(point.shift), r: 3.5, class: side(point.alpha) });
  }
}
