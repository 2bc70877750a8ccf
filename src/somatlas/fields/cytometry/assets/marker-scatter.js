// The page's cells by two channels. Selected ones have their cluster's colour, and the others are grey.

const SCATTER = { side: 520, left: 62, top: 18, bottom: 48, key: 260 };

/** A channel's values, a range that leaves out only stray ones, and round ticks in it. */
function scatterAxis(own, rows, name) {
  const values = Float32Array.from(rows.cells[rows.names.indexOf(name)](), (cell) => (cell === "" ? NaN : +cell));
  const sorted = values.filter((value) => !Number.isNaN(value)).sort();
  const stray = Math.floor(sorted.length / 2000);
  const [least, most] = [sorted.at(stray) ?? 0, sorted.at(-1 - stray) ?? 1];
  const margin = (most - least || 1) / 20;
  const [low, high] = [least - margin, most + margin];
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 8);
  const ticks = range(9).map((i) => step * (Math.ceil(low / step) + i));
  const share = (value) => clamp((value - low) / (high - low), 0, 1);
  const threshold = own.thresholds[own.markers.indexOf(name)];
  return { name, values, share, threshold, ticks: ticks.filter((tick) => tick <= high) };
}

/** The dots as a picture, since tens of thousands of shapes would make the page slow. */
function scatterDots(across, up, units, { clusters, labels, selection, theme }) {
  const side = 2 * SCATTER.side;
  const canvas = element("canvas", { width: side, height: side });
  const context = canvas.getContext("2d");
  const fills = clusters.map(({ colour }) => css(mix(colour, theme.ink, 0.15)));
  const grey = css(mix(theme.card, theme.faint, 0.3));
  const isChosen = (row) => units[row] >= 0 && (!selection || Boolean(selection[units[row]]));
  const known = range(units.length).filter((row) => !Number.isNaN(across.values[row] + up.values[row]));
  const chosen = known.filter(isChosen);
  for (const rows of [known.filter((row) => !isChosen(row)), chosen]) {
    const size = clamp(300 / Math.sqrt(rows.length), 2.5, 7);
    for (const row of rows) {
      context.fillStyle = rows === chosen ? fills[labels[units[row]]] : grey;
      const [x, y] = [across.share(across.values[row]), 1 - up.share(up.values[row])];
      context.fillRect(x * (side - size), y * (side - size), size, size);
    }
  }
  return { href: canvas.toDataURL(), chosen };
}

function scatterFigure(across, up, rows, scene) {
  const { side, left, top, bottom, key } = SCATTER;
  const { theme, clusters, labels, selection } = scene;
  const { href, chosen } = scatterDots(across, up, rows.units, scene);
  const [x, y] = [(value) => left + side * across.share(value), (value) => top + side * (1 - up.share(value))];
  const text = (words, atX, atY, anchor, more = {}) =>
    svgText(words, atX, atY, 12, theme.faint, { "text-anchor": anchor, ...more });
  const number = (tick) => String(Number(tick.toPrecision(6)));
  const stroke = { stroke: css(theme.faint), fill: "none" };
  const gates = [
    Number.isFinite(across.threshold) ? `M${x(across.threshold)} ${top}v${side}` : "",
    Number.isFinite(up.threshold) ? `M${left} ${y(up.threshold)}h${side}` : "",
  ];
  const shown = [...new Set(chosen.map((row) => labels[rows.units[row]]))].sort((a, b) => a - b).slice(0, 26);
  const entries = shown.map((k) => [clusters[k].colour, shorten(`${k} ${clusters[k].caption}`, 34)]);
  const bold = { "font-weight": 600, fill: css(theme.ink) };
  const count = counted(chosen.length, rows.units.length < rows.total ? "sampled cell" : "cell");
  byId("scatter-note").textContent = selection
    ? `The selection's ${count} in colour, and all others in grey.`
    : `${count} by cluster. Select units or a cluster to see them alone.`;
  return svgSheet(left + side + key, top + side + bottom, theme, `The cells by ${across.name} and ${up.name}`, [
    svgElement("image", { href, x: left, y: top, width: side, height: side }),
    svgElement("path", { d: `M${left} ${top}v${side}h${side}`, ...stroke }),
    svgElement("path", { d: gates.join(""), "stroke-dasharray": "4 4", ...stroke }),
    ...across.ticks.map((tick) => text(number(tick), x(tick), top + side + 16, "middle")),
    ...up.ticks.map((tick) => text(number(tick), left - 6, y(tick) + 4, "end")),
    text(shorten(across.name, 60), left + side / 2, top + side + 36, "middle", bold),
    text(shorten(up.name, 60), 0, 0, "middle", { transform: `translate(16 ${top + side / 2}) rotate(-90)`, ...bold }),
    svgElement("g", { transform: `translate(${left + side + 20} 0)` }, svgLegend({ entries }, theme, key - 30, top)[0]),
  ]);
}

/** Returns the function that draws a scene. It starts with two markers that have thresholds. */
function startScatter(own, rows) {
  const names = own.channels.filter((name) => rows.names.includes(name));
  const gated = own.markers.filter((_, j) => Number.isFinite(own.thresholds[j]));
  const first = [...new Set([...gated, ...own.markers, ...names])];
  const menus = ["scatter-x", "scatter-y"].map(byId);
  const axes = new Map();
  menus.forEach((menu, i) => {
    menu.append(...names.map((name) => new Option(shorten(name, 40), name)));
    menu.value = first[i] ?? first[0];
  });
  const axis = ({ value }) => axes.get(value) ?? axes.set(value, scatterAxis(own, rows, value)).get(value);
  return (scene) => scatterFigure(...menus.map(axis), rows, scene);
}
