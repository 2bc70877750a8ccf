"use strict";

// Users' text reaches the document only through textContent and text nodes.

const BLANK = 255;
const PALETTES = {
  values: ["#30246b", "#3b5f9e", "#2a929b", "#5dbf7d", "#cfe05a", "#fdf1a0"],
  relief: ["#fbf7ee", "#e3cfa6", "#b98d5f", "#7a4e3a", "#33201f"],
  counts: ["#d5e6f5", "#8fbbe0", "#4a88c5", "#24569b", "#142c5e"],
};
const CLASS_COLOURS = [
  "#6fa8dc", "#f4a259", "#7cc58b", "#e87a7a", "#b497d6", "#e6cf5c", "#5fc9c9", "#ec9fcb", "#b99476", "#b5cc5a",
];
const OTHER_COLOUR = "#9aa0aa";
const BLANK_COLOUR = "#ecebe7";
const BORDER_COLOUR = "#14161a";

const data = JSON.parse(document.getElementById("data").textContent);

function unpack(text, Type) {
  return new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
}

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Geometry, in grid steps. A hexagon's flat sides face its left and right neighbours.

const positions = unpack(data.positions, Float32Array);
const clusters = unpack(data.clusters, Int32Array);
const units = Array.from(clusters, (_, unit) => ({ x: positions[2 * unit], y: positions[2 * unit + 1] }));
const sides = data.topology === "hexagonal" ? 6 : 4;
const radius = 0.5 / Math.cos(Math.PI / sides);
const corners = Array.from({ length: sides }, (_, i) => {
  const angle = ((2 * i - 1) * Math.PI) / sides;
  return { x: radius * Math.cos(angle), y: radius * Math.sin(angle) };
});
const halfRow = sides === 6 ? Math.sqrt(3) / 4 : 0.5;
const margin = { x: 0.5, y: sides === 6 ? radius : 0.5 };
const extent = {
  x: units.reduce((most, unit) => Math.max(most, unit.x), 0) + 2 * margin.x,
  y: units.reduce((most, unit) => Math.max(most, unit.y), 0) + 2 * margin.y,
};

/** The edges between units of different clusters. Two units share an edge when they share its midpoint. */
function clusterBorders() {
  const path = new Path2D();
  const owners = new Map();
  units.forEach(({ x, y }, unit) => {
    corners.forEach((from, i) => {
      const to = corners[(i + 1) % sides];
      const key = `${Math.round(4 * x + 2 * (from.x + to.x))} ${Math.round((y + (from.y + to.y) / 2) / halfRow)}`;
      if (owners.has(key) && owners.get(key) !== clusters[unit]) {
        path.moveTo(x + from.x, y + from.y);
        path.lineTo(x + to.x, y + to.y);
      }
      owners.set(key, clusters[unit]);
    });
  });
  return path;
}

const borders = clusterBorders();

function nearestUnit(x, y, among = units.keys()) {
  let best = -1;
  let least = Infinity;
  for (const unit of among) {
    const distance = (units[unit].x - x) ** 2 + (units[unit].y - y) ** 2;
    if (distance < least) [best, least] = [unit, distance];
  }
  return best;
}

// Colours

function ramp(stops) {
  const channels = stops.map((stop) => [1, 3, 5].map((at) => parseInt(stop.slice(at, at + 2), 16)));
  return Array.from({ length: BLANK }, (_, shade) => {
    const place = (shade / (BLANK - 1)) * (stops.length - 1);
    const i = Math.min(Math.floor(place), stops.length - 2);
    return `rgb(${channels[i].map((low, c) => Math.round(low + (channels[i + 1][c] - low) * (place - i)))})`;
  });
}

function clusterColour(cluster) {
  return CLASS_COLOURS[cluster] ?? `hsl(${(cluster * 137.5) % 360} 50% ${62 + 8 * (cluster % 3)}%)`;
}

// One picture of the map

const views = [];

class View {
  /** `colourOf` gives a unit's colour, or nothing for a blank. `describe` gives its value in words. */
  constructor(figure, { colourOf, describe, tallest = 340, decorate }) {
    Object.assign(this, { colourOf, describe, decorate });
    this.canvas = figure.querySelector("canvas");
    this.output = figure.querySelector("output");
    this.marker = Object.assign(element("div", "marker"), { hidden: true });
    const frame = element("div", "frame");
    frame.style.aspectRatio = `${extent.x} / ${extent.y}`;
    frame.style.maxWidth = `${(tallest * extent.x) / extent.y}px`;
    this.canvas.replaceWith(frame);
    frame.append(this.canvas, this.marker);
    frame.addEventListener("pointermove", (event) => pointAt(this.unitUnder(event)));
    frame.addEventListener("pointerleave", () => pointAt(-1));
    new ResizeObserver(() => this.draw()).observe(frame);
    views.push(this);
  }

  unitUnder({ clientX, clientY }) {
    const { left, top, width } = this.canvas.getBoundingClientRect();
    const step = width / extent.x;
    return nearestUnit((clientX - left) / step - margin.x, (clientY - top) / step - margin.y);
  }

