// The table of each group's shares of the clusters.

function showShares(table, { distribution, sizes }, clusters) {
  const weights = clusters.map(({ units }) => summed(distribution, units).totals);
  const whole = wholeOf(distribution).totals;
  const cell = (share, { colour }) =>
    element("td.share", { style: { "--share": share || 0, "--tint": css(colour) } }, percent(share, 1));
  const row = (name, size, shares) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, shorten(name, 80)),
      element("td.number", {}, size),
      ...shares.map((share, k) => cell(share, clusters[k])),
    );
  const heading = ({ colour, caption }, k) =>
    element("th", { title: caption }, badge(k, colour), element("span", {}, shorten(caption, 28)));
  const groups = distribution.names.map((name, i) =>
    row(
      name,
      WHOLE.format(sizes[i]),
      weights.map((own) => own[i] / whole[i]),
    ),
  );
  const ungrouped = sum(clusters.map(({ size }) => size)) - sum(sizes);
  const shares = weights.map((own) => own[distribution.size] / whole[distribution.size]);
  if (whole[distribution.size] > 0) groups.push(row("(no group)", WHOLE.format(Math.round(ungrouped)), shares));
  table.replaceChildren(
    element(
      "thead",
      {},
      element(
        "tr",
        {},
        element("th", {}, distribution.title),
        element("th.number", {}, "Rows"),
        ...clusters.map(heading),
      ),
    ),
    element("tbody", {}, ...groups),
    element(
      "tfoot",
      {},
      row(
        "All rows",
        WHOLE.format(sum(clusters.map(({ size }) => size))),
        clusters.map(({ share }) => share),
      ),
    ),
  );
}
