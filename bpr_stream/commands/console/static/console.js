// Keeps the parts of a page that have `data-live` up to date. Every screen also works without this script.

const TYPING_PAUSE_MS = 200;
const RELOAD_MS = 2000;
let latestRequest = 0;

async function refresh(address) {
  const request = ++latestRequest;
  const offline = document.getElementById("offline");
  try {
    const response = await fetch(address);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latestRequest) return;
    if (response.redirected) return location.reload(); // the login has run out
    offline.hidden = response.ok;
    for (const old of document.querySelectorAll("[data-live]")) {
      const next = fresh.getElementById(old.id);
      if (next && !next.isEqualNode(old) && !isInUse(old)) old.replaceWith(next);
    }
  } catch {
    offline.hidden = false;
  }
}

function isInUse(element) {
  const selection = getSelection();
  return element.contains(document.activeElement) || (!selection.isCollapsed && element.contains(selection.anchorNode));
}

function followTime() {
  const timed = document.querySelector("[data-every]");
  if (!timed) return;
  setTimeout(async () => {
    if (!document.hidden) await refresh(location.href);
    followTime();
  }, 1000 * timed.dataset.every);
}

function followTyping(form) {
  let timer;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    const address = `${form.dataset.follows}?${new URLSearchParams(new FormData(form))}`;
    timer = setTimeout(() => refresh(address), TYPING_PAUSE_MS);
  });
}

// A change may take seconds. Its button says so, and cannot be pressed twice.
addEventListener("submit", (event) => {
  const button = event.submitter;
  if (!button?.dataset.busy) return;
  const label = button.textContent;
  button.textContent = button.dataset.busy;
  button.disabled = true;
  const restore = () => Object.assign(button, { textContent: label, disabled: false });
  addEventListener("pageshow", restore, { once: true }); // after the browser's Back
});

// A picture that does not load leaves the initials that lie behind it.
addEventListener("error", (event) => event.target.matches?.(".picture img") && event.target.remove(), true);
for (const picture of document.querySelectorAll(".picture img")) {
  if (picture.complete && !picture.naturalWidth) picture.remove();
}

if (document.querySelector("[data-reload]")) setTimeout(() => location.reload(), RELOAD_MS);
document.querySelectorAll("form[data-follows]").forEach(followTyping);
followTime();
