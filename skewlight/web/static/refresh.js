// Keeps a page up to date. The `data-refresh` attribute of an element in <main> gives the number of
// seconds between two updates, and the element says so when an update fails.

/** Whether replacing this part of the page would take a field away from the user. */
function isInUse(part) {
  return part.querySelector("input:focus, input[data-edited]") !== null;
}

/** Replaces the parts of <main> that have changed, so that scrolled tables and open lists stay. */
async function refresh() {
  const main = document.querySelector("main");
  const response = await fetch(location.href, { headers: { Accept: "text/html" } });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (!response.ok || !fresh?.querySelector("[data-refresh]")) throw new Error("No update");
  for (const list of main.querySelectorAll("details[id][open]")) {
    fresh.querySelector(`#${list.id}`)?.setAttribute("open", "");
  }
  // A part that has not changed, or is in use, stays where it is. The others are put around it.
  const shownParts = [...main.children];
  const parts = [...fresh.children].map((part) => {
    const index = shownParts.findIndex(
      (shown) => shown.isEqualNode(part) || (part.id && shown.id === part.id && isInUse(shown)),
    );
    return index < 0 ? part : shownParts.splice(index, 1)[0];
  });
  shownParts.forEach((outdated) => outdated.remove());
  parts.forEach((part, index) => {
    if (main.children[index] !== part) main.insertBefore(part, main.children[index] ?? null);
  });
}

async function keepFresh() {
  if (document.hidden) return;
  const hasFailed = await refresh().then(() => false, () => true);
  document.querySelector("[data-refresh]").hidden = !hasFailed;
}

document.addEventListener("input", ({ target }) => (target.dataset.edited = ""));
document.addEventListener("visibilitychange", keepFresh);
setInterval(keepFresh, 1000 * document.querySelector("[data-refresh]").dataset.refresh);
