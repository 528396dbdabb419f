const element = (id) => document.getElementById(id);
const socket = new WebSocket(`ws://${location.host}/live${location.search}`);
const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(message));

// For each axis, the keys that drive it negative and positive.
const AXIS_KEYS = [["KeyW", "KeyS"], ["KeyA", "KeyD"], ["KeyF", "KeyR"], ["KeyJ", "KeyL"], ["KeyI", "KeyK"], ["KeyE", "KeyQ"]];
const BUTTON_KEYS = { KeyT: "take_over", KeyB: "hand_back", Escape: "abort" };
const [DEAD_ZONE, FULL_ENTROPY] = [0.15, Math.log(256)];
const held = new Set();
let latest = null;
let padGripWasDown = false;

const driving = () => latest?.owner === "you" && latest.control === "human";
const toggleGrip = () => driving() && send({ grip: latest.closed ? "open" : "close" });

function padMotion() {
  const pad = [...navigator.getGamepads()].find((candidate) => candidate?.mapping === "standard");
  if (!pad || !document.hasFocus()) return [0, 0, 0, 0, 0, 0];
  const stick = (index) => (Math.abs(pad.axes[index]) > DEAD_ZONE ? pad.axes[index] : 0);
  const down = (index) => pad.buttons[index].pressed;
  if (down(0) && !padGripWasDown) toggleGrip();
  padGripWasDown = down(0);
  return [stick(1), stick(0), -stick(3), down(15) - down(14), down(13) - down(12), -stick(2)];
}

function sendMotion() {
  if (!driving()) return;
  const pad = padMotion();
  send({ motion: AXIS_KEYS.map(([less, more], axis) => held.has(more) - held.has(less) + pad[axis]) });
}

function releaseKeys() {
  held.clear();
  sendMotion();
}

addEventListener("keydown", (event) => {
  // A key let go while Ctrl, Alt or Cmd is down may never report it.
  if (event.ctrlKey || event.altKey || event.metaKey) return releaseKeys();
  if (event.code === "Space") event.preventDefault();
  if (event.repeat) return;
  if (event.code === "Space") toggleGrip();
  else if (event.code in BUTTON_KEYS) element(BUTTON_KEYS[event.code]).click();
  else held.add(event.code);
  sendMotion();
});
addEventListener("keyup", (event) => {
  held.delete(event.code);
  sendMotion();
});
for (const name of ["blur", "contextmenu", "visibilitychange"]) addEventListener(name, releaseKeys);
setInterval(sendMotion, 50);

for (const button of document.querySelectorAll("button")) {
  button.onclick = () => {
    send({ request: button.id });
    // Or Space, which works the gripper, would press it again.
    button.blur();
  };
}

function status({ control, owner, verdict }) {
  if (control === "human") return owner === "you" ? "You have control" : "Another operator has control";
  if (control === "paused") return `${verdict.alarm ? "Alarm" : "Paused"}: the arm is holding still`;
  return control === "aborted" ? "Aborted" : "The policy has control";
}

function drawScore({ history, verdict }) {
  const canvas = element("chart");
  const pen = canvas.getContext("2d");
  const top = 1.15 * Math.max(verdict.threshold ?? 0, ...history, 1e-9);
  const line = (colour, dashes, points) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth: 4 });
    pen.setLineDash(dashes);
    pen.beginPath();
    points.forEach(([x, score]) => pen.lineTo(x * canvas.width, (1 - (score ?? top) / top) * canvas.height));
    pen.stroke();
  };
  pen.reset();
  if (verdict.threshold !== null) line("#9aa4b1", [12, 10], [[0, verdict.threshold], [1, verdict.threshold]]);
  line(verdict.alarm ? "#e5534b" : "#539bf5", [], history.map((score, step) => [step / Math.max(history.length, 120), score]));
  const number = (value) => value?.toPrecision(3) ?? "none";
  element("score").textContent = `Score ${number(verdict.score)}, threshold ${number(verdict.threshold)} (dashed)`;
}

function drawEntropy({ axes, verdict }) {
  const bar = (value) => Object.assign(document.createElement("progress"), { max: FULL_ENTROPY, value: value ?? FULL_ENTROPY });
  element("entropy").replaceChildren(...axes.flatMap((name, axis) => [name, bar(verdict.entropy[axis])]));
}

socket.onmessage = (event) => {
  latest = JSON.parse(event.data);
  const locked = latest.owner === "other" || latest.control === "aborted";
  document.body.dataset.control = latest.control;
  element("status").textContent = status(latest);
  element("reason").textContent = latest.verdict.reason ?? "";
  element("task").textContent = `Step ${latest.step}: ${latest.task ?? "no instruction"}`;
  element("grip").textContent = `gripper (${latest.closed ? "closed" : "open"})`;
  element("take_over").disabled = locked || latest.control === "human";
  element("hand_back").disabled = locked || latest.control === "autonomous";
  element("abort").disabled = locked;
  if (latest.image) element("camera").src = `data:image/jpeg;base64,${latest.image}`;
  drawScore(latest);
  drawEntropy(latest);
};

socket.onclose = () => {
  latest = null;
  delete document.body.dataset.control;
  element("status").textContent = "Disconnected: the run is over, or the link is down. Reload to reconnect.";
  for (const button of document.querySelectorAll("button")) button.disabled = true;
};
