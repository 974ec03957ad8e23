// A job's plot, and the player of its animation.

import { createButton, createElement, createLabel } from "./dom.js";
import { fetchBlob } from "./service.js";

const MAX_NARROW_WIDTH = 600;
const FRAME_MILLISECONDS = 100;

const fetchPlot = (job, format, signal) => fetchBlob(`jobs/${job.id}/plot?format=${format}&narrow=${innerWidth <= MAX_NARROW_WIDTH}`, { signal });

export const createPlotImage = () => createElement("img", { id: "plot", alt: "A plot of the result", hidden: true });

export async function loadPlot(image, job, signal) {
  const url = URL.createObjectURL(await fetchPlot(job, "png", signal));
  Object.assign(image, { src: url, hidden: false });
  await image.decode().finally(() => URL.revokeObjectURL(url));
}

// The frames arrive as one tall image. Each has the proportions of the plot in `image`, which the player replaces.
async function createPlayer(image, job, signal) {
  const frames = await createImageBitmap(await fetchPlot(job, "frames", signal));
  const frameCount = Math.round(frames.height / ((frames.width * image.naturalHeight) / image.naturalWidth));
  const canvas = createElement("canvas", { id: "animation", width: frames.width, height: frames.height / frameCount, role: "img", ariaLabel: "The animation" });
  const slider = createElement("input", { type: "range", max: frameCount - 1, value: 0 });
  const button = createButton("", () => setPlaying(!timer), { id: "play" });
  const drawFrame = () => canvas.getContext("2d").drawImage(frames, 0, -slider.value * canvas.height);
  let timer = null;

  function advanceFrame() {
    slider.stepUp();
    drawFrame();
    if (slider.value === slider.max || signal.aborted) setPlaying(false);
  }

  function setPlaying(isPlaying) {
    clearInterval(timer);
    if (isPlaying && slider.value === slider.max) slider.value = 0;
    timer = isPlaying ? setInterval(advanceFrame, FRAME_MILLISECONDS) : null;
    button.textContent = isPlaying ? "Pause" : "Play";
    drawFrame();
  }

  slider.oninput = () => setPlaying(false);
  image.replaceWith(canvas);
  setPlaying(true);
  return createElement("div", { className: "player" }, button, createLabel("Frame", slider));
}

export function createPlayButton(image, job, signal) {
  const button = createButton("Play", async () => {
    if (button.ariaBusy) return;
    Object.assign(button, { ariaBusy: "true", textContent: "Preparing…" });
    const player = await createPlayer(image, job, signal).finally(() => Object.assign(button, { ariaBusy: null, textContent: "Play" }));
    button.replaceWith(player);
    player.firstChild.focus();
  });
  return button;
}
