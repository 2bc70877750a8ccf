// Scenes as a figure with titles and legends. It is built as SVG, and the PNG is a picture of that.

const FIGURE_MARGIN = 24;
const MOST_PNG_PIXELS = 16_000_000; // the largest canvas that Safari allows

function svgText(text, x, y, size, value, attributes = {}) {
  const allowed = text.toWellFormed().replace(/[\0-\x1f\ufffe\uffff]/g, " "); // XML cannot hold these
  return svgElement("text", { x, y, "font-size": size, fill: css(value), ...attributes }, [allowed]);
}

function fitted(text, font, width) {
  let most = Math.min(text.length, 400);
  while (most > 2 && textWidth(shortenWords(text, most), font) > width) most--;
  return shortenWords(text, most);
}

/** Break a text into lines between its words. Only a word that is longer than a line is broken within. */
function wrapped(text, font, width) {
  const lines = [""];
  for (const word of shorten(text, 1000).split(/(?<= )/)) {
    for (const part of textWidth(word.trimEnd(), font) > width ? word : [word]) {
      if (lines.at(-1) && textWidth((lines.at(-1) + part).trimEnd(), font) > width) lines.push("");
      lines[lines.length - 1] += part;
    }
  }
  return lines.map((line) => line.trimEnd());
}

function svgMap(scene, lattice, { view, width, height }, y) {
  const { scale, left, top } = view;
  const { theme } = scene;
  const fills = sceneColours(scene, lattice.size);
  const mesh = meshWidth(scale);
  // Without a mesh, a line in each cell's own colour closes the seams that smoothing would leave between them.
  const cells = [...Map.groupBy(range(lattice.size), (unit) => css(fills[unit]))].map(([fill, units]) =>
    svgElement("path", {
      d: units.map((unit) => lattice.cell(unit)).join(""),
      fill,
      stroke: mesh ? css(theme.card) : fill,
    }),
  );
  const lines = sceneLines(scene, scale, scene.tags ? 1 : 0.6).map(([d, value, thickness]) =>
    svgElement("path", { d, fill: "none", stroke: css(value), "stroke-width": thickness / scale }),
  );
  const style = { "stroke-width": (mesh || 0.6) / scale, "stroke-linecap": "round" };
  const sheet = svgElement("g", { transform: `translate(${left} ${top}) scale(${scale})`, ...style }, [
    ...cells,
    ...lines,
  ]);
  const tags = (scene.drawTags ?? svgTags)(scene, lattice, view, width, height);
  return svgElement("svg", { y, width, height }, [sheet, ...tags]);
}

const svgTags = (scene, ...place) => placeTags(scene, ...place).map((tag) => svgTag(tag, scene.theme));

function svgTag(tag, theme) {
  return svgElement("g", { transform: `translate(${tag.x - tag.width / 2} ${tag.y - 12})`, "font-weight": 600 }, [
    svgElement("rect", { width: tag.width, height: 24, rx: 12, fill: css(theme.card) }),
    svgElement("circle", { cx: 12, cy: 12, r: 10, fill: css(tag.colour) }),
    svgText(String(tag.number), 12, 16, 12, 0, { "text-anchor": "middle" }),
    svgText(tag.text, 27, 16, 12, theme.ink),
  ]);
}

/** Returns the nodes of a legend that starts at `top`, and where it ends. */
function svgLegend(legend, theme, width, top, id) {
  if (legend.stops) {
    const length = Math.min(width, 380);
    const stop = (value, i) => svgElement("stop", { offset: i / (legend.stops.length - 1), "stop-color": css(value) });
    const tick = (text, i) =>
      svgText(text, (i * length) / 2, top + 25, 12, theme.faint, { "text-anchor": ["start", "middle", "end"][i] });
    const bar = svgElement("rect", { y: top, width: length, height: 9, rx: 4, fill: `url(#${id})` });
    return [[svgElement("linearGradient", { id }, legend.stops.map(stop)), bar, ...legend.ticks.map(tick)], top + 30];
  }
  const font = `12px ${theme.font}`;
  let [x, y] = [0, top];
  const nodes = legend.entries.flatMap(([value, name]) => {
    const lines = wrapped(name, font, width - 16);
    const length = lines.length > 1 ? width : 16 + textWidth(lines[0], font);
    if (x && x + length > width) [x, y] = [0, y + 19];
    const entry = [
      svgElement("rect", { x, y, width: 11, height: 11, rx: 3, fill: css(value) }),
      ...lines.map((line, i) => svgText(line, x + 16, y + 10 + 15 * i, 12, theme.ink)),
    ];
    [x, y] = [x + length + 16, y + 15 * (lines.length - 1)];
    return entry;
  });
  return [nodes, y + 16];
}

