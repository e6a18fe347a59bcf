// Keeps the screen up to date. A poll does not count as a touch, so it does not put off the idle log-off.
const REFRESH_MS = 700;
const SCREEN_REFRESH_MS = 1500;
const PATIENCE_MS = 3000;
const SCREEN_PATIENCE_MS = 20000;
const TOUCH_MS = 10000;
const drawn = new Map();

async function poll(address, patience) {
  const answer = await fetch(address, { headers: { "X-Poll": "1" }, signal: AbortSignal.timeout(patience) });
  if (!answer.ok) throw new Error(answer.statusText);
  return [answer, new DOMParser().parseFromString(await answer.text(), "text/html")];
}

// Parts that have not changed stay, so that their pictures do not flicker and a finger is not let down.
function redraw(parts) {
  for (const part of parts) {
    if (drawn.get(part.id) === part.outerHTML) continue;
    drawn.set(part.id, part.outerHTML);
    document.getElementById(part.id)?.replaceWith(part);
  }
}

async function refreshPanel() {
  try {
    const [answer, panel] = await poll("panel", PATIENCE_MS);
    if (answer.headers.get("X-Visit") !== document.body.dataset.visit) {
      location.replace(".");
      return;
    }
    redraw([...panel.body.children]);
    for (const belt of document.querySelectorAll("#view img")) belt.src = `${belt.src.split("?")[0]}?${Date.now()}`;
    document.getElementById("lost").hidden = true;
  } catch {
    document.getElementById("lost").hidden = false;
  }
  setTimeout(refreshPanel, REFRESH_MS);
}

async function refreshScreen() {
  if (!document.querySelector("[data-live]")) return;
  try {
    const [, screen] = await poll(location.href, SCREEN_PATIENCE_MS);
    redraw([...document.querySelectorAll("[data-live]")].map((old) => screen.getElementById(old.id) ?? old));
  } catch {
    // The panel says so.
  }
  setTimeout(refreshScreen, Number(document.querySelector("[data-live]")?.dataset.live) || SCREEN_REFRESH_MS);
}

// Only a person causes these.
let touched = performance.now();
for (const kind of ["pointerdown", "keydown", "wheel"]) {
  addEventListener(kind, () => {
    if (!document.getElementById("who") || performance.now() - touched < TOUCH_MS) return;
    touched = performance.now();
    fetch("touch").catch(() => {});
  });
}

// A second touch must not send a form twice.
document.addEventListener("submit", (event) => {
  if (event.target.classList.contains("sent")) event.preventDefault();
  event.target.classList.add("sent");
});
addEventListener("pageshow", (event) => event.persisted && location.reload());

document.addEventListener("change", (event) => {
  if (event.target.form?.matches("[data-at-once]")) event.target.form.requestSubmit();
});

for (const part of document.querySelectorAll("[data-live]")) drawn.set(part.id, part.outerHTML);
refreshPanel();
setTimeout(refreshScreen, SCREEN_REFRESH_MS);