  draw() {
    const { canvas } = this;
    const width = canvas.parentElement.clientWidth;
    const step = (width * devicePixelRatio) / extent.x;
    canvas.width = Math.max(1, Math.round(step * extent.x));
    canvas.height = Math.max(1, Math.round(step * extent.y));
    const context = canvas.getContext("2d");
    context.setTransform(step, 0, 0, step, step * margin.x, step * margin.y);

    const grow = 1 + 0.7 / step; // cells overlap by a fraction of a pixel, or seams would show between them
    units.forEach(({ x, y }, unit) => {
      context.beginPath();
      for (const corner of corners) context.lineTo(x + grow * corner.x, y + grow * corner.y);
      context.fillStyle = this.colourOf(unit) ?? BLANK_COLOUR;
      context.fill();
    });

    const pixel = extent.x / width;
    Object.assign(context, { strokeStyle: BORDER_COLOUR, lineWidth: Math.min(1.3 * pixel, 0.3), lineCap: "round" });
    context.stroke(borders);
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.decorate?.(context, ({ x, y }) => [(x + margin.x) / pixel, (y + margin.y) / pixel]);
  }

  mark(unit) {
    this.marker.hidden = unit < 0;
    if (this.output) this.output.textContent = unit < 0 ? "" : this.describe(unit);
    if (unit < 0) return;
    this.marker.style.left = `${(100 * (units[unit].x + margin.x)) / extent.x}%`;
    this.marker.style.top = `${(100 * (units[unit].y + margin.y)) / extent.y}%`;
  }
}

function pointAt(unit) {
  for (const view of views) view.mark(unit);
}

// The three kinds of picture

function spell(value, kind) {
  if (Number.isNaN(value)) return "no rows";
  if (kind === "number") {
    const digits = Math.abs(value) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 };
    return value.toLocaleString("en", { ...digits, useGrouping: "min2" });
  }
  const moment = new Date(value * (kind === "date" ? 864e5 : 36e5)).toJSON() ?? "";
  return kind === "date" ? moment.slice(0, 10) : moment.slice(11, 16);
}

function showScale(figure, panel) {
  const shades = unpack(panel.shades, Uint8Array);
  const values = unpack(panel.values, Float32Array);
  const colours = ramp(PALETTES[panel.palette]);
  const bar = element("div", "ramp");
  bar.style.background = `linear-gradient(to right, ${PALETTES[panel.palette]})`;
  figure.querySelector(".legend").append(bar, ...panel.ticks.map((tick) => element("span", "", tick)));
  new View(figure, { colourOf: (unit) => colours[shades[unit]], describe: (unit) => spell(values[unit], panel.kind) });
}

function showClasses(figure, panel) {
  const classes = unpack(panel.classes, Int32Array);
  const shares = unpack(panel.shares, Uint8Array);
  const entries = panel.names.slice(0, CLASS_COLOURS.length);
  if (panel.names.length > entries.length) entries.push(`${panel.names.length - entries.length} others`);
  entries.forEach((name, i) => {
    const swatch = element("span", "swatch");
    swatch.style.background = CLASS_COLOURS[i] ?? OTHER_COLOUR;
    const entry = element("span", "", name);
    entry.prepend(swatch);
    figure.querySelector(".legend").append(entry);
  });
  const share = (unit) => shares[unit] / (BLANK - 1);
  // The smaller its share in a unit, the paler a class is drawn.
  const ramps = [...CLASS_COLOURS, OTHER_COLOUR].map((colour) => ramp([BLANK_COLOUR, colour]));
  const strength = (unit) => Math.round((BLANK - 1) * (0.3 + 0.7 * share(unit)));
  new View(figure, {
    colourOf: (unit) => ramps[Math.min(classes[unit], CLASS_COLOURS.length)]?.[strength(unit)],
    describe: (unit) =>
      classes[unit] < 0 ? "no rows" : `${panel.names[classes[unit]]} ${Math.round(100 * share(unit))}%`,
  });
}

function showClusters(figure) {
  const badges = document.querySelectorAll(".badge");
  const members = Array.from(badges, () => []);
  clusters.forEach((cluster, unit) => members[cluster].push(unit));
  // A number stands on the member nearest to the cluster's middle, since the middle itself may lie outside it.
  const middle = (own, axis) => own.reduce((sum, unit) => sum + units[unit][axis], 0) / own.length;
  const anchors = members.map((own) => units[nearestUnit(middle(own, "x"), middle(own, "y"), own)]);
  badges.forEach((badge, cluster) => (badge.style.background = clusterColour(cluster)));
  new View(figure, {
    colourOf: (unit) => clusterColour(clusters[unit]),
    tallest: 560,
    decorate(context, toPixels) {
      Object.assign(context, { font: "600 18px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
      context.fillStyle = BORDER_COLOUR;
      anchors.forEach((anchor, cluster) => anchor && context.fillText(cluster, ...toPixels(anchor)));
    },
  });
}

showClusters(document.getElementById("cluster-map"));
document.querySelectorAll(".panel").forEach((figure, i) => {
  (data.panels[i].classes === undefined ? showScale : showClasses)(figure, data.panels[i]);
});
