const element = (id) => document.getElementById(id);
const { axes, fullEntropy, episodes } = JSON.parse(element("data").textContent);
const pen = element("chart").getContext("2d");
const [LEFT, WIDTH, TOP, HEIGHT, STRIP_TOP, STRIP_HEIGHT] = [120, 1300, 20, 380, 460, 250];

const unpack = (text) => Array.from(atob(text), (byte) => byte.charCodeAt(0) / 255);

function kind({ success, alarm }) {
  if (success) return alarm === null ? "left alone" : "false alarm";
  return alarm === null ? "missed" : "caught";
}

function line(colour, points, dashes = []) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: 3 });
  pen.setLineDash(dashes);
  pen.beginPath();
  points.forEach(([x, y]) => pen.lineTo(LEFT + x * WIDTH, TOP + (1 - y) * HEIGHT));
  pen.stroke();
}

function label(text, x, y) {
  Object.assign(pen, { fillStyle: "#5b6470", font: "22px system-ui", textAlign: "right", textBaseline: "middle" });
  pen.fillText(text, x, y);
}

function drawScore({ score, top, threshold, alarm, steps }) {
  line("#d8dce2", [[0, 1], [0, 0], [1, 0]]);
  label(top.toPrecision(3), LEFT - 10, TOP);
  label("0", LEFT - 10, TOP + HEIGHT);
  label(`step ${steps - 1}`, LEFT + WIDTH, TOP + HEIGHT + 24);
  if (threshold !== null) line("#6b7280", [[0, threshold / top], [1, threshold / top]], [10, 8]);
  if (alarm !== null) line("#c4352b", [[(alarm + 0.5) / steps, 0], [(alarm + 0.5) / steps, 1]]);
  line("#1f5fbf", unpack(score).map((value, index, all) => [(index + 0.5) / all.length, value]));
}

function drawEntropy(values) {
  const [width, height] = [(WIDTH * axes.length) / values.length, STRIP_HEIGHT / axes.length];
  axes.forEach((name, axis) => label(name, LEFT - 10, STRIP_TOP + (axis + 0.5) * height));
  values.forEach((value, index) => {
    pen.fillStyle = `hsl(216 72% ${98 - 80 * value}%)`;
    const [column, axis] = [Math.floor(index / axes.length), index % axes.length];
    pen.fillRect(LEFT + column * width, STRIP_TOP + axis * height, width + 1, height - 2);
  });
}

function show() {
  const episode = episodes[element("episodes").value];
  pen.reset();
  element("caption").textContent = "No such episodes.";
  if (!episode) return;
  const alarm = episode.alarm === null ? "no alarm" : `alarm at step ${episode.alarm} (red)`;
  const strip = episode.entropy ? ` Below, entropy per axis, darkest at ${fullEntropy.toFixed(1)} nats.` : "";
  element("caption").textContent =
    `${episode.task}: ${episode.success ? "success" : "failure"}, ${alarm}. Score against its threshold (dashed).${strip}`;
  drawScore(episode);
  if (episode.entropy) drawEntropy(unpack(episode.entropy));
}

function list() {
  const wanted = element("filter").value;
  element("episodes").replaceChildren();
  episodes.forEach((episode, index) => {
    if (wanted === "all" || wanted === kind(episode)) {
      element("episodes").append(new Option(`${episode.name}: ${kind(episode)}`, index));
    }
  });
  element("episodes").selectedIndex = 0;
  show();
}

element("filter").onchange = list;
element("episodes").onchange = show;
list();
