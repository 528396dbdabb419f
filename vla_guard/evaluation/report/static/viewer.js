// The list of episodes, with its filter, search and order, and the one that is open.

// Rows are added so many at a time as the list is scrolled, which keeps thousands quick.
const PAGE = 100;
// Puts episode 2 before episode 10.
const natural = new Intl.Collator("en", { numeric: true }).compare;
const list = { shown: [], key: "name", direction: 1 };
// Nobody knows how a stopped or crashed episode would have ended.
const hasOutcome = ({ result, success }) => success !== null && !["stopped", "crashed"].includes(result);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

for (const episode of episodes) {
  episode.alarmStep = episode.alarms[0]?.[0] ?? null;
  const reasons = episode.alarms.flatMap(([, ...reasonAndKind]) => reasonAndKind);
  const outcome = hasOutcome(episode) ? (episode.success ? "success succeeded" : "failure failed") : "";
  episode.words = [episode.name, episode.suite, episode.task, episode.result, outcome, ...reasons].join(" ").toLowerCase();
}

function make(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function outcomeOf(episode) {
  const { result, success, steps, remark, helped } = episode;
  const guardsPart = ["stopped", "crashed", "retried", "handed over"].includes(result) ? [result] : [];
  const label = hasOutcome(episode) ? [success ? "succeeded" : "failed"] : [];
  const ending = [...guardsPart, ...label].join(", and ") || "ended with no label";
  const shading = helped ? " The policy was not in control in the shaded steps." : "";
  return `${ending[0].toUpperCase()}${ending.slice(1)} after ${counted(steps, "step")}${remark ? ` (${remark})` : ""}.${shading}`;
}

// Only the open episode's row is a stop for the Tab key, so that one press leaves the list.
function markRow(row, isOpen) {
  row.ariaCurrent = isOpen ? "true" : null;
  row.querySelector("button").tabIndex = isOpen ? 0 : -1;
}

function openEpisode(episode) {
  element("detail").hidden = !episode;
  element("rows").querySelectorAll("[aria-current]").forEach((row) => markRow(row, false));
  if (!episode) return pause();
  markRow(element("rows").children[list.shown.indexOf(episode)], true);
  element("no-evidence").hidden = !episode.evidenceLeftOut;
  element("name").textContent = `${episode.name}: ${episode.result}`;
  const quiet = episode.score && !episode.alarms.length ? " No alarm." : "";
  element("caption").textContent = `“${episode.task}”. ${outcomeOf(episode)}${quiet}`;
  const reasons = episode.alarms.map(([step, reason]) => make("p", `Alarm at step ${step}: ${reason}`));
  element("reasons").replaceChildren(...reasons);
  element("replay").textContent = episode.replay ?? "";
  drawChart(episode);
  load(episode);
}

function addRows() {
  const first = element("rows").children.length;
  for (const episode of list.shown.slice(first, first + PAGE)) {
    const [row, name] = [make("tr", ""), make("th", "")];
    name.append(make("button", episode.name));
    const result = make("td", episode.result, ["false alarm", "missed"].includes(episode.result) ? "wrong" : "");
    row.append(name, make("td", episode.suite, "suite"), result, make("td", episode.alarmStep ?? "–"));
    markRow(row, false);
    row.onclick = () => {
      openEpisode(episode);
      element("reasons").scrollIntoView({ block: "nearest" });
    };
    element("rows").append(row);
  }
}

function inOrder(one, other) {
  const [first, second] = [one[list.key], other[list.key]];
  // Episodes with no alarm come last, whichever way the steps are sorted.
  const missing = (first === null) - (second === null);
  const order = list.key === "alarmStep" ? first - second : natural(first, second);
  return missing || list.direction * order || natural(one.name, other.name);
}

function refresh() {
  const wanted = element("filter").value;
  const words = element("search").value.toLowerCase().split(/\s+/);
  const matches = (episode) => (!wanted || episode.result === wanted) && words.every((word) => episode.words.includes(word));
  list.shown = episodes.filter(matches).sort(inOrder);
  for (const header of element("list").querySelectorAll("[data-key]")) {
    const order = list.direction > 0 ? "ascending" : "descending";
    header.setAttribute("aria-sort", header.dataset.key === list.key ? order : "none");
  }
  element("count").textContent = `${list.shown.length} of ${counted(episodes.length, "episode")}`;
  element("rows").replaceChildren();
  element("scroller").scrollTop = 0;
  addRows();
  openEpisode(list.shown[0]);
}

element("filter").append(new Option("all results", ""));
for (const result of results) {
  const count = episodes.filter((episode) => episode.result === result).length;
  if (count) element("filter").append(new Option(`${result} (${count})`, result));
}
for (const header of element("list").querySelectorAll("[data-key]")) {
  header.onclick = () => {
    list.direction = header.dataset.key === list.key ? -list.direction : 1;
    list.key = header.dataset.key;
    refresh();
  };
}
element("filter").onchange = element("search").oninput = refresh;
element("rows").onkeydown = (event) => {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const index = list.shown.indexOf(player.episode) + move;
  if (!list.shown[index]) return;
  event.preventDefault();
  if (index === element("rows").children.length) addRows();
  openEpisode(list.shown[index]);
  element("rows").children[index].querySelector("button").focus();
};
element("scroller").onscroll = ({ target }) => {
  if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) addRows();
};
window.onresize = () => {
  if (element("detail").hidden) return;
  drawChart(player.episode);
  showStep(player.step);
};
refresh();
