const REFRESH_MS = 700;
const PATIENCE_MS = 3000;
const drawn = new Map();

async function refresh() {
  try {
    const answer = await fetch("panel", { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!answer.ok) throw new Error(answer.statusText);
    const panel = new DOMParser().parseFromString(await answer.text(), "text/html");
    // Parts that have not changed stay, so that their pictures do not flicker.
    for (const part of [...panel.body.children]) {
      if (drawn.get(part.id) === part.outerHTML) continue;
      drawn.set(part.id, part.outerHTML);
      document.getElementById(part.id).replaceWith(part);
    }
    document.getElementById("belt").src = `belt.jpg?${Date.now()}`;
    document.getElementById("lost").hidden = true;
  } catch {
    document.getElementById("lost").hidden = false;
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