/** A sheet of `scenes`, each as large and as far zoomed as the view `shown`, without its empty margin. */
function svgFigure(scenes, lattice, shown) {
  shown.fit(); // a map that has not been on the screen has not been measured
  const theme = readLightTheme();
  scenes = scenes.map((scene) => ({ ...scene, theme }));
  const spare = Math.max(0, Math.floor(shown.view.top) - 4);
  const view = { ...shown.view, top: shown.view.top - spare };
  const place = { view, width: shown.width, height: shown.height - 2 * spare };
  const across = Math.min(scenes.length, Math.ceil(Math.sqrt(scenes.length * 1.3)));
  const width = FIGURE_MARGIN + across * (place.width + FIGURE_MARGIN);
  const headings = scenes.map(({ layer: { title, note } }) => [
    wrapped(title, `600 15px ${theme.font}`, place.width),
    note ? wrapped(note, `12px ${theme.font}`, place.width) : [],
  ]);
  let [top, bottom] = [0, 0];
  const panels = scenes.map((scene, i) => {
    if (i % across === 0) top = bottom + FIGURE_MARGIN;
    const [titles, notes] = headings[i];
    const heading = [
      ...titles.map((line, row) => svgText(line, 0, 13 + 18 * row, 15, theme.ink, { "font-weight": 600 })),
      ...notes.map((line, row) => svgText(line, 0, 13 + 18 * titles.length + 15 * row, 12, theme.faint)),
    ];
    const beside = headings.slice(i - (i % across), i - (i % across) + across);
    const y = 8 + greatest(beside.map(([first, second]) => 18 * first.length + 15 * second.length));
    const [legend, end] = svgLegend(scene.layer.legend(theme), theme, place.width, y + place.height + 10, `ramp-${i}`);
    bottom = Math.max(bottom, top + end);
    const transform = `translate(${FIGURE_MARGIN + (i % across) * (place.width + FIGURE_MARGIN)} ${top})`;
    return svgElement("g", { transform }, [...heading, svgMap(scene, lattice, place, y), ...legend]);
  });
  const height = bottom + FIGURE_MARGIN;
  const paper = svgElement("rect", { width, height, fill: css(theme.card) });
  return svgElement("svg", { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": theme.font }, [
    paper,
    ...panels,
  ]);
}

async function saveFigure(figure, title, format) {
  const name = `${
    title
      .replace(/[^\p{L}\p{N}_]+/gu, "-")
      .slice(0, 60)
      .replace(/^-|-$/g, "") || "map"
  }.${format}`;
  const svg = new Blob([new XMLSerializer().serializeToString(figure)], { type: "image/svg+xml" });
  if (format === "svg") return download(name, svg);
  const image = element("img", { src: URL.createObjectURL(svg) });
  await image.decode();
  const factor = Math.min(2, Math.sqrt(MOST_PNG_PIXELS / (image.width * image.height)));
  const canvas = element("canvas", { width: image.width * factor, height: image.height * factor });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  canvas.toBlob((png) => download(name, png));
}

/** Make the PNG and SVG buttons in `container` save what `describe()` returns: [figure, title]. */
function offerExport(container, describe) {
  for (const button of container.querySelectorAll("[data-format]")) {
    button.onclick = () => saveFigure(...describe(), button.dataset.format);
  }
}
