// Puts the page together.

const bell = new Bell();
const labels = new KeyLabels();
const link = new Link(draw);
const controls = new Controls(link);

function call() {
  const { update, stalled } = link;
  if (update?.farewell) return bell.call(null);
  if (stalled) return (document.title = `No link - ${TITLE}`);
  const [first] = update.robots.filter((robot) => robot.needs_help);
  const seconds = first && first.key === update.robot?.key ? update.robot.seconds_left : null;
  const countdown = seconds === null ? "" : ` (${Math.ceil(seconds)} s)`;
  bell.call(first ? `⚠ ${first.name || "The robot"} needs help${countdown}` : null);
}

function draw() {
  const [words, tone] = headline(link);
  const robot = link.update?.robot;
  const isLive = robot && !link.stalled && !link.update.farewell;
  write("status", words);
  toned(document.querySelector("header"), tone);
  write("notice", advice(link));
  write("reason", robot?.verdict.reason ?? "");
  write("countdown", isLive && robot.seconds_left !== null ? `${Math.ceil(robot.seconds_left)} s to answer` : "");
  call();
  element("panel").hidden = !robot;
  element("scene").hidden = !robot;
  element("sound").hidden = !bell.isMuted;
  if (link.update) drawRobots(link);
  if (!robot) return;
  drawScene(link);
  drawButtons(link);
  drawKeys(controls, labels);
  drawEntropy(robot);
  drawScore(robot);
}

function mark(success) {
  const { pause } = link.update;
  const firstStep = element("since_pause").checked ? pause.step : 0;
  link.send({ success, from_step: pause ? firstStep : null });
}

for (const id of Object.values(BUTTON_KEYS)) element(id).onclick = () => link.send({ request: id });
element("success").onclick = () => mark(true);
element("failure").onclick = () => mark(false);
element("next").onclick = element("again").onclick = () => link.send({ next: true });
// What the mouse pressed gives up the focus, so that Space works the gripper and does not press it again.
addEventListener("click", (event) => event.detail && event.target.closest("button, input")?.blur());
