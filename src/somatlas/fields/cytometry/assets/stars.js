// The minimum spanning tree of the units, with a star chart or one marker's colour in each.

const STAR_KEY_WIDTH = 230;
const STAR_COLOURS = colours("#3b4cc0 #1f9bd8 #1fb89a #8cc63f #f2c12e #f07f24 #d6334a #a03bb0");

/** The wedge number `i` of `count` around the origin, clockwise from the top. */
function starWedge(i, count, radius, fill) {
  if (count === 1) return svgElement("circle", { r: radius, fill });
  const [from, to] = [i, i + 1].map((edge) => starPoint(edge / count, radius).map((part) => part.toFixed(1)));
  return svgElement("path", { d: `M0 0L${from}A${radius} ${radius} 0 0 1 ${to}Z`, fill });
}

const starPoint = (turn, radius) => [radius * Math.sin(2 * Math.PI * turn), -radius * Math.cos(2 * Math.PI * turn)];
const starColour = (i, count) => css(shadeOf(STAR_COLOURS, i / Math.max(count - 1, 1)));

/** The key of the stars' wedges, or the scale of one `marker`. */
function starKey(own, count, marker, theme) {
  if (marker >= 0) {
    const ticks = [0, 0.5, 1].map((part) => (own.lows[marker] * (1 - part) + own.highs[marker] * part).toFixed(1));
    const [scale] = svgLegend({ stops: theme.palettes.values, ticks }, theme, STAR_KEY_WIDTH - 40, 24, "star-ramp");
    return [svgText(shorten(own.markers[marker], 28), 0, 12, 12, theme.ink), ...scale];
  }
  const rows = Math.ceil(count / 2);
  const entry = (i) => {
    const [x, y] = [105 * Math.floor(i / rows), 90 + 17 * (i % rows)];
    return [
      svgElement("rect", { x, y, width: 11, height: 11, rx: 3, fill: starColour(i, count) }),
      svgText(fitted(own.markers[i], `12px ${theme.font}`, 84), x + 16, y + 10, 12, theme.ink),
    ];
  };
  const wedges = range(count).map((i) => starWedge(i, count, 36, starColour(i, count)));
  return [svgElement("g", { transform: "translate(95 38)" }, wedges), ...range(count).flatMap(entry)];
}

function starsFigure(own, hits, { clusters, labels, selection, theme }, marker, room) {
  const { units, positions, edges } = own.tree;
  const count = own.nTrained || own.markers.length;
  const [across, down] = [0, 1].map((axis) => greatest(positions.filter((_, i) => i % 2 === axis)) + 3);
  const width = Math.max(room, 900);
  const scale = Math.min((width - STAR_KEY_WIDTH) / across, 900 / down, 60);
  const place = (i) => [0, 1].map((axis) => (scale * (positions[2 * i + axis] + 1.5)).toFixed(1));
  const most = greatest(hits);
  const star = (unit, i) => {
    const radius = scale * (0.32 + 0.3 * Math.sqrt(hits[unit] / most));
    const median = (j) => own.unitMedians[unit * own.markers.length + j];
    const shade = (j) => markerShade(own, j, median(j));
    const isKnown = (j) => !Number.isNaN(median(j));
    const inside = marker >= 0 && isKnown(marker) ? shadeOf(theme.palettes.values, shade(marker)) : theme.card;
    const wedges = marker >= 0 ? [] : range(count).filter(isKnown);
    const opacity = selection && !selection[unit] ? 0.25 : 1;
    const about = `Unit ${unit}, ${counted(hits[unit], "cell")}: ${clusters[labels[unit]].caption}`;
    return svgElement("g", { "data-index": unit, transform: `translate(${place(i)})`, opacity }, [
      svgElement("title", {}, [about]),
      svgElement("circle", { r: 1.3 * radius, fill: css(clusters[labels[unit]].colour) }),
      svgElement("circle", { r: radius, fill: css(inside) }),
      ...wedges.map((j) => starWedge(j, count, radius * shade(j), starColour(j, count))),
    ]);
  };
  const d = range(edges.length / 2).map((i) => `M${place(edges[2 * i])}L${place(edges[2 * i + 1])}`);
  const links = svgElement("path", { d: d.join(""), stroke: css(theme.faint), fill: "none" });
  const entries = clusters.slice(0, 30).map(({ colour, caption }, k) => [colour, shorten(`${k} ${caption}`, 30)]);
  const top = marker >= 0 ? 76 : 110 + 17 * Math.ceil(count / 2);
  const [legend, bottom] = svgLegend({ entries }, theme, STAR_KEY_WIDTH - 10, top);
  const key = svgElement("g", { transform: `translate(${width - STAR_KEY_WIDTH} 20)` }, [
    ...starKey(own, count, marker, theme),
    ...legend,
  ]);
  const height = Math.ceil(Math.max(scale * down, bottom + 36));
  const label = "The minimum spanning tree of the units, with star charts of their medians";
  return svgSheet(width, height, theme, label, [links, ...[...units].map(star), key]);
}
