// The websocket to the robots. It tells when it has stalled, and mends itself.

// Milliseconds with no update before the page says so, and before it tries a new connection.
const STALLED_AFTER = 900;
const RECONNECT_AFTER = 4000;
const RETRY_AFTER = 500;
const REFUSAL_SHOWN = 8000;

class Link {
  constructor(onChange) {
    this.onChange = onChange;
    this.tab = Math.random().toString(36).slice(2);
    this.tries = 0;
    // An update holds only the parts of this that have changed.
    this.state = { robots: [], attempts: [], open: null };
    // The robot that the person has chosen. It is kept in the address, so that a reload shows the same.
    this.chosen = new URLSearchParams(location.hash.slice(1)).get("robot");
    this.stalled = false;
    this.refusal = "";
    this.connect();
    setInterval(() => this.watch(), 100);
  }

  // The robot on show, or null.
  get robot() {
    const { robots, open, step } = this.state;
    return open && { ...robots.find((robot) => robot.name === open.name), ...open, ...step };
  }

  connect() {
    if (this.socket) {
      this.socket.onmessage = this.socket.onclose = null;
      this.socket.close();
    }
    if (this.awaitsAnswer) this.say("The link broke, so your last command may not have arrived.");
    this.awaitsAnswer = false;
    clearTimeout(this.retry);
    this.socket = new WebSocket(`ws://${location.host}/live${location.search}&tab=${this.tab}&try=${++this.tries}`);
    this.socket.onopen = () => this.chosen !== null && this.choose(this.chosen);
    this.socket.onmessage = (event) => this.receive(JSON.parse(event.data));
    this.socket.onclose = () => {
      if (this.state.farewell) return;
      this.stall();
      this.retry = setTimeout(() => this.connect(), RETRY_AFTER);
    };
    this.heardAt = performance.now();
  }

  receive({ update, refusal }) {
    if (update) {
      this.heardAt = performance.now();
      this.stalled = false;
      Object.assign(this.state, update);
      if (this.chosen === null && this.state.robots.length) this.choose(this.state.robots[0].name);
      // This shows that someone is here, and lets the next update come.
      this.transmit({ seen: true });
      if (update.farewell) this.socket.close();
    } else {
      this.awaitsAnswer = false;
      if (refusal) this.refuse(refusal);
    }
    this.onChange(update);
  }

  watch() {
    if (this.state.farewell) return;
    const silence = performance.now() - this.heardAt;
    if (silence > STALLED_AFTER) this.stall();
    if (silence > RECONNECT_AFTER) this.connect();
    if (this.refusal && performance.now() - this.refusedAt > REFUSAL_SHOWN) this.say("");
  }

  stall() {
    this.stalled = true;
    this.onChange();
  }

  choose(name) {
    this.chosen = name;
    if (name) history.replaceState(null, "", `#${new URLSearchParams({ robot: name })}`);
    this.transmit({ open: name });
  }

  // The server answers each command, with the reason if it was not taken.
  command(message) {
    const stopsArm = ["pause", "abort"].includes(message.request);
    if ((this.stalled && !stopsArm) || !this.transmit(message)) return this.refuse("The link is down.");
    this.awaitsAnswer = true;
    this.say("");
  }

  refuse(reason) {
    this.say(`Not taken. ${reason}`);
  }

  say(words) {
    this.refusal = words;
    this.refusedAt = performance.now();
    this.onChange();
  }

  transmit(message) {
    const isOpen = this.socket.readyState === WebSocket.OPEN;
    if (isOpen) this.socket.send(JSON.stringify(message));
    return isOpen;
  }
}
