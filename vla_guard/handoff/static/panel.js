// Draws the robot that is on show: its picture, its buttons, its score and its keys.

const FULL_ENTROPY = Math.log(256);
const POSE_WORDS = ["away, closer (x)", "left, right (y)", "down, up (z)", "roll", "pitch", "yaw"];
const CHOICES = ["success", "failure", "next", "end", "again", "skip", "go_on"];

function drawScene({ state, robot, stalled }) {
  let frozen = "";
  if (stalled || state.farewell) frozen = "This picture is not live";
  else if (robot.silent_for && !robot.is_over) frozen = `No step from the robot for ${robot.silent_for} s`;
  write(element("frozen"), frozen);
  write(element("task"), robot.task ?? "No instruction");
  write(element("progress"), progressOf(robot));
}

// A button that is dimmed can still be pressed, and the page then says why that was not taken.
function drawButtons({ state, robot, stalled }) {
  const isLocked = stalled || robot.owner === "other";
  const hasEnded = robot.is_over || robot.is_idle || robot.control === "aborted";
  const dimmed = {
    take_over: isLocked || hasEnded || robot.owner === "you",
    hand_back: isLocked || hasEnded || ["autonomous", "retrying"].includes(robot.control),
    pause: hasEnded || (robot.control === "paused" && robot.attended && !robot.owner),
    abort: hasEnded || robot.owner === "other",
  };
  for (const id of CHOICES) {
    element(id).hidden = !(id in robot.choices);
    dimmed[id] = isLocked || !robot.choices[id];
  }
  for (const [id, isDimmed] of Object.entries(dimmed)) {
    element(id).classList.toggle("dimmed", isDimmed || Boolean(state.farewell));
  }
  element("next").classList.toggle("due", robot.is_over && !robot.is_idle);
  for (const part of document.querySelectorAll("[data-steering]")) part.hidden = !robot.can_steer;
}

function drawScore({ score, threshold, alarm }, scores) {
  const canvas = element("chart");
  const signature = JSON.stringify([scores, threshold, alarm, canvas.clientWidth, canvas.clientHeight]);
  if (canvas.signature === signature) return;
  canvas.signature = signature;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const known = [threshold ?? 0, ...scores];
  const bottom = Math.min(0, ...known);
  const top = bottom + 1.15 * (Math.max(...known) - bottom || 1);
  const line = (colour, dashes, points) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth: 2 * devicePixelRatio });
    pen.setLineDash(dashes);
    pen.beginPath();
    for (const [x, value] of points) pen.lineTo(x * canvas.width, ((top - (value ?? top)) / (top - bottom)) * canvas.height);
    pen.stroke();
  };
  if (threshold !== null) line("#9aa4b1", [6, 5], [[0, threshold], [1, threshold]]);
  const points = scores.map((value, step) => [step / Math.max(scores.length, 120), value]);
  line(alarm ? "#e5534b" : "#539bf5", [], points);
  write(element("score"), `Score ${score ?? "none"}, threshold ${threshold ?? "none"} (dashed)`);
}

function drawEntropy({ axes, entropy }) {
  const bar = (nats) => make("progress", { max: FULL_ENTROPY, value: nats ?? FULL_ENTROPY });
  fill(element("entropy"), entropy, () => {
    if (!entropy) return [];
    return [make("b", {}, "entropy"), ...entropy.flatMap((nats, axis) => [make("span", {}, axes[axis] ?? axis), bar(nats)])];
  });
}

function drawKeys(controls, labels) {
  const { robot, group, isDriving } = controls;
  const key = (code) => make("kbd", {}, labels.of(code));
  for (const label of document.querySelectorAll("[data-code]")) {
    write(label, labels.of(label.dataset.code));
  }
  fill(element("keys"), [group, labels.known], () =>
    group.axes.map((name, axis) => {
      const [less, more] = AXIS_KEYS[axis];
      const cells = [[robot.is_pose ? POSE_WORDS[axis] : `${name} −, +`], [key(less), " ", key(more)], [AXIS_STICKS[axis]]];
      return make("tr", {}, ...cells.map((cell) => make("td", {}, ...cell)));
    }),
  );
  fill(element("groups"), [robot.groups, group, labels.known], () => {
    if (robot.groups.length < 2) return [];
    const buttons = robot.groups.map((other, number) => {
      const properties = { ariaPressed: other.first === group.first, onclick: () => controls.chooseGroup(number) };
      return make("button", properties, `from ${other.axes[0]}`);
    });
    return [...buttons, make("span", {}, key(NEXT_GROUP_KEY), " or RB")];
  });
  fill(element("grippers"), [Object.keys(robot.closed), group.gripper], () =>
    Object.keys(robot.closed).map((name) => {
      const hint = name === group.gripper ? [" ", make("kbd", {}, "Space")] : [];
      return make("button", { name, onclick: () => controls.toggleGrip(name) }, "", ...hint);
    }),
  );
  for (const button of element("grippers").children) {
    write(button.firstChild, `${button.name}: ${robot.closed[button.name] ? "closed" : "open"}`);
    button.classList.toggle("dimmed", !isDriving);
  }
}
