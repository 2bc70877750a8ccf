// Elements, numbers as words, and downloads. Users' text reaches the document only as text nodes and properties.

const byId = (id) => document.getElementById(id);
const range = (length) => Array.from({ length }, (_, i) => i);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
// An array can be too long to be spread into Math.max.
const greatest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1).toWellFormed()}…` : text);
const shortenWords = (text, most) =>
  text.length > most ? shorten(text, most + 1).replace(/(?<=\S{2})[\s,;·]+\S*$/, "…") : text;
const byTitle = (a, b) => a.title.localeCompare(b.title, "en", { numeric: true });

/** `tag` may carry classes, as in "p.note". Strings among the children become text, and false ones are dropped. */
function element(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const { style, ...rest } = properties;
  const node = Object.assign(document.createElement(name), rest);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(style ?? {})) node.style.setProperty(key, value);
  node.append(...children.filter((child) => child));
  return node;
}

function svgElement(tag, attributes = {}, children = []) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) node.append(child);
  return node;
}

/** Build a container's content anew, and give the focus to the successor of the control that had it. */
function rebuild(container, children) {
  const focused = container.contains(document.activeElement) && document.activeElement.id;
  container.replaceChildren(...children.filter((child) => child));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

/** Give a canvas the size of its frame, and return a context that draws in the page's pixels. */
function clearedCanvas(canvas, frame) {
  const [width, height] = [frame.clientWidth, frame.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  const context = Object.assign(canvas, { width, height }).getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** In a notebook's frame, a link to a section would load the notebook's own address. */
function followLinks() {
  document.body.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link) return;
    event.preventDefault();
    const section = Object.assign(byId(link.getAttribute("href").slice(1)), { tabIndex: -1 });
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  });
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const counted = (count, noun) => `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Only none is 0% and only all is 100%. */
function percent(share, digits = 0) {
  if (Number.isNaN(share)) return "–";
  const step = 10 ** -digits;
  const points = 100 * share;
  if (points > 0 && points < step / 2) return `<${step}%`;
  if (points < 100 - 1e-6 && points >= 100 - step / 2) return `>${100 - step}%`;
  return `${points.toFixed(digits)}%`;
}

/** Write a value of a column, with enough digits to show a difference of `step`. */
function spell(value, { kind, unit }, step = Infinity) {
  if (!Number.isFinite(value)) return "no value";
  if (kind === "duration") return spellDuration(value, step);
  if (kind !== "number") {
    const moment = new Date(Math.round(value * (kind === "date" ? 86400 : 3600)) * 1000).toJSON() ?? "";
    return kind === "time" ? moment.slice(11, 16) : moment.slice(0, step < 0.1 ? 16 : 10).replace("T", " ");
  }
  const [number, size] = [unit === "%" ? 100 * value : value, Math.abs(value)];
  const magnitude = Math.floor(Math.log10(Math.abs(number) || 1));
  const needed = step > 0 ? 1 + Math.ceil(Math.log10(size / step || 1)) : 0;
  const plain = magnitude >= -4 && magnitude < 12;
  const text = number.toLocaleString("en", {
    maximumSignificantDigits: clamp(Math.max(needed, plain ? magnitude + 1 : 0), 3, 15),
    notation: plain ? "standard" : "scientific",
    useGrouping: "min2",
  });
  return unit === "%" ? `${text}%` : `${text} ${unit}`.trimEnd();
}

/** Seconds as h:mm:ss, with thousandths if the time or the `step` is short. */
function spellDuration(value, step) {
  const total = Number(Math.abs(value).toFixed(Math.abs(value) < 10 || step < 2 ? 3 : 0));
  const [minutes, seconds] = [Math.floor(total / 60) % 60, total % 60].map((part) =>
    part.toLocaleString("en", { minimumIntegerDigits: 2 }),
  );
  return `${value < 0 ? "-" : ""}${Math.floor(total / 3600)}:${minutes}:${seconds}`;
}

function download(name, blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const saveEdits = (text) => download("edits.json", new Blob([text], { type: "application/json" }));
