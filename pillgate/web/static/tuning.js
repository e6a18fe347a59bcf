// The tuning form. Lenient areas are drawn with a finger, and a hidden field holds each as `--area` takes it.
const SMALLEST = 0.03; // a shorter stroke is a touch, which takes an area away
const canvas = document.getElementById("areas");
const field = document.querySelector("input[name=areas]");
const leniency = document.querySelector("select[name=leniency]");
let areas = field.value.split(" ").filter(Boolean).map((area) => area.split(",").map(Number));
let start = null;

function placeOf(event) {
  const box = canvas.getBoundingClientRect();
  const share = (offset, length) => Math.round(1000 * Math.min(1, Math.max(0, offset / length))) / 1000;
  return [share(event.clientX - box.left, box.width), share(event.clientY - box.top, box.height)];
}

function between([x1, y1], [x2, y2]) {
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2), Number(leniency.value)];
}

function draw(shown) {
  const boxes = shown.map(([left, top, right, bottom, factor]) => {
    const box = document.createElement("div");
    const sides = { left, top, width: right - left, height: bottom - top };
    for (const [side, share] of Object.entries(sides)) box.style[side] = `${100 * share}%`;
    box.textContent = `× ${factor}`;
    return box;
  });
  canvas.replaceChildren(canvas.querySelector("img"), ...boxes);
}

canvas.addEventListener("pointerdown", (event) => {
  if (!event.isPrimary) return;
  start = placeOf(event);
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointermove", (event) => {
  if (start && event.isPrimary) draw([...areas, between(start, placeOf(event))]);
});
canvas.addEventListener("pointerup", (event) => {
  if (!start || !event.isPrimary) return;
  const [x, y] = start;
  const area = between(start, placeOf(event));
  const sides = [area[2] - area[0], area[3] - area[1]];
  if (Math.min(...sides) >= SMALLEST) areas.push(area);
  else if (Math.max(...sides) < SMALLEST) {
    areas = areas.filter(([left, top, right, bottom]) => x < left || x > right || y < top || y > bottom);
  }
  start = null;
  field.value = areas.map((one) => one.join(",")).join(" ");
  draw(areas);
});
canvas.addEventListener("pointercancel", () => {
  start = null;
  draw(areas);
});

for (const button of document.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => {
    const input = button.form.elements.sensitivity;
    const { step, limit } = button.dataset;
    const moved = (Number(input.value) || 1) + Number(step);
    input.value = (step > 0 ? Math.min(moved, limit) : Math.max(moved, limit)).toFixed(2);
  });
}

draw(areas);
