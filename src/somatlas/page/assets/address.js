// The state of a page outside it: in its address, for links and the Back button, and in a notebook's widget.

/** Write rising numbers as ranges, such as "3-7,12". */
function writeRanges(numbers) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
}

/** The numbers below `size` that a text of ranges holds. */
function readRanges(text, size) {
  const isHeld = new Uint8Array(size);
  for (const run of text ? text.split(",") : []) {
    const [, first, last = first] = run.match(/^(\d+)(?:-(\d+))?$/) ?? [];
    if (first) isHeld.fill(1, Number(first), Number(last) + 1);
  }
  return range(size).filter((number) => isHeld[number]);
}

class Address {
  /** `describe()` gives the state as an object of texts, and `restore(state)` shows one. */
  constructor(describe, restore) {
    Object.assign(this, { describe, restore, isRestoring: true });
    addEventListener("popstate", () => this.follow());
  }

  read() {
    return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  }

  async follow() {
    this.isRestoring = true;
    await this.restore(this.read());
    this.isRestoring = false;
  }

  /** Another selection or document is a step that Back undoes. A letter more in the search box is not. */
  update() {
    if (this.isRestoring || window.parent !== window) return;
    queueMicrotask(() => {
      const [before, state] = [this.read(), this.describe()];
      const hash = String(new URLSearchParams(Object.entries(state).filter(([, text]) => text))).replaceAll("%2C", ",");
      if (hash === location.hash.slice(1)) return;
      const differs = (key) => (before[key] ?? "") !== (state[key] ?? "");
      const isStep = ["units", "doc", "clusters", "row"].some(differs) || Boolean(before.q) !== Boolean(state.q);
      try {
        history[isStep ? "pushState" : "replaceState"](null, "", `#${hash}`);
      } catch {
        // Safari allows only so many changes a second. The next one catches up.
      }
    });
  }
}

/**
 * Keep a notebook's widget in step with the page. Returns a function to call after each change.
 *
 * Only a page that the widget has framed says anything, and only to that widget.
 */
function linkWidget(clustering, getUnits, selectUnits) {
  if (window.name !== "somatlas-widget") return () => {};
  let isOpen = false;
  const tell = () => {
    if (isOpen) window.parent.postMessage({ units: getUnits(), edits: JSON.parse(clustering.text()) }, "*");
  };
  addEventListener("message", ({ source, data: { units, edits } }) => {
    if (source !== window.parent) return;
    isOpen = false;
    if (JSON.stringify(edits) !== JSON.stringify(JSON.parse(clustering.text()))) clustering.load(edits);
    if (String(units) !== String(getUnits())) selectUnits(units);
    isOpen = true;
  });
  window.parent.postMessage("ready", "*");
  return tell;
}
