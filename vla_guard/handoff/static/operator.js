// Puts the page together.

// A double press of these would reach an alarm, or an episode, that came between its two halves.
const NEED_A_LOOK = ["hand_back", "next"];

const bell = new Bell();
const labels = new KeyLabels();
const link = new Link(draw);
const controls = new Controls(link);
const robotList = new RobotList(link);
const attemptList = new AttemptList(link);
const latestAlarm = new Sight();

function callForHelp() {
  const { state, stalled } = link;
  if (state.farewell) return bell.call(null);
  if (stalled) return (document.title = `No link - ${TITLE}`);
  const first = state.robots.find((robot) => robot.needs_help);
  bell.call(first ? `⚠ ${first.name || "The robot"} needs help${countdownOf(first)}` : null);
}

// `update` holds the parts of the link's state that have just changed.
function draw(update = {}) {
  const { state, robot, stalled } = link;
  const [words, tone] = headline(link);
  const hasCountdown = robot && robot.seconds_left !== null && !stalled && !state.farewell;
  write(element("status"), words);
  document.querySelector("header").dataset.tone = tone;
  write(element("countdown"), hasCountdown ? `${robot.seconds_left} s to answer` : "");
  write(element("refusal"), link.refusal);
  write(element("reason"), robot ? causeOf(robot) : "");
  write(element("notice"), advice(link));
  callForHelp();
  robotList.draw();
  attemptList.draw(update);
  element("panel").hidden = element("scene").hidden = !robot;
  element("sound").hidden = !bell.isMuted;
  if (!robot) return;
  latestAlarm.note(robot.name, robot.episode, robot.alarm && robot.pauses);
  if ("picture" in update) showPicture(element("camera"), update.picture);
  drawScene(link);
  drawButtons(link);
  drawKeys(controls, labels);
  drawEntropy(robot);
  drawScore(robot, state.scores);
}

function press(id, message) {
  const isUnseen = NEED_A_LOOK.includes(id) && latestAlarm.isTooNew;
  if (isUnseen) link.refuse("The robot's state has just changed. Look again, then press.");
  else link.command(message);
}

for (const id of Object.values(BUTTON_KEYS)) element(id).onclick = () => press(id, { request: id });
for (const id of CHOICES) element(id).onclick = () => press(id, { choice: id });
// What the mouse pressed gives up the focus, so that Space works the gripper and does not press it again.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
