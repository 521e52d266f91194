// Fetches this address again and swaps in what has changed. The server draws everything.
const PAUSE_MS = 4000;
const status = document.getElementById("status");
let shown = document.getElementById("live").innerHTML;

function swap(fresh) {
  const live = document.getElementById("live");
  const inUse = !getSelection().isCollapsed || live.querySelector(":focus-visible, :active");
  if (fresh.innerHTML === shown || inUse) return;
  shown = fresh.innerHTML;
  const scrolled = [...live.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  live.replaceChildren(...fresh.childNodes);
  live.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
}

async function refresh() {
  const began = performance.now();
  if (!document.hidden) {
    let trouble = "";
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(60_000) });
      if (response.ok) {
        swap(new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live"));
      } else {
        trouble = response.status === 401 ? "Signed out: reload" : "Not updating";
      }
    } catch {
      trouble = "Not updating";
    }
    status.textContent = trouble || "Live";
    status.classList.toggle("stale", Boolean(trouble));
  }
  // A view that is slow to make is asked for less often.
  setTimeout(refresh, Math.min(Math.max(PAUSE_MS, 8 * (performance.now() - began)), 60_000));
}

status.hidden = false;
setTimeout(refresh, PAUSE_MS);
