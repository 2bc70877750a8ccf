// Each cluster's share of each sample, by condition. The tests were made in Python, on the run's clusters.

const ABUNDANCE = { least: 190, height: 190, left: 50, top: 52, bottom: 30, right: 12 };

/** A round share at or above the largest of `shares`. */
function topShare(shares) {
  const most = Math.max(greatest(shares), 1e-4);
  const power = 10 ** Math.floor(Math.log10(most));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= most);
}

function abundancePanel(own, cluster, k, width, theme) {
  const { height, left, top, bottom, right } = ABUNDANCE;
  const { conditions, subjects, levels } = own;
  const shares = [...own.shares.subarray(k * conditions.length, (k + 1) * conditions.length)];
  const [most, step] = [topShare(shares), (width - left - right) / levels.length];
  const y = (share) => height - bottom - ((height - top - bottom) * share) / most;
  const x = (i) => left + step * (conditions[i] + 0.5 + 0.3 * ((((subjects?.[i] ?? i) * 0.618) % 1) - 0.5));
  const line = (d) => svgElement("path", { d, fill: "none", stroke: css(mix(theme.card, theme.faint, 0.4)) });
  const samples = range(shares.length).sort((a, b) => conditions[a] - conditions[b]);
  const pairs = subjects ? [...Map.groupBy(samples, (i) => subjects[i])].filter(([subject]) => subject >= 0) : [];
  const dot = (i) => {
    const fill = css(CLASS_COLOURS[conditions[i] % CLASS_COLOURS.length]);
    const tip = svgElement("title", {}, [`${own.samples?.[i] ?? levels[conditions[i]]}: ${percent(shares[i], 2)}`]);
    return svgElement("circle", { cx: x(i), cy: y(shares[i]), r: 4, fill, "fill-opacity": 0.85 }, [tip]);
  };
  const tick = (share) =>
    svgText(`${Number((100 * share).toPrecision(2))}%`, left - 6, y(share) + 4, 11, theme.faint, {
      "text-anchor": "end",
    });
  const level = (name, i) =>
    svgText(fitted(name, `11px ${theme.font}`, step - 4), left + step * (i + 0.5), height - 13, 11, theme.faint, {
      "text-anchor": "middle",
    });
  const caption = fitted(`${k} ${cluster.caption}`, `600 12px ${theme.font}`, width - 38);
  const weight = { "font-weight": own.differs[k] ? 700 : 400 };
  return svgElement("g", { "data-cluster": k }, [
    svgElement("rect", { width, height, fill: css(theme.card) }),
    svgElement("circle", { cx: 18, cy: 20, r: 6, fill: css(cluster.colour) }),
    svgText(caption, 30, 24, 12, theme.ink, { "font-weight": 600 }),
    svgText(own.verdicts[k], 30, 40, 12, own.differs[k] ? theme.accent : theme.faint, weight),
    line(`M${left} ${top}V${y(0)}H${width - right}`),
    ...[0, most / 2, most].map(tick),
    ...levels.map(level),
    ...pairs.map(([, pair]) => line(`M${pair.map((i) => `${x(i)} ${y(shares[i])}`).join("L")}`)),
    ...samples.map(dot),
  ]);
}

function abundanceFigure(own, clusters, width, theme) {
  const across = clamp(Math.floor(width / Math.max(ABUNDANCE.least, 60 * own.levels.length)), 1, clusters.length);
  const each = Math.min(width / across, Math.max(320, 80 * own.levels.length));
  const height = ABUNDANCE.height * Math.ceil(clusters.length / across);
  const panels = clusters.map((cluster, k) => {
    const panel = abundancePanel(own, cluster, k, each, theme);
    panel.setAttribute("transform", `translate(${each * (k % across)} ${ABUNDANCE.height * Math.floor(k / across)})`);
    return panel;
  });
  const about = { role: "img", "aria-label": `Each cluster's share of each sample, by ${own.column}` };
  const frame = { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": theme.font, ...about };
  return svgElement("svg", frame, [svgElement("rect", { width, height, fill: css(theme.card) }), ...panels]);
}

registerExtension("comparison", (own, atlas) => {
  const [tested, labels] = [atlas.clustering.clusters, String(atlas.clustering.labels)];
  const frame = byId("abundance");
  let drawn = "";
  frame.onclick = ({ target }) => {
    const panel = target.closest("[data-cluster]");
    if (panel) atlas.select(tested[panel.dataset.cluster].units, "replace");
  };
  for (const cell of document.querySelectorAll("#shifts [data-cluster]")) {
    const k = Number(cell.dataset.cluster);
    cell.replaceChildren(badge(k, tested[k].colour), shorten(tested[k].caption, 60));
  }
  offerExport(byId("comparison"), () => [abundanceFigure(own, tested, 1000, readLightTheme()), "abundance"]);
  const show = ({ theme }) => {
    byId("comparison-stale").hidden = String(atlas.clustering.labels) === labels;
    if (drawn === (drawn = `${theme.card} ${frame.clientWidth}`)) return;
    frame.replaceChildren(abundanceFigure(own, tested, frame.clientWidth || 1000, theme));
  };
  return { show };
});
