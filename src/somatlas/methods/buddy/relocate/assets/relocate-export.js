// The marks on the map, their legend, and the picture that is saved with that legend under it.

const MARK_TITLES = {
  old: "Old place",
  move: "New place",
  stay: "Stays",
  open: "Opens",
  close: "Closes",
  dead: "Serves nothing",
  candidate: "Candidate",
  unserved: "Unserved demand",
};
const LEGEND_MARGIN = 14;
const LEGEND_LINE = 22;
const RAMP_WIDTH = 90;

/** Paint one of `MARK_TITLES` around a pixel, `half` of its width to each side. */
function paintMark(context, theme, kind, [x, y], half) {
  const [card, ink, faint, accent] = [theme.card, theme.ink, theme.faint, theme.accent].map(css);
  const square = (size) => `M${x - size} ${y - size}h${2 * size}v${2 * size}h${-2 * size}z`;
  const diamond = (size) => `M${x} ${y - size}l${size} ${size}l${-size} ${size}l${-size} ${-size}z`;
  const cross = `M${x - half} ${y - half}l${2 * half} ${2 * half}m0 ${-2 * half}l${-2 * half} ${2 * half}`;
  const fill = (path, fillStyle) => Object.assign(context, { fillStyle }).fill(new Path2D(path));
  const stroke = (path, strokeStyle, lineWidth) =>
    Object.assign(context, { strokeStyle, lineWidth }).stroke(new Path2D(path));
  if (kind === "move" || kind === "stay") {
    fill(square(1.28 * half), card);
    fill(square(half), kind === "move" ? accent : ink);
  } else if (kind === "open") {
    fill(diamond(1.9 * half), card);
    fill(diamond(1.55 * half), accent);
  } else if (kind === "old") {
    fill(square(half - 0.7), card);
    stroke(square(half - 0.7), accent, half / 3.2);
  } else if (kind === "close") {
    fill(square(half), card);
    stroke(square(half) + cross, accent, half / 3.2);
  } else if (kind === "dead") stroke(cross, faint, half / 2);
  else if (kind === "candidate") stroke(diamond(0.8 * half), faint, 0.9);
  else stroke(`M${x - half} ${y}a${half} ${half} 0 0 0 ${2 * half} 0a${half} ${half} 0 0 0 ${-2 * half} 0`, ink, 1.2);
}

/** The kinds of mark that the map of a stage has. */
function listMarks(plan, stage) {
  const kinds = new Set(range(plan.size).map((site) => plan.markOf(stage, site)));
  if (stage.moved.some(Boolean)) kinds.add("old");
  if (plan.candidates) kinds.add("candidate");
  if (stage.unserved) kinds.add("unserved");
  return Object.keys(MARK_TITLES).filter((kind) => kinds.has(kind));
}

/** A mark and its title, for the legend in the page. */
function makeKey(kind) {
  const canvas = element("canvas.key", { width: 48, height: 48 });
  const context = canvas.getContext("2d");
  context.scale(3, 3);
  paintMark(context, readTheme(), kind, [8, 8], 4.6);
  return element("span", {}, canvas, MARK_TITLES[kind]);
}

/** Returns a canvas: the map, and under it the `figures` of its stage and the legend, in as many lines as it takes. */
function drawPicture(map, figures, [rampStart, rampEnd]) {
  const { plan, theme } = map;
  const canvas = element("canvas");
  const context = canvas.getContext("2d");
  const font = `12px ${theme.font}`;
  context.font = font;
  const write = (text, x, y) => Object.assign(context, { fillStyle: css(theme.ink) }).fillText(text, x, y);
  const measure = (text) => context.measureText(text).width;
  const words = (text) => ({ width: measure(text), paint: (x, y) => write(text, x, y) });
  const key = (kind) => ({
    width: 18 + measure(MARK_TITLES[kind]),
    paint(x, y) {
      paintMark(context, theme, kind, [x + 6, y], 4.6);
      write(MARK_TITLES[kind], x + 18, y);
    },
  });
  const ramp = {
    width: measure(rampStart) + RAMP_WIDTH + 12 + measure(rampEnd),
    paint(x, y) {
      const left = x + measure(rampStart) + 6;
      write(rampStart, x, y);
      write(rampEnd, left + RAMP_WIDTH + 6, y);
      for (const step of range(RAMP_WIDTH)) {
        context.fillStyle = css(shadeOf(theme.palettes.matches, step / RAMP_WIDTH));
        context.fillRect(left + step, y - 4, 1.5, 8);
      }
    },
  };
  const notes = [plan.weight !== null && `A dot's area: ${shorten(plan.weight, 30)}`, plan.outlines && OUTLINE_CREDIT];
  const groups = [figures.map(words), [...listMarks(plan, map.stage).map(key), ramp], notes.filter(Boolean).map(words)];

  const placed = [];
  let y = map.height;
  for (const group of groups) {
    let x = Infinity;
    for (const item of group) {
      if (x + item.width > map.width - LEGEND_MARGIN) [x, y] = [LEGEND_MARGIN, y + LEGEND_LINE];
      placed.push([item, x, y]);
      x += item.width + 18;
    }
  }
  const ratio = map.canvas.width / map.width;
  Object.assign(canvas, { width: map.canvas.width, height: Math.round((y + LEGEND_LINE) * ratio) });
  Object.assign(context, { fillStyle: css(theme.card), font, textBaseline: "middle" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(map.canvas, 0, 0);
  context.scale(ratio, ratio);
  for (const [item, left, middle] of placed) item.paint(left, middle);
  return canvas;
}
