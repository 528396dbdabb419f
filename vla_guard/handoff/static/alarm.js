// Calls the person, who may be looking elsewhere: a sound, and the tab's title.

const TITLE = "vla-guard operator";
const BEEP_EVERY = 2000;

class Bell {
  constructor() {
    this.audio = new AudioContext();
    this.rungAt = -Infinity;
    // Browsers allow sound only once the person has touched the page.
    for (const name of ["pointerdown", "keydown"]) addEventListener(name, () => this.audio.resume());
  }

  get isMuted() {
    return this.audio.state !== "running";
  }

  // `words` says who needs help, or is null if nobody does.
  call(words) {
    document.title = words ? `${words} - ${TITLE}` : TITLE;
    if (!words) this.rungAt = -Infinity;
    else if (!this.isMuted && performance.now() - this.rungAt > BEEP_EVERY) this.ring();
  }

  ring() {
    this.rungAt = performance.now();
    const volume = new GainNode(this.audio, { gain: 0.2 });
    volume.connect(this.audio.destination);
    [880, 660].forEach((frequency, index) => {
      const tone = new OscillatorNode(this.audio, { frequency });
      tone.connect(volume);
      tone.start(this.audio.currentTime + 0.2 * index);
      tone.stop(this.audio.currentTime + 0.2 * index + 0.15);
    });
  }
}
