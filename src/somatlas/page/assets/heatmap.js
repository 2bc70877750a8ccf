// The table of each column's mean or share in each cluster, coloured by how far that lies from the whole table's.

const HEATMAP_LINES = 30;
const HEATMAP_LEVELS = 3; // of one column of categories
const HEATMAP_CLUSTERS = 40;
const HEATMAP_RANGE = 2; // the effect size that gets the full colour

/** The mean of the numbers of the bins that a set of units' known values lie in, or of their squares. */
function averageBin({ totals, known }, power = 1) {
  return sum(totals.slice(0, -1).map((weight, bin) => weight * bin ** power)) / known;
}

/** A numeric column's line. Its effects are standard deviations among the bins, which outliers do not move. */
function compareMeans({ title, axis }, parts, whole) {
  const centre = averageBin(whole);
  const deviation = Math.sqrt(averageBin(whole, 2) - centre ** 2);
  const write = ({ known, mean }) => (known ? spellMean(mean, axis) : "–");
  return {
    title,
    effects: parts.map((own) => (averageBin(own) - centre) / deviation || 0),
    texts: [...parts, whole].map(write),
  };
}

/** A line for each category, or for the second of two. Its effects are Cohen's h. */
function compareShares({ title, names, size }, parts, whole) {
  const angle = (share) => 2 * Math.asin(Math.sqrt(Math.min(share, 1)));
  return (size === 2 ? [1] : range(size)).map((level) => ({
    title: `${title}: ${names[level]}`,
    effects: parts.map((own) => angle(own.shares[level]) - angle(whole.shares[level])),
    texts: [...parts, whole].map((own) => percent(own.shares[level])),
  }));
}

/** The lines of the columns in which the clusters differ most, strongest first. */
function listHeatmapLines(distributions, clusters) {
  const spread = ({ effects }) => sum(effects.map((effect, k) => clusters[k].share * effect ** 2));
  const bySpread = (a, b) => spread(b) - spread(a);
  const columns = distributions.map((distribution) => {
    const parts = clusters.map(({ units }) => summed(distribution, units));
    const whole = wholeOf(distribution);
    if (distribution.axis) return [compareMeans(distribution, parts, whole)];
    return compareShares(distribution, parts, whole).sort(bySpread).slice(0, HEATMAP_LEVELS);
  });
  return columns.sort((a, b) => bySpread(a[0], b[0])).flat();
}

/** Each of `allClusters` has `units`, `colour`, `caption` and `share`, and a `number` unless that is its index. */
function showHeatmap(distributions, allClusters) {
  const table = byId("heatmap-table");
  if (!table) return;
  const clusters = allClusters.slice(0, HEATMAP_CLUSTERS);
  const lines = listHeatmapLines(distributions, clusters);
  const heading = ({ colour, caption, number }, k) =>
    element("th", { title: caption }, badge(number ?? k, colour), element("span", {}, shorten(caption, 70)));
  const cell = (text, effect) => {
    const style = { "--heat": Math.min(Math.abs(effect) / HEATMAP_RANGE, 1) };
    return element(effect > 0 ? "td.above" : "td.below", { style }, text);
  };
  const row = ({ title, effects, texts }) =>
    element(
      "tr",
      {},
      element("th", { scope: "row", title }, shorten(title, 80)),
      ...effects.map((effect, k) => cell(texts[k], effect)),
      element("td.faint", {}, texts.at(-1)),
    );
  const headings = [element("td"), ...clusters.map(heading), element("th", {}, "All rows")];
  const shares = {
    title: "Share of all rows",
    effects: clusters.map(() => 0),
    texts: [...clusters.map(({ share }) => percent(share, 1)), "100%"],
  };
  table.replaceChildren(
    element("thead", {}, element("tr", {}, ...headings)),
    element("tbody", {}, ...[shares, ...lines.slice(0, HEATMAP_LINES)].map(row)),
  );
  byId("heatmap-limits").textContent = [
    lines.length > HEATMAP_LINES ? `It shows the ${HEATMAP_LINES} lines in which they differ most.` : "",
    allClusters.length > clusters.length ? `It shows the first ${clusters.length} clusters.` : "",
  ].join(" ");
}
