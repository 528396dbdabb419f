// What the page says of a robot and of the link.

const FEW_STEPS = 50;

const attemptTone = ({ success }) => (success === null ? "" : success ? "good" : "warning");

// A robot's state as [a headline, a word or two for the list, a colour].
function stateOf(robot, attempts) {
  const { control, owner, alarm, ending, needs_help, silent_for } = robot;
  const attempt = robot.is_over && attempts.find(({ name }) => name === robot.attempt);
  const stoppedTone = needs_help ? "alarm" : "warning";
  if (robot.trouble && !needs_help) return ["The robot is in trouble", "trouble", "warning"];
  if (robot.is_idle) return ["Waiting for the robot's next episode", "between episodes", ""];
  if (attempt) return [`The attempt is over: ${attempt.result}`, attempt.result, needs_help ? "alarm" : attemptTone(attempt)];
  if (ending) return [`The arm is stopped: ${ending}`, "stopped", stoppedTone];
  if (control === "aborted") return ["Alarm: the guard has stopped the arm", "stopped", stoppedTone];
  if (owner === "other") return ["Another page has control", "another page", "human"];
  if (owner === "you" && control === "human") return ["You have control", "you", "human"];
  if (owner === "you") return ["Taking over at the next step", "you", "human"];
  if (control === "human") return ["Giving up control at the next step", "changing hands", "human"];
  if (control === "paused" && alarm) return ["Alarm: the arm is holding still", needs_help ? "needs help" : "paused", "alarm"];
  if (control === "paused") return ["Paused: the arm is holding still", "paused", "warning"];
  if (silent_for) return ["The robot is silent", `silent for ${silent_for} s`, "warning"];
  if (control === "retrying") return ["Retrying: the arm is backing off to try again", "retrying", "human"];
  if (alarm) return ["Alarm, only logged: the policy has control", "alarm logged", "warning"];
  if (robot.finished) return ["The policy has come to rest", "at rest", "human"];
  return ["The policy has control", "running", "good"];
}

// The page's first line, as [words, a colour].
function headline({ state, robot, chosen, stalled }) {
  if (state.farewell) return [state.farewell, ""];
  if (stalled) return ["The link is down: reconnecting", "warning"];
  if (!robot) return [`Waiting for ${chosen || "the robot"}`, ""];
  const [words, , tone] = stateOf(robot, state.attempts);
  return [words, tone];
}

// What is wrong with a robot. An alarm's reason goes once a person has seen to the attempt.
function causeOf({ reason, trouble, is_over, needs_help }) {
  return [(needs_help || !is_over) && reason, trouble].filter(Boolean).join(" · ");
}

const countdownOf = ({ seconds_left }) => (seconds_left === null ? "" : ` (${seconds_left} s)`);

function advice({ state, robot, chosen, stalled }) {
  if (state.farewell) return "You can close this page.";
  if (stalled) return "Your keys move nothing until it is back. If vla-guard has printed a new address, open that.";
  const lines = state.robots
    .filter((other) => other.needs_help && other.name !== chosen)
    .map((other) => `${other.name} needs help${countdownOf(other)}: ${[other.ending, causeOf(other)].filter(Boolean).join(" · ") || "it is paused"}`);
  lines.push(state.notice, robot?.advice);
  if (robot?.owner === "other") lines.push("To get control here, press Pause and then Take over.");
  if (robot && ["paused", "human"].includes(robot.control) && !robot.is_over) {
    const stepsLeft = robot.policy_steps?.[1] ?? Infinity;
    const stuck = robot.groups.flatMap((group) => group.axes).filter((_, axis) => !robot.speeds[axis]);
    if (stepsLeft < FEW_STEPS) lines.push(`The policy has only ${stepsLeft} steps left. Finish the task yourself: your steps do not count.`);
    if (stuck.length) lines.push(`No speed is known for ${stuck.join(", ")}. Declare the action space's speeds.`);
  }
  return lines.filter(Boolean).join("\n");
}

function progressOf({ episode, total, step, policy_steps, is_recording }) {
  const parts = [`Episode ${episode}${total ? ` of ${total}` : ""}`, `step ${step}`];
  // An alarm's reason counts the policy's steps too, without those of holding and steering.
  if (policy_steps) parts.push(`the policy has taken ${policy_steps[0]} and has ${policy_steps[1]} left`);
  if (is_recording !== null) parts.push(is_recording ? "recording" : "not recording");
  return parts.join(" · ");
}
