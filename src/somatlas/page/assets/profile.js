// A set of units against the whole table, column by column.

const MOST_BARS = 3;

/** One column's weight in each bin over `units`. `shares` count the gaps, and the `mean` leaves them out. */
function summed(distribution, units) {
  const { size, starts, bins, weights, axis } = distribution;
  const totals = new Float64Array(size + 1);
  let [total, magnitude] = [0, 0];
  for (const unit of units) {
    for (let i = starts[unit]; i < starts[unit + 1]; i++) {
      totals[bins[i]] += weights[i];
      if (!axis || bins[i] === size || !weights[i]) continue;
      total += weights[i] * axis.means[unit];
      magnitude += weights[i] * Math.abs(axis.means[unit]);
    }
  }
  const known = sum(totals.subarray(0, size));
  const all = known + totals[size] || 1;
  const shares = Array.from(totals.subarray(0, size), (weight) => weight / all);
  const mean = Math.abs(total) < 1e-12 * magnitude ? 0 : total / known; // what rounding leaves of a mean of 0
  return { totals, known, shares, gaps: totals[size] / all, mean };
}

/** The whole table's figures. Where a page must withhold some units' means, the whole's comes with the axis. */
function wholeOf(distribution) {
  if (distribution.whole) return distribution.whole;
  const whole = summed(distribution, range(distribution.starts.length - 1));
  if (distribution.axis && whole.mean !== 0) whole.mean = distribution.axis.mean ?? NaN;
  return (distribution.whole = whole);
}

const spellMean = (mean, axis, step) => (Number.isNaN(mean) ? "not shown" : spell(mean, axis, step));

function valueAt({ first, last, values }, place) {
  const at = clamp((place - first) / (last - first || 1), 0, 1) * (values.length - 1);
  const below = Math.min(Math.floor(at), values.length - 2);
  const step = values[below + 1] - values[below];
  const value = values[below] + (at - below) * step;
  return Math.abs(value) < Math.abs(step) / 1000 ? 0 : value; // what rounding leaves of a mean of zeros
}

/** The columns in which `units` differ most from the whole come first: by the share of rows that would have to move. */
function profileOf(distributions, units) {
  const compared = distributions.map((distribution) => {
    const [own, whole] = [summed(distribution, units), wholeOf(distribution)];
    const [ours, all] = [sum(own.totals) || 1, sum(whole.totals) || 1];
    const apart = sum(own.totals.map((total, i) => Math.abs(total / ours - whole.totals[i] / all)));
    return { distribution, own, whole, apart };
  });
  return compared.sort((a, b) => b.apart - a.apart);
}

function histogram({ distribution: { axis, size }, own, whole }) {
  const tallest = Math.max(...own.shares, ...whole.shares) || 1;
  const top = (share) => (share ? 1 - Math.max(share / tallest, 0.025) : 1);
  const bars = own.shares.map((share, i) => `M${i + 0.06} 1V${top(share)}h0.88V1z`).join("");
  const steps = `M0 1${whole.shares.map((share, i) => `V${top(share)}H${i + 1}`).join("")}V1`;
  const paths = [
    ["whole", steps],
    ["own", bars],
    ["rim", steps],
  ].map(([name, d]) => svgElement("path", { class: name, d }));
  const plot = svgElement("svg", { viewBox: `0 0 ${size} 1`, preserveAspectRatio: "none", "aria-hidden": true }, paths);
  const [ours, usual] = [own.mean, whole.mean];
  const step = Math.abs(ours - usual);
  const figures = element(
    "p.figures",
    {},
    element("b", {}, spellMean(ours, axis, step)),
    " ",
    element("span", {}, `vs ${spellMean(usual, axis, step)}`),
  );
  return [figures, plot, element("p.ends", {}, ...axis.ends.map((end) => element("span", {}, end)))];
}

function shareBars({ distribution: { names, size }, own, whole }) {
  const order = range(size).sort((a, b) => own.shares[b] - own.shares[a] || whole.shares[b] - whole.shares[a]);
  return order.slice(0, MOST_BARS).map((i) => {
    const title = `${names[i]}: ${percent(own.shares[i])}, against ${percent(whole.shares[i])} of all rows`;
    const bar = element("i.bar", { style: { "--own": own.shares[i], "--whole": whole.shares[i] } });
    return element(
      "p.level",
      { title },
      element("span", {}, shorten(names[i], 40)),
      element("b", {}, percent(own.shares[i])),
      bar,
    );
  });
}

function chart(compared) {
  const { distribution, own, whole } = compared;
  const gaps = own.gaps > 0 && element("p.ends", {}, `${percent(own.gaps)} missing vs ${percent(whole.gaps)}`);
  const body = own.known ? (distribution.axis ? histogram : shareBars)(compared) : [];
  const title = shorten(distribution.title, 200);
  return element("div.chart", {}, element("h4", { title }, title), ...body, gaps);
}

/** What the label, which the map never saw, is in these units. */
function labelLine(label, units) {
  const own = label && summed(label, units);
  if (!own?.known) return "";
  if (label.axis) return `${label.title}: ${spellMean(own.mean, label.axis)}`;
  const order = range(label.size).sort((a, b) => own.shares[b] - own.shares[a]);
  const main = order.slice(0, 3).filter((i, rank) => !rank || own.shares[i] >= 0.1);
  return `${label.title}: ${main.map((i) => `${percent(own.shares[i])} ${shorten(label.names[i], 40)}`).join(", ")}`;
}
