// The websocket to the robots. It tells when it has stalled, and mends itself.

// Milliseconds with no update before the page says so, and before it tries a new connection.
const STALLED_AFTER = 600;
const RECONNECT_AFTER = 3000;
const RETRY_AFTER = 500;

class Link {
  constructor(onChange) {
    this.onChange = onChange;
    this.tab = Math.random().toString(36).slice(2);
    this.attempts = 0;
    this.update = null;
    this.stalled = false;
    this.connect();
    setInterval(() => this.watch(), 100);
  }

  connect() {
    if (this.socket) {
      this.socket.onmessage = null;
      this.socket.close();
    }
    this.socket = new WebSocket(`ws://${location.host}/live${location.search}&tab=${this.tab}&attempt=${++this.attempts}`);
    this.socket.onmessage = (event) => this.receive(JSON.parse(event.data));
    this.heardAt = performance.now();
    // A new connection shows the robot that the old one did.
    this.wanted = this.update?.robot?.key;
  }

  receive(update) {
    this.heardAt = performance.now();
    this.seen = update.number;
    // The answer shows that someone is here, and lets the next update come.
    this.transmit(this.wanted ? { open: this.wanted } : {});
    const isAnotherRobot = this.wanted && update.robot?.key !== this.wanted;
    if (isAnotherRobot && update.robots.some((robot) => robot.key === this.wanted)) return;
    this.wanted = null;
    this.stalled = false;
    this.update = update;
    this.onChange();
  }

  watch() {
    if (this.update?.farewell) return;
    const silence = performance.now() - this.heardAt;
    if (silence > STALLED_AFTER && !this.stalled) {
      this.stalled = true;
      this.onChange();
    }
    const isClosed = this.socket.readyState === WebSocket.CLOSED;
    if (silence > (isClosed ? STALLED_AFTER + RETRY_AFTER : RECONNECT_AFTER)) this.connect();
  }

  open(key) {
    // Commands are dropped while another robot is awaited, so the one on show is not asked for again.
    if (this.wanted || key !== this.update?.robot?.key) this.wanted = key;
  }

  // A command holds only for the robot and the episode that the person was looking at.
  send(command) {
    const robot = this.update?.robot;
    if (robot && !this.wanted) this.transmit({ ...command, robot: robot.key, episode: robot.episode });
  }

  transmit(message) {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify({ ...message, seen: this.seen ?? 0 }));
  }
}
