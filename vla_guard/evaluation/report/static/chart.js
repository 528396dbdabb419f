// An episode's score, evidence and entropies over its steps, drawn in real pixels so that labels keep their size.

const element = (id) => document.getElementById(id);
const { axes, fullEntropy, results, episodes } = JSON.parse(element("data").textContent);

// In pixels.
const [LEFT, RIGHT, GAP, TITLE, SCORE_HEIGHT, EVIDENCE_HEIGHT, ENTROPY_ROW] = [52, 10, 6, 22, 130, 32, 13];
// Of an axis's name, only its last so many letters fit on the left.
const LETTERS = 7;
// A curve's byte is a level from 0 to this, or the next number for a step with no value.
const TOP_LEVEL = 254;

const lastStep = (episode) => Math.max(episode.steps - 1, ...episode.alarms.map(([step]) => step), 1);
// Measured once for each drawing, since measuring makes the browser lay the page out.
let plotWidth = 0;
// For each piece of evidence, a function that writes its value at a step beside its name.
let readouts = [];
const xOf = (episode, step) => LEFT + (Math.min(step, lastStep(episode)) / lastStep(episode)) * plotWidth;
const short = (value) => String(Number(value.toPrecision(3)));

function stepAt(episode, pageX) {
  const share = (pageX - element("chart").getBoundingClientRect().left - LEFT) / plotWidth;
  return Math.round(Math.min(Math.max(share, 0), 1) * lastStep(episode));
}

function shares(curve) {
  const levels = Array.from(atob(curve.levels), (byte) => byte.charCodeAt(0));
  return levels.map((level) => (level > TOP_LEVEL ? null : level / TOP_LEVEL));
}

function draw(tag, attributes, text = "") {
  const shape = document.createElementNS(element("chart").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  return element("chart").appendChild(shape);
}

const label = (text, x, y, anchor = "start") => draw("text", { x, y, "text-anchor": anchor }, text);

const shareOf = (curve, value) => (value - curve.low) / (curve.high - curve.low);

// An SVG path through the curve, with gaps where it has no value.
function outline(episode, curve, bottom, height) {
  const points = shares(curve).map((share, index, all) => {
    if (share === null) return "";
    const x = xOf(episode, (index + 1) * curve.stride - 1);
    return `${index && all[index - 1] !== null ? "L" : "M"}${x},${bottom - share * height}`;
  });
  return points.join("");
}

// Each of the next three draws one band from `top` down, and returns where it ends.
function drawScore(episode, top) {
  const { score, threshold } = episode;
  const bottom = top + TITLE + SCORE_HEIGHT;
  label(threshold === null ? "score" : `score, and its threshold of ${short(threshold)} (dashed)`, LEFT, top + TITLE - 8);
  label(short(score.high), LEFT - 6, top + TITLE + 8, "end");
  label(short(score.low), LEFT - 6, bottom, "end");
  draw("path", { class: "axis", d: `M${LEFT},${top + TITLE}V${bottom}h${plotWidth}` });
  if (threshold !== null) {
    draw("path", { class: "threshold", d: `M${LEFT},${bottom - shareOf(score, threshold) * SCORE_HEIGHT}h${plotWidth}` });
  }
  draw("path", { class: "score", d: outline(episode, score, bottom, SCORE_HEIGHT) });
  return bottom;
}

function drawEvidence(episode, name, curve, top) {
  const bottom = top + TITLE + EVIDENCE_HEIGHT;
  const zero = bottom - shareOf(curve, 0) * EVIDENCE_HEIGHT;
  const line = outline(episode, curve, bottom, EVIDENCE_HEIGHT);
  draw("rect", { class: "band", x: LEFT, y: top + GAP, width: plotWidth, height: bottom - top - GAP });
  draw("path", { class: "axis", d: `M${LEFT},${zero}h${plotWidth}` });
  draw("path", { class: "area", d: `${line}V${zero}H${xOf(episode, curve.stride - 1)}Z` });
  draw("path", { class: "evidence", d: line });
  label("0", LEFT - 6, zero + 4, "end");
  const [title, values] = [label(name, LEFT + 4, top + TITLE - 3), shares(curve)];
  readouts.push((step) => {
    const share = values[Math.floor(step / curve.stride)] ?? values.at(-1);
    // A byte is too coarse for more digits than these.
    const digit = 10 ** Math.ceil(Math.log10((curve.high - curve.low) / TOP_LEVEL));
    const value = Math.round((curve.low + share * (curve.high - curve.low)) / digit) * digit;
    const isPastItsEnd = step > values.length * curve.stride;
    title.textContent = isPastItsEnd ? name : `${name}: ${short(value)}`;
  });
  return bottom;
}

function drawEntropy(episode, top) {
  label(`entropy, strongest at ${fullEntropy.toFixed(1)} nats`, LEFT, top + TITLE - 6);
  const rowTop = (axis) => top + TITLE + axis * ENTROPY_ROW;
  axes.forEach((name, axis) => label(name.slice(-LETTERS), LEFT - 6, rowTop(axis + 1) - 3, "end"));
  shares(episode.entropy).forEach((share, index) => {
    const step = Math.floor(index / axes.length) * episode.entropy.stride;
    const x = xOf(episode, step);
    const width = xOf(episode, step + episode.entropy.stride) - x;
    const y = rowTop(index % axes.length);
    draw("rect", { class: "entropy", x, y, width, height: ENTROPY_ROW - 1, opacity: share ?? 0 });
  });
  return rowTop(axes.length);
}

function drawChart(episode) {
  element("chart").replaceChildren();
  plotWidth = Math.max(element("chart").getBoundingClientRect().width - LEFT - RIGHT, 1);
  readouts = [];
  const helped = (episode.helped ?? []).map(([from, to]) => {
    const x = xOf(episode, from);
    return draw("rect", { class: "helped", x, y: TITLE, width: xOf(episode, to) - x });
  });
  let bottom = episode.score ? drawScore(episode, 0) : 0;
  for (const [name, curve] of Object.entries(episode.evidence ?? {})) {
    bottom = drawEvidence(episode, name, curve, bottom);
  }
  if (episode.entropy) bottom = drawEntropy(episode, bottom);
  bottom = Math.max(bottom, TITLE);

  helped.forEach((band) => band.setAttribute("height", bottom - TITLE));
  label("step 0", LEFT, bottom + 16);
  label(lastStep(episode), LEFT + plotWidth, bottom + 16, "end");
  draw("path", { id: "cursor", class: "cursor", d: `M0,${TITLE}V${bottom}` });
  for (const [step] of episode.alarms) {
    draw("path", { class: "alarm", d: `M${xOf(episode, step)},${TITLE}V${bottom}` });
  }
  element("chart").setAttribute("height", bottom + 22);
}
