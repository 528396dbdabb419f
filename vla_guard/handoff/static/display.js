// Draws an update. Whatever came from a robot or a user goes in as text, never as markup.

const FULL_ENTROPY = Math.log(256);
const FEW_STEPS = 50;
// Seconds with no step after which the picture is marked as old.
const OLD_PICTURE = 2;
const POSE_WORDS = ["away, closer (x)", "left, right (y)", "down, up (z)", "roll", "pitch", "yaw"];
const ENDING_TONES = { success: "good", "success with help": "good", reset: "", ended: "" };

const element = (id) => document.getElementById(id);
const endingTone = (how) => ENDING_TONES[how] ?? "warning";

function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function toned(made, tone) {
  if (made.dataset.tone !== tone) made.dataset.tone = tone;
  return made;
}

// Unchanged text is left alone, or a screen reader would repeat it and a selection would be lost.
function write(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

// Likewise for children, which may have the focus or be in the middle of a click.
function fill(id, content, build) {
  const signature = JSON.stringify(content);
  if (element(id).signature === signature) return;
  element(id).signature = signature;
  element(id).replaceChildren(...build());
}

// A robot's state as [a headline, a word or two for the list, a colour].
function stateOf({ control, owner, alarm, ending }) {
  if (ending) return [`The episode is over: ${ending}`, ending, endingTone(ending)];
  if (control === "aborted") return ["Alarm: the guard has stopped the arm", "stopped", "alarm"];
  if (owner === "other") return ["Another operator has control", "another operator", "human"];
  if (owner === "you" && control === "human") return ["You have control", "you", "human"];
  if (owner === "you") return ["Taking over at the next step", "you", "human"];
  if (control === "human") return ["Giving up control at the next step", "changing hands", "human"];
  if (control === "paused" && alarm) return ["Alarm: the arm is holding still", "needs help", "alarm"];
  if (control === "paused") return ["Paused: the arm is holding still", "paused", "warning"];
  if (alarm) return ["Alarm, only logged: the policy has control", "alarm logged", "warning"];
  return ["The policy has control", "running", "good"];
}

function headline({ update, stalled }) {
  if (update?.farewell) return [update.farewell, ""];
  if (stalled) return ["The link has stalled: reconnecting", "warning"];
  if (!update?.robot) return ["Waiting for the robot", ""];
  const [words, , tone] = stateOf(update.robot);
  return [words, tone];
}

function advice({ update, stalled }) {
  if (update?.farewell) return "You can close this page.";
  if (stalled) return "Your keys move nothing until it is back. If vla-guard was started again, open the new address that it printed.";
  const robot = update?.robot;
  if (!robot) return "";
  const others = update.robots.filter((other) => other.needs_help && other.key !== robot.key);
  const isHeld = ["paused", "human"].includes(robot.control) && !robot.ending;
  const stuck = robot.groups.flatMap((group) => group.axes).filter((_, axis) => !robot.speeds[axis]);
  const lines = [update.notice];
  if (others.length) lines.push(`${others.map((other) => other.name).join(", ")} ${others.length > 1 ? "need" : "needs"} help.`);
  if (isHeld && robot.steps_left !== null && robot.steps_left < FEW_STEPS) {
    lines.push(`The policy has only ${robot.steps_left} steps left. Finish the task yourself: your steps do not count.`);
  }
  if (isHeld && stuck.length) lines.push(`No speed is known for ${stuck.join(", ")}. Declare the action space's speeds.`);
  if (update.offers_again) lines.push("The run waits for you, and will play this episode again.");
  if (update.waits_for_next && !isHeld) {
    lines.push(`${update.marked ? "Set" : "Mark the outcome, set"} the scene up again, then press Next episode.`);
  } else if (update.served && !update.running) lines.push("The next episode begins with the robot's next request.");
  else if (update.marked) lines.push("The next episode begins when the robot has paused, or when you press Next episode.");
  return lines.filter(Boolean).join(" ");
}

function drawRobots(link) {
  const { robots, robot: open, served } = link.update;
  const rows = robots.map((robot) => {
    const isShared = robots.some((other) => other !== robot && other.name === robot.name);
    return [robot.key, isShared ? `${robot.name}, ${robot.task}` : robot.name, ...stateOf(robot).slice(1)];
  });
  element("robots").hidden = !served || !robots.length;
  fill("robots", [rows, open?.key], () =>
    rows.map(([key, name, state, tone]) => {
      const properties = { ariaPressed: key === open?.key, title: name, onclick: () => link.open(key) };
      return toned(make("button", properties, `${name}: ${state}`), tone);
    }),
  );
}

function drawScene({ update, stalled }) {
  const { robot } = update;
  if ("image" in update) {
    element("camera").hidden = !update.image;
    if (update.image) element("camera").src = `data:image/jpeg;base64,${update.image}`;
    delete update.image;
  }
  let frozen = "";
  if (stalled || update.farewell) frozen = "This picture is not live";
  else if (robot.quiet > OLD_PICTURE && !robot.ending) frozen = `No step from the robot for ${Math.floor(robot.quiet)} s`;
  write("frozen", frozen);
  write("task", robot.task ?? "No instruction");
  const parts = [`Episode ${robot.episode}${robot.total ? ` of ${robot.total}` : ""}`, `step ${robot.step}`];
  if (robot.steps_left !== null) parts.push(`${robot.steps_left} steps left`);
  if (update.served) parts.push(update.records ? "recording" : "not recorded");
  write("progress", parts.join(" · "));
  fill("endings", robot.endings, () =>
    [...robot.endings].reverse().map(({ number, how, steps }) => {
      return toned(make("li", { title: `after ${steps} steps` }, `${number}: ${how}`), endingTone(how));
    }),
  );
}

function drawButtons({ update, stalled }) {
  const { robot, pause } = update;
  const isLocked = stalled || Boolean(update.farewell) || robot.owner === "other";
  const cannotSteer = !robot.can_steer || Boolean(robot.ending) || Boolean(update.farewell);
  const mustChoose = Boolean(pause) && update.running && !update.marked;
  const cannotMark = isLocked || !update.running || update.marked;
  const question = mustChoose ? `The robot was silent for ${Math.round(pause.seconds)} s before step ${pause.step}` : "";
  if (element("pause_words").textContent !== question) element("whole").checked = element("since_pause").checked = false;
  write("pause_words", question);
  const isUndecided = mustChoose && !element("whole").checked && !element("since_pause").checked;
  const disabled = {
    take_over: isLocked || cannotSteer || robot.owner === "you",
    hand_back: isLocked || cannotSteer || robot.control === "autonomous",
    pause: cannotSteer || (robot.control === "paused" && robot.attended && !robot.owner),
    abort: isLocked || cannotSteer,
    success: cannotMark || isUndecided,
    failure: cannotMark || isUndecided,
    next: isLocked || !update.running,
  };
  for (const [id, isDisabled] of Object.entries(disabled)) {
    // A disabled button that keeps the focus swallows the keys.
    if (isDisabled && document.activeElement === element(id)) element(id).blur();
    element(id).disabled = isDisabled;
  }
  element("next").classList.toggle("due", update.marked === true);
  element("again").hidden = !update.offers_again || Boolean(update.farewell);
  element("outcome").hidden = !update.served;
  element("attempt").hidden = !mustChoose;
  for (const part of document.querySelectorAll("[data-steering]")) part.hidden = !robot.can_steer;
}

function drawScore({ history, verdict }) {
  const canvas = element("chart");
  const signature = JSON.stringify([history, verdict.threshold, verdict.alarm, canvas.clientWidth, canvas.clientHeight]);
  if (canvas.signature === signature) return;
  canvas.signature = signature;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const known = [verdict.threshold ?? 0, ...history];
  const bottom = Math.min(0, ...known);
  const top = bottom + 1.15 * (Math.max(...known) - bottom || 1);
  const line = (colour, dashes, points) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth: 2 * devicePixelRatio });
    pen.setLineDash(dashes);
    pen.beginPath();
    for (const [x, score] of points) pen.lineTo(x * canvas.width, ((top - (score ?? top)) / (top - bottom)) * canvas.height);
    pen.stroke();
  };
  if (verdict.threshold !== null) line("#9aa4b1", [6, 5], [[0, verdict.threshold], [1, verdict.threshold]]);
  const points = history.map((score, step) => [step / Math.max(history.length, 120), score]);
  line(verdict.alarm ? "#e5534b" : "#539bf5", [], points);
  const number = (value) => (value === null ? "none" : Number(value.toPrecision(3)));
  write("score", `Score ${number(verdict.score)}, threshold ${number(verdict.threshold)} (dashed)`);
}

