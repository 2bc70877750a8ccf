// The heatmap of each cluster's median of each marker.

const MEDIANS = { left: 300, top: 92, row: 26, gap: 10 };

/** Where a value lies in the range of marker `j`, from 0 to 1. */
const markerShade = (own, j, value) => clamp((value - own.lows[j]) / (own.highs[j] - own.lows[j] || 1), 0, 1);

/** The median of some units' medians of marker `j`, each counted by its cells. */
function estimateMedian(own, hits, units, j) {
  const pairs = units.map((unit) => [own.unitMedians[unit * own.markers.length + j], hits[unit]]);
  const known = pairs.filter(([value]) => !Number.isNaN(value)).sort((a, b) => a[0] - b[0]);
  let left = sum(known.map(([, count]) => count)) / 2;
  return known.find(([, count]) => (left -= count) <= 0)?.[0] ?? NaN;
}

/** An SVG picture with a background, which a page can show and save. */
function svgSheet(width, height, theme, label, children) {
  const about = { role: "img", "aria-label": label, "font-family": theme.font };
  const paper = svgElement("rect", { width, height, fill: css(theme.card) });
  return svgElement("svg", { width, height, viewBox: `0 0 ${width} ${height}`, ...about }, [paper, ...children]);
}

/** `medians` has a list for each of the scene's clusters. */
function mediansFigure(own, medians, { clusters, selection, theme }, room) {
  const { left, top, row, gap } = MEDIANS;
  const step = clamp(Math.floor((room - left - gap - 60) / own.markers.length), 30, 64);
  const x = (j) => left + j * step + (own.nTrained && j >= own.nTrained ? gap : 0);
  const heading = (marker, j) =>
    svgText(fitted(marker, `12px ${theme.font}`, 96), 0, 0, 12, theme.ink, {
      transform: `translate(${x(j) + step / 2} ${top - 8}) rotate(-55)`,
    });
  const cell = (value, j) => {
    if (Number.isNaN(value)) return [];
    const shade = markerShade(own, j, value);
    const fill = css(shadeOf(theme.palettes.values, shade));
    const text = value.toFixed(Math.abs(value) < 100 ? 1 : 0).replace(/^-(?=0\.0$)/, "");
    return [
      svgElement("rect", { x: x(j), width: step - 1, height: row - 1, fill }),
      svgText(text, x(j) + step / 2, 17, 11, shade > 0.45 ? 0 : 0xffffff, { "text-anchor": "middle" }),
    ];
  };
  const line = ({ caption, colour, share, units }, k) => {
    const weight = selection && units.every((unit) => selection[unit]) ? 700 : 400;
    const name = fitted(`${k} ${caption}`, `700 12px ${theme.font}`, left - 90);
    return svgElement("g", { "data-index": k, transform: `translate(0 ${top + k * row})` }, [
      svgElement("rect", { width: left, height: row, fill: css(theme.card) }),
      svgElement("circle", { cx: 20, cy: 13, r: 6, fill: css(colour) }),
      svgText(name, 32, 17, 12, theme.ink, { "font-weight": weight }),
      svgText(percent(share, 1), left - 10, 17, 12, theme.faint, { "text-anchor": "end" }),
      ...medians[k].flatMap(cell),
    ]);
  };
  const [width, height] = [x(own.markers.length - 1) + step + 60, top + clusters.length * row + 14];
  const parts = [...own.markers.map(heading), ...clusters.map(line)];
  return svgSheet(width, height, theme, "Each cluster's median of each marker", parts);
}

/** Returns the function that draws a scene. The run's clusters have exact medians, and any others estimates. */
function startMedians(own, atlas) {
  const count = own.markers.length;
  const exact = new Map(
    atlas.clustering.clusters.map(({ units }, k) => [
      String(units.toSorted()),
      [...own.medians.subarray(k * count, (k + 1) * count)],
    ]),
  );
  return (scene, room) => {
    const known = scene.clusters.map(({ units }) => exact.get(String(units.toSorted())));
    const estimate = (k) => range(count).map((j) => estimateMedian(own, atlas.data.hits, scene.clusters[k].units, j));
    const medians = known.map((list, k) => list ?? estimate(k));
    const note = "The medians of edited clusters are estimated from those of their units.";
    byId("medians-note").textContent = known.includes(undefined) ? note : "";
    return mediansFigure(own, medians, scene, room);
  };
}
