// The list of episodes, with its filter, search and order, and the one that is open.

// Rows are added so many at a time as the list is scrolled, which keeps thousands quick.
const PAGE = 100;
const RESULTS = ["false alarm", "missed", "caught", "stopped", "handed over", "success", "failure", "crashed"];
// Puts episode 2 before episode 10.
const natural = new Intl.Collator("en", { numeric: true }).compare;
const list = { shown: [], key: "name", direction: 1 };

for (const episode of episodes) {
  episode.alarmStep = episode.alarms[0]?.[0] ?? null;
  const reasons = episode.alarms.map(([, reason]) => reason);
  episode.words = [episode.name, episode.suite, episode.task, episode.result, ...reasons].join(" ").toLowerCase();
}

function make(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function outcomeOf({ result, success, steps, remark, helped }) {
  const done = success ? "Succeeded" : "Failed";
  const words = { stopped: "Stopped", crashed: "Crashed", "handed over": `Handed over, and ${done.toLowerCase()}` };
  const shading = helped ? " The policy was not in control in the shaded steps." : "";
  return `${words[result] ?? done} after ${steps} steps${remark ? ` (${remark})` : ""}.${shading}`;
}

function openEpisode(episode) {
  element("detail").hidden = !episode;
  element("rows").querySelector("[aria-current]")?.removeAttribute("aria-current");
  if (!episode) return pause();
  element("rows").children[list.shown.indexOf(episode)].setAttribute("aria-current", "true");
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
  element("count").textContent = `${list.shown.length} of ${episodes.length} episodes`;
  element("rows").replaceChildren();
  element("scroller").scrollTop = 0;
  addRows();
  openEpisode(list.shown[0]);
}

element("filter").append(new Option("all results", ""));
for (const result of RESULTS) {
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
element("scroller").onscroll = ({ target }) => {
  if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) addRows();
};
window.onresize = () => {
  if (element("detail").hidden) return;
  drawChart(player.episode);
  showStep(player.step);
};
refresh();
