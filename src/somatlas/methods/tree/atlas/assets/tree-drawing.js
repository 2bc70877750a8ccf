// The tree as an SVG picture: the root on the left, and a line of text for each cluster on the right.

const LEAST_LEVEL = 18; // pixels. A tree that is too deep for its card scrolls
const CAPTIONS_FROM = 76; // pixels a level, from which a branch names the column that parts it from its sibling
const fittings = new Map(); // texts as they were cut to fit. Most stay the same from one frame of a drag to the next

/**
 * `room` and `tall` are the width and the height to aim for. `chosen` is the selected node, `traced` the leaf of the
 * selected row, and `onChoose(node)` takes a click.
 */
function drawTree(figures, { theme, room, tall, chosen, traced, onChoose }) {
  const { nodes, state } = figures;
  const { leaves } = nodes.at(-1);
  const depth = Math.max(...leaves.map((leaf) => nodes[leaf].depth));
  const line = clamp(Math.floor(tall / leaves.length), 42, 60);
  const level = clamp((room - Math.max(310, 0.38 * room) - 26) / (depth || 1), LEAST_LEVEL, 150);
  const width = Math.max(room, 26 + level * depth + 240);
  const [x, y] = [nodes.map((node) => 26 + level * (node.label < 0 ? node.depth : depth)), []];
  leaves.forEach((leaf, i) => (y[leaf] = 6 + (i + 0.5) * line));
  nodes.forEach(({ label, left, right }, i) => label < 0 && (y[i] = (y[left] + y[right]) / 2));
  const text = (words, left, top, size, tint, most, attributes = {}) => {
    const font = `${attributes["font-weight"] ?? 400} ${size}px ${theme.font}`;
    const key = `${font} ${most} ${words}`;
    if (!fittings.has(key)) fittings.set(key, fitted(shorten(words, Math.ceil(Math.max(most, 9) / 3)), font, most));
    return svgText(fittings.get(key), left, top, size, tint, attributes);
  };

  const thickness = (node) => 1.5 + 8 * Math.sqrt(state.weights[node] / state.weights.at(-1));
  const elbow = (node) => {
    const { parent } = nodes[node];
    const turn = Math.min(12, level / 2);
    const near = y[node] + (y[node] < y[parent] ? turn : -turn);
    return `M${x[parent]} ${y[parent]}V${near}Q${x[parent]} ${y[node]} ${x[parent] + turn} ${y[node]}H${x[node]}`;
  };
  const stroke = (d, tint, size) => svgElement("path", { d, fill: "none", stroke: css(tint), "stroke-width": size });
  const branches = range(nodes.length - 1).map((node) => stroke(elbow(node), nodes[node].colour, thickness(node)));
  const trace = pathTo(nodes, traced)
    .slice(1)
    .map((node) => stroke(elbow(node), theme.ink, 1.75));

  const contrasts = nodes.map(({ label }, node) => label < 0 && figures.contrasts(node, 1)[0]);
  const captions = nodes.flatMap((fork, node) =>
    ["left", "right"].flatMap((side) => {
      const child = fork[side];
      const most = x[child] - x[node] - 27;
      if (!contrasts[node] || most + 27 < CAPTIONS_FROM) return [];
      const lift = thickness(child) / 2;
      return [
        text(contrasts[node].title, x[node] + 14, y[child] - lift - 4, 10.5, theme.faint, most),
        text(contrasts[node][side], x[node] + 14, y[child] + lift + 12, 11, theme.ink, most, { "font-weight": 500 }),
      ];
    }),
  );

  const largest = Math.max(...leaves.map((leaf) => figures.total(state.weights, leaf)));
  const leafParts = (node) => {
    const { label, cluster, members, colour } = nodes[node];
    const [left, end, top] = [x[node] + 21, width - 14, y[node]];
    const number = svgText(String(cluster), x[node], top + 4, cluster > 99 ? 10 : 12, 0x1a1614, {
      "font-weight": 600,
      "text-anchor": "middle",
    });
    if (cluster !== label) {
      const part = `Part of cluster ${cluster}, with ${figures.count(state.sizes[node])} of its rows`;
      return [text(part, left, top + 4, 12, theme.faint, end - left), number];
    }
    const facts = [figures.size(node), percent(figures.share(node), 1), labelLine(figures.label, members)].filter(
      Boolean,
    );
    const growth = figures.growth(node);
    const bar = { x: end - 56, y: top + 7, height: 6, rx: 3 };
    const most = end - left - 64 - (growth ? textWidth(growth, `600 12px ${theme.font}`) + 8 : 0);
    return [
      text(figures.caption(node), left, top - 3, 13, theme.ink, end - left, { "font-weight": 600 }),
      text(facts.join(" · "), left, top + 14, 12, theme.faint, most, { class: "facts" }),
      text(growth, end - 64, top + 14, 12, theme.accent, 90, {
        "font-weight": 600,
        "text-anchor": "end",
        class: "growth",
      }),
      svgElement("rect", { ...bar, width: 56, fill: css(theme.blank) }),
      svgElement("rect", { ...bar, width: (56 * figures.total(state.weights, node)) / largest, fill: css(colour) }),
      number,
    ];
  };
  const buttons = nodes.map(({ label, cluster, colour }, node) => {
    const [isLeaf, pressed] = [label >= 0, node === chosen];
    const name = isLeaf ? `Cluster ${cluster}` : `Fork of ${counted(nodes[node].leaves.length, "cluster")}`;
    const reach = isLeaf
      ? svgElement("rect", {
          x: x[node] - 18,
          y: y[node] - line / 2 + 1,
          width: width - x[node] + 12,
          height: line - 2,
          rx: 9,
        })
      : svgElement("circle", { cx: x[node], cy: y[node], r: 15 });
    Object.entries({ class: "reach", fill: css(theme.accent), "fill-opacity": pressed ? 0.13 : 0 }).forEach((pair) =>
      reach.setAttribute(...pair),
    );
    const rim = { stroke: css(pressed ? theme.ink : theme.card), "stroke-width": 2 };
    const group = svgElement(
      "g",
      { id: `node-${node}`, role: "button", tabindex: pressed ? 0 : -1, "aria-pressed": pressed },
      [
        svgElement("title", {}, [`${name}, ${figures.size(node)}: ${shorten(figures.caption(node), 300)}`]),
        reach,
        svgElement("circle", { cx: x[node], cy: y[node], r: isLeaf ? 12.5 : 9, fill: css(colour), ...rim }),
        ...(isLeaf ? leafParts(node) : []),
      ],
    );
    if (isLeaf && label === cluster) group.dataset.cluster = label;
    group.onclick = () => onChoose(node);
    return group;
  });
  const height = 12 + leaves.length * line;
  const paper = svgElement("rect", { width, height, fill: css(theme.card) });
  const frame = { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": theme.font };
  return svgElement("svg", frame, [paper, ...branches, ...trace, ...captions, ...buttons]);
}

/** The node that an arrow key leads to: along the branches, or to the next leaf up or down. */
function nodeBeside(nodes, node, key) {
  const { parent, left, right, leaves, label } = nodes[node];
  const all = nodes.at(-1).leaves;
  const [up, down] = label < 0 ? [left, right] : [-1, 1].map((step) => all[all.indexOf(leaves[0]) + step]);
  const next = { ArrowLeft: parent, ArrowRight: left, ArrowUp: up, ArrowDown: down }[key];
  return next >= 0 ? next : node;
}