function drawEntropy({ axes, verdict }) {
  const bar = (nats) => make("progress", { max: FULL_ENTROPY, value: nats ?? FULL_ENTROPY });
  fill("entropy", verdict.entropy, () => {
    if (!verdict.entropy) return [];
    return [make("b", {}, "entropy"), ...verdict.entropy.flatMap((nats, axis) => [make("span", {}, axes[axis] ?? axis), bar(nats)])];
  });
}

function drawKeys(controls, labels) {
  const { robot, group, isDriving } = controls;
  const key = (code) => make("kbd", {}, labels.of(code));
  for (const label of document.querySelectorAll("[data-code]")) {
    if (label.textContent !== labels.of(label.dataset.code)) label.textContent = labels.of(label.dataset.code);
  }
  fill("keys", [group, labels.known], () =>
    group.axes.map((name, axis) => {
      const [less, more] = AXIS_KEYS[axis];
      const cells = [[robot.is_pose ? POSE_WORDS[axis] : `${name} −, +`], [key(less), " ", key(more)], [AXIS_STICKS[axis]]];
      return make("tr", {}, ...cells.map((cell) => make("td", {}, ...cell)));
    }),
  );
  fill("groups", [robot.groups, group, labels.known], () => {
    if (robot.groups.length < 2) return [];
    const buttons = robot.groups.map((other, number) => {
      const properties = { ariaPressed: other.first === group.first, onclick: () => controls.chooseGroup(number) };
      return make("button", properties, `from ${other.axes[0]}`);
    });
    return [...buttons, make("span", {}, key(NEXT_GROUP_KEY), " or RB")];
  });
  fill("grippers", [Object.keys(robot.closed), group.gripper], () =>
    Object.keys(robot.closed).map((name) => {
      const hint = name === group.gripper ? [" ", make("kbd", {}, "Space")] : [];
      return make("button", { name, onclick: () => controls.toggleGrip(name) }, "", ...hint);
    }),
  );
  for (const button of element("grippers").children) {
    const words = `${button.name}: ${robot.closed[button.name] ? "closed" : "open"}`;
    if (button.firstChild.data !== words) button.firstChild.data = words;
    button.disabled = !isDriving;
  }
}
