// Draws the bars of each row, and lets the reader zoom and pan. Times are in ticks.
"use strict";
const main = document.querySelector("main"), ruler = document.getElementById("ruler"), tip = document.getElementById("tip");
const ticks = Number(main.dataset.ticks), secondsPerTick = Number(main.dataset.seconds) / ticks;
let left = 0, shown = ticks;

const rows = [...document.querySelectorAll("canvas[data-bars]")].map(canvas => {
  const numbers = canvas.dataset.bars.split(" ").map(Number), bars = [];
  for (let i = 0, start = 0; i < numbers.length; i += 2) bars.push([start += numbers[i], numbers[i + 1]]);
  return { canvas, bars };
});

function duration(length, digits) {
  const seconds = length * secondsPerTick;
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return seconds ? `${Number((seconds * scale).toPrecision(digits))} ${unit}` : "0";
}

function gridLines() {
  const rough = shown * secondsPerTick * 90 / Math.max(ruler.clientWidth, 90), decade = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find(factor => factor * decade >= rough) * decade / secondsPerTick, lines = [];
  for (let i = Math.ceil(left / step); i * step <= left + shown; i++) lines.push(i * step);
  return lines;
}

function cleared(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

function draw() {
  const width = ruler.clientWidth, height = ruler.clientHeight, scale = width / shown, lines = gridLines();
  const x = tick => (tick - left) * scale, style = getComputedStyle(ruler);
  const labels = cleared(ruler);
  labels.font = `12px ${style.fontFamily}`;
  labels.fillStyle = style.color;
  for (const line of lines) {
    const text = duration(line, 7);
    if (x(line) + labels.measureText(text).width < width) labels.fillText(text, x(line), 15);
  }
  for (const { canvas, bars } of rows) {
    const pen = cleared(canvas);
    pen.fillStyle = style.getPropertyValue("--rule");
    for (const line of lines) pen.fillRect(Math.floor(x(line)), 0, 1, height);
    pen.fillStyle = getComputedStyle(canvas).color;
    pen.globalAlpha = 0.8;  // so that spans which overlap look darker
    for (const [start, length] of bars) {
      // A hairline parts neighbours that are wide enough to spare it.
      const pixels = length * scale, drawn = pixels > 4 ? pixels - 1 : Math.max(pixels, 0.75);
      if (x(start) < width && x(start) + drawn > 0) pen.fillRect(x(start), 3, drawn, height - 6);
    }
  }
  for (const mark of document.querySelectorAll("mark")) {
    const at = x(Number(mark.dataset.tick));
    mark.hidden = at < 0 || at > width + 1;
    mark.style.left = `${at}px`;
    mark.classList.toggle("late", at > width - 100);
  }
}

function show(newLeft, newShown) {
  shown = newShown;
  left = Math.max(0, Math.min(newLeft, ticks - shown));
  draw();
}

for (const { canvas, bars } of rows) {
  const tickAt = event => left + event.offsetX / canvas.clientWidth * shown;
  canvas.addEventListener("wheel", event => {
    event.preventDefault();
    const newShown = Math.max(200, Math.min(ticks, shown * Math.exp(event.deltaY / 400)));
    show(tickAt(event) - (tickAt(event) - left) * newShown / shown, newShown);
  }, { passive: false });
  canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
  canvas.onpointerleave = () => { tip.hidden = true; };
  canvas.ondblclick = () => show(0, ticks);
  canvas.onpointermove = event => {
    const pixel = shown / canvas.clientWidth, at = tickAt(event);
    if (event.buttons) show(left - event.movementX * pixel, shown);
    const bar = bars.findLast(([start, length]) => start - pixel <= at && at <= start + length + pixel);
    tip.hidden = !bar;
    if (!bar) return;
    tip.textContent = `${canvas.previousSibling.textContent}: ${duration(bar[1], 3)}, from ${duration(bar[0], 5)}`;
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  };
}
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
