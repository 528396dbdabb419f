// The current step, which the slider, the chart's cursor and the video or frames all follow.

// A run's video has one picture for each step, at this rate.
const STEPS_PER_SECOND = 20;
// Chromium can leave an old picture in a <video> after two quick seeks, so a canvas shows it.
const video = document.createElement("video");
video.muted = video.playsInline = true;
const canvas = element("picture");
const player = { episode: null, step: 0, timer: null };

function showStep(step) {
  const { episode } = player;
  player.step = element("step").value = Math.min(step, lastStep(episode));
  element("at").textContent = `step ${player.step}`;
  element("cursor").setAttribute("transform", `translate(${xOf(episode, player.step)})`);
  readouts.forEach((show) => show(player.step));
  if (episode.frames?.length) {
    const [, picture] = episode.frames.findLast(([taken]) => taken <= player.step) ?? episode.frames[0];
    element("frame").src = picture;
  }
}

function paintVideo() {
  if (canvas.hidden || video.readyState < video.HAVE_CURRENT_DATA) return;
  canvas.getContext("2d").drawImage(video, 0, 0);
}

function seek(step) {
  showStep(step);
  // The middle of the picture's time, where rounding cannot give the one before.
  if (!canvas.hidden) video.currentTime = (player.step + 0.5) / STEPS_PER_SECOND;
}

function pause() {
  clearInterval(player.timer);
  player.timer = null;
  video.pause();
  element("play").textContent = "Play";
}

function play() {
  if (player.step >= lastStep(player.episode)) seek(0);
  // A pause that comes before the video has started rejects this promise.
  if (!canvas.hidden) video.play().catch(() => {});
  element("play").textContent = "Pause";
  player.timer = setInterval(() => {
    showStep(canvas.hidden ? player.step + 1 : Math.floor(video.currentTime * STEPS_PER_SECOND));
    if (player.step >= lastStep(player.episode) || (!canvas.hidden && video.ended)) pause();
  }, 1000 / STEPS_PER_SECOND);
}

function sayNoPicture(text) {
  Object.assign(element("no-picture"), { hidden: !text, textContent: text });
}

function load(episode) {
  pause();
  player.episode = episode;
  canvas.hidden = !episode.video;
  if (episode.video) video.src = episode.video;
  element("frame").hidden = !episode.frames?.length;
  element("play").hidden = canvas.hidden && element("frame").hidden;
  sayNoPicture(episode.framesLeftOut ? "Its frames are in the run's folder. There was no room for them in this file." : "");
  element("step").max = lastStep(episode);
  seek(episode.alarms[0]?.[0] ?? 0);
}

video.onloadedmetadata = () => Object.assign(canvas, { width: video.videoWidth, height: video.videoHeight });
// By the clock, because "seeked" can fire before the new picture is ready.
setInterval(paintVideo, 1000 / STEPS_PER_SECOND);
video.onerror = () => {
  pause();
  canvas.hidden = element("play").hidden = true;
  if (!player.episode.video) return;
  const isInside = player.episode.video.startsWith("data:");
  sayNoPicture(isInside ? "This browser cannot play the video." : "Its video stayed in the run's folder, which is not beside this file.");
};
element("play").onclick = () => (player.timer ? pause() : play());
element("step").oninput = (event) => seek(Number(event.target.value));
element("chart").onpointerdown = element("chart").onpointermove = (event) => {
  if (event.buttons) seek(stepAt(player.episode, event.clientX));
};
