// The robots and the recent attempts. An entry is made once and then changed in place, so no click is lost.

const MARKS = [["Success", true], ["Failure", false], ["Clear", null]];

// A robot keeps its place for as long as the page is open, even while a restarted server does not know it.
class RobotList {
  constructor(link) {
    this.link = link;
    this.buttons = new Map();
  }

  draw() {
    const { state, chosen, stalled } = this.link;
    element("robots").hidden = !state.is_served;
    for (const { name } of state.robots) if (!this.buttons.has(name)) this.add(name);
    for (const [name, button] of this.buttons) {
      const robot = state.robots.find((other) => other.name === name);
      const [, words, tone] = robot && !stalled ? stateOf(robot, state.attempts) : [];
      write(button.lastChild, words ? words + countdownOf(robot) : "not connected");
      button.title = [name, robot && causeOf(robot)].filter(Boolean).join(": ");
      button.dataset.tone = tone ?? "";
      button.ariaPressed = name === chosen;
    }
  }

  add(name) {
    const button = make("button", { onclick: () => this.link.choose(name) }, make("b", {}, name), make("span", {}));
    this.buttons.set(name, button);
    element("robots").append(button);
  }
}

class AttemptList {
  constructor(link) {
    this.link = link;
    this.items = new Map();
    this.order = new Sight();
  }

  draw({ attempts, thumbnail }) {
    if (attempts) this.drawAttempts(attempts);
    if (thumbnail?.picture) showPicture(this.items.get(thumbnail.attempt).querySelector("img"), thumbnail.picture);
  }

  drawAttempts(attempts) {
    const names = attempts.map(({ name }) => name);
    this.order.note(names);
    for (const [name, item] of this.items) {
      if (names.includes(name)) continue;
      item.remove();
      this.items.delete(name);
    }
    for (const attempt of attempts.toReversed()) {
      const item = this.items.get(attempt.name) ?? this.add(attempt);
      const result = item.querySelector(".result");
      write(result, attempt.result + (attempt.is_unsaved ? ", not saved yet" : ""));
      result.dataset.tone = attempt.is_unsaved ? "alarm" : attemptTone(attempt);
      item.querySelectorAll("button").forEach((button, index) => {
        button.ariaPressed = attempt.success !== null && MARKS[index][1] === attempt.success;
      });
    }
  }

  add({ name, title, task, steps }) {
    const { is_served } = this.link.state;
    const marks = MARKS.map(([words, success]) => make("button", { onclick: () => this.mark(name, success) }, words));
    const item = make(
      "li",
      { title: is_served ? `${name}: ${task}` : task },
      make("img", { alt: "The last picture", hidden: true }),
      make("p", {}, make("b", {}, title), ` · ${steps} ${steps === 1 ? "step" : "steps"} · ${task}`),
      make("p", { className: "result" }),
      make("div", { className: "buttons small" }, ...(is_served ? marks : [])),
    );
    this.items.set(name, item);
    element("attempts").prepend(item);
    return item;
  }

  mark(name, success) {
    // A new attempt pushes the others along, and may have come under the pointer.
    if (this.order.isTooNew) this.link.refuse("The list has just moved. Look again, then press.");
    else this.link.command({ mark: name, success });
  }
}
