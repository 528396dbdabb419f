// The keyboard and the gamepad. Keys are known by their place, so a hand lies the same on any layout.

// For each of six axes, the keys that drive it negative and positive, and the same on a gamepad.
const AXIS_KEYS = [["KeyW", "KeyS"], ["KeyA", "KeyD"], ["KeyF", "KeyR"], ["KeyJ", "KeyL"], ["KeyI", "KeyK"], ["KeyE", "KeyQ"]];
const AXIS_STICKS = ["left stick ↕", "left stick ↔", "right stick ↕", "D-pad ↔", "D-pad ↕", "right stick ↔"];
const BUTTON_KEYS = { KeyT: "take_over", KeyB: "hand_back", KeyP: "pause", Escape: "abort" };
// These press the first of their buttons that is on the page.
const CHOICE_KEYS = { Enter: ["again", "go_on"], KeyX: ["skip"] };
const NEXT_GROUP_KEY = "KeyG";
// Numbered as in the browsers' standard mapping.
const PAD_BUTTONS = { 1: "pause", 2: "take_over", 3: "hand_back", 8: "abort" };
const PAD_GRIP = 0;
const PAD_NEXT_GROUP = 5;
const DEAD_ZONE = 0.15;
const AZERTY = { KeyQ: "A", KeyW: "Z", KeyA: "Q" };

// What is printed on each key.
class KeyLabels {
  constructor() {
    this.known = {};
    navigator.keyboard?.getLayoutMap().then((layout) => layout.forEach((key, code) => this.learn(code, key)), () => {});
    // Not every browser tells the layout, but each press does.
    addEventListener("keydown", (event) => event.altKey || this.learn(event.code, event.key));
  }

  learn(code, key) {
    if (!code.startsWith("Key") || key.length !== 1) return;
    if (AZERTY[code] === key.toUpperCase()) this.known = { ...AZERTY, ...this.known };
    this.known[code] = key.toUpperCase();
  }

  of(code) {
    return this.known[code] ?? code.replace("Key", "");
  }
}

class Controls {
  constructor(link) {
    this.link = link;
    this.held = new Set();
    this.padWasDown = [];
    this.groupNumber = 0;
    addEventListener("keydown", (event) => this.keyDown(event));
    addEventListener("keyup", (event) => {
      this.held.delete(event.code);
      this.sendMotion();
    });
    for (const name of ["blur", "contextmenu", "visibilitychange"]) addEventListener(name, () => this.releaseKeys());
    setInterval(() => {
      this.readPadButtons();
      this.sendMotion();
    }, 50);
  }

  get robot() {
    return this.link.robot;
  }

  get isDriving() {
    return this.robot?.owner === "you" && !this.link.stalled;
  }

  // The axes that the keys drive now. An arm of more than six has several such groups.
  get group() {
    return this.robot.groups[this.groupNumber % this.robot.groups.length];
  }

  get pad() {
    return document.hasFocus() ? [...(navigator.getGamepads?.() ?? [])].find((pad) => pad?.mapping === "standard") : null;
  }

  chooseGroup(number) {
    this.releaseKeys();
    this.groupNumber = number;
  }

  toggleGrip(name = this.robot && this.group.gripper) {
    if (name) this.link.command({ grip: name });
  }

  keyDown(event) {
    // A key let go while Ctrl, Alt or Cmd is down may never report it.
    if (event.ctrlKey || event.altKey || event.metaKey) return this.releaseKeys();
    // These press the button that has the focus.
    if (["Space", "Enter"].includes(event.code) && event.target.matches?.("button")) return;
    if (event.code === "Space") event.preventDefault();
    if (event.repeat) return;
    if (event.code === "Space") this.toggleGrip();
    else if (event.code === NEXT_GROUP_KEY) this.chooseGroup(this.groupNumber + 1);
    else if (event.code in BUTTON_KEYS) element(BUTTON_KEYS[event.code]).click();
    else if (event.code in CHOICE_KEYS) CHOICE_KEYS[event.code].map(element).find((button) => !button.hidden)?.click();
    else if (AXIS_KEYS.flat().includes(event.code)) this.hold(event.code);
    this.sendMotion();
  }

  hold(code) {
    this.held.add(code);
    if (this.robot?.can_steer && !this.isDriving) this.link.refuse(this.link.stalled ? "The link is down." : "Take over first.");
  }

  releaseKeys() {
    this.held.clear();
    this.sendMotion();
  }

  readPadButtons() {
    const isDown = this.pad?.buttons.map((button) => button.pressed) ?? this.padWasDown;
    const pressed = (number) => isDown[number] && !this.padWasDown[number];
    for (const [number, id] of Object.entries(PAD_BUTTONS)) if (pressed(number)) element(id).click();
    if (pressed(PAD_GRIP)) this.toggleGrip();
    if (pressed(PAD_NEXT_GROUP)) this.chooseGroup(this.groupNumber + 1);
    this.padWasDown = isDown;
  }

  padMotion() {
    const pad = this.pad;
    if (!pad) return AXIS_KEYS.map(() => 0);
    const stick = (number) => (Math.abs(pad.axes[number]) > DEAD_ZONE ? pad.axes[number] : 0);
    const down = (number) => pad.buttons[number].pressed;
    return [stick(1), stick(0), -stick(3), down(15) - down(14), down(13) - down(12), -stick(2)];
  }

  sendMotion() {
    if (!this.isDriving) return;
    const pad = this.padMotion();
    const motion = this.robot.speeds.map(() => 0);
    this.group.axes.forEach((_, axis) => {
      const [less, more] = AXIS_KEYS[axis];
      motion[this.group.first + axis] = this.held.has(more) - this.held.has(less) + pad[axis];
    });
    this.link.transmit({ motion });
  }
}
