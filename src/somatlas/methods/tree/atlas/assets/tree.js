// The tree page: its state, and the wiring between its parts.

const data = await unpack(byId("data").textContent);
// The selection is held as labels, which outlast the edits that renumber nodes.
const view = { theme: readTheme(), labels: [], row: -1, matches: null, figures: null, waiting: false, saved: null };

const isLarge = byId("workspace").classList.toggle("many", data.labels.length > 15);

const model = new TreeModel(data, () => {
  // A pointer may report many moves between two frames.
  if (!model.draft) return show();
  if (!view.waiting) requestAnimationFrame(show);
  view.waiting = true;
});
const inspector = new Inspector(model, chooseNode);
const scatter = data.rows && new Scatter(model, { onCluster: chooseNode, onRow: chooseRow });

const rowTable = data.rows && new RowTable(data, null, () => {});
const searchBox =
  rowTable &&
  new SearchBox(
    (query) => rowTable.search(query),
    (found) => {
      view.matches = found;
      showRows(chosenNode());
      address.update();
    },
  );
const storage =
  data.edits &&
  new EditStorage(
    model.text() + model.count,
    () => model.past.length && model.text() !== view.saved,
    (stored) => {
      model.replay(stored);
      show();
    },
  );
const address = new Address(
  () => ({ q: searchBox?.query, clusters: writeRanges(view.labels), row: view.row < 0 ? "" : String(view.row) }),
  restore,
);

async function restore({ q = "", clusters = "", row = "" }) {
  view.labels = readRanges(clusters, model.state.names.length);
  chooseRow(readRanges(row, model.count)[0] ?? -1);
  if (!searchBox || q === searchBox.query) return;
  byId("search").value = q;
  await searchBox.run();
}

/** The lowest node that has all of the selected clusters which still exist. Without any, it is the root. */
function chosenNode() {
  const { nodes } = model.state;
  const leaves = view.labels.map((label) => leafOf(nodes, label)).filter((leaf) => leaf >= 0);
  return leaves.length
    ? nodes.findIndex((node) => leaves.every((leaf) => node.leaves.includes(leaf)))
    : nodes.length - 1;
}

function chooseNode(node) {
  const { nodes } = model.state;
  [view.labels, view.row] = [node === nodes.length - 1 ? [] : labelsUnder(nodes, node), -1];
  show();
  bringIntoView(node);
}

function chooseRow(row) {
  view.row = model.state.units[row] >= 0 ? row : -1;
  show();
  if (view.row >= 0) bringIntoView(model.state.units[row]);
}

/** Only the tree scrolls. The page must stay still under a pointer that is about to drag. */
function bringIntoView(node) {
  const [own, frame] = [`node-${node}`, "tree"].map((id) => byId(id).getBoundingClientRect());
  byId("tree").scrollTop += Math.min(0, own.top - frame.top) + Math.max(0, own.bottom - frame.bottom);
}

function reveal(row) {
  chooseRow(row);
  byId("workspace").scrollIntoView();
}

function show() {
  const { state } = model;
  view.waiting = false;
  if (view.figures?.state !== state) {
    const step = state.steps.length > (view.figures?.state.steps.length ?? 0) && state.steps.at(-1);
    if (step?.do === "merge") view.labels = step.clusters.slice(0, 1);
    if (step?.do === "split") view.labels = [step.cluster, state.names.length - 1];
    view.figures = new Figures(model);
  }
  const { figures, theme, row } = view;
  const chosen = chosenNode();
  const scene = {
    theme,
    room: byId("tree").clientWidth,
    tall: isLarge ? Math.min(innerHeight - 200, 850) : 250,
    chosen,
    traced: row < 0 ? -1 : state.units[row],
    onChoose: chooseNode,
  };
  rebuild(byId("tree"), [drawTree(figures, scene)]);
  inspector.show(figures, chosen, row);
  showEdits();
  scatter?.show({ figures, theme, chosen, row });
  if (!model.draft) showTables(chosen);
  address.update();
}

function showEdits() {
  if (!data.edits) return;
  const { state, base, past, future } = model;
  const { figures } = view;
  byId("edits").hidden = !state.steps.length && !future.length;
  [byId("undo").disabled, byId("redo").disabled, byId("save-edits").disabled] = [
    !past.length,
    !future.length,
    !past.length,
  ];
  const change = state.inertia / base.inertia - 1;
  const clusterOf = (label) => state.nodes[leafOf(state.nodes, label)].cluster;
  const crossed = Math.round(sum(figures.crossings.map(([from, to, count]) => (clusterOf(from) === clusterOf(to) ? 0 : count))));
  const effects = [
    counted(state.steps.length, "edit"),
    !state.exact && `${figures.count(crossed)} ${crossed === 1 ? "row" : "rows"} changed cluster`,
    !state.exact &&
      Number.isFinite(change) &&
      `inertia ${figures.estimated ? "≈" : ""}${change < 0 ? "−" : "+"}${(100 * Math.abs(change)).toFixed(1)}%`,
    state.forgotten && `${counted(state.forgotten, "taught row")} lost`,
  ];
  byId("effect").textContent = effects.filter(Boolean).join(" · ");
  byId("estimates").hidden = !figures.estimated;
  const { steps } = future[0] ?? model.kept;
  if (steps.length && !model.draft) storage.write({ steps, undone: future.length });
}

function showTables(chosen) {
  const { figures } = view;
  const { nodes, units, costs, names, sizes } = model.state;
  const leaves = clustersUnder(nodes, nodes.length - 1).map((label) => leafOf(nodes, label));
  const cluster = (leaf) => ({
    number: nodes[leaf].label,
    units: nodes[leaf].members,
    colour: nodes[leaf].colour,
    caption: figures.caption(leaf),
    size: figures.total(sizes, leaf),
    share: figures.share(leaf),
  });
  showHeatmap(figures.distributions, leaves.map(cluster));
  if (figures.groups) {
    showShares(byId("shares"), figures.groups, leaves.map(cluster));
    byId("shares")
      .querySelectorAll(".badge")
      .forEach((mark, i) => (mark.textContent = nodes[leaves[i]].label));
  }
  if (!rowTable) return;
  const clusters = names.map((name, label) => ({ name, colour: nodes[leafOf(nodes, label)]?.colour }));
  const { exact } = model.state;
  const distances = costs.map((cost, row) => (data.metric === "cosine" ? cost : Math.sqrt(cost)) * data.factors[row]);
  Object.assign(rowTable.held, { units, distances });
  // The files beside the page, like rows.csv, have the rows where they lay before the edits.
  Object.assign(rowTable, {
    clustering: { labels: nodes.map((node) => node.cluster), clusters },
    usesFiles: Boolean(data.rowFiles) && exact,
    filterNote: exact ? "" : "# First save the edits and run again with them.\n",
  });
  if (searchBox.query) searchBox.run(); // it may name a cluster
  else showRows(chosen);
  for (const line of document.querySelectorAll("[data-row]")) {
    const { cluster: label, colour } = nodes[units[line.dataset.row]];
    line.querySelector(".place").replaceChildren(badge(label, colour));
  }
}

function showRows(chosen) {
  const { nodes } = model.state;
  const inside = chosen < nodes.length - 1 && nodes.map((_, node) => nodes[chosen].members.includes(node));
  rowTable.place = nodes[chosen].label < 0 ? "the selected clusters" : "the selected cluster";
  rowTable.show(view.matches, inside || null, searchBox.hasFailed);
}

/** A held row's number shows why it lies where it does. */
function linkRow(listed) {
  const { store, held } = rowTable;
  const row = store === held ? listed : data.indices.indexOf(listed);
  const onclick = () => reveal(row);
  return held.units[row] >= 0 && element("button.link", { title: "Explain this row", onclick }, String(held.numbers[row]));
}

// Controls

byId("tree").onkeydown = (event) => {
  if (!event.key.startsWith("Arrow")) return;
  event.preventDefault();
  chooseNode(nodeBeside(model.state.nodes, chosenNode(), event.key));
  byId(`node-${chosenNode()}`).focus();
};
offerExport(byId("toolbar"), () => {
  const { figures } = view;
  const theme = readLightTheme();
  const { leaves } = figures.nodes.at(-1);
  const words = 100 + greatest(leaves.map((leaf) => textWidth(figures.caption(leaf), `600 13px ${theme.font}`)));
  return [drawTree(figures, { theme, room: clamp(words / 0.38, 1100, 3000), tall: 600, chosen: -1, traced: -1 }), "tree"];
});
if (data.edits) {
  offerUndo(
    () => model.travel(model.past, model.future),
    () => model.travel(model.future, model.past),
  );
  byId("save-edits").onclick = () => saveEdits((view.saved = model.text()));
  const stored = storage.read();
  if (stored) model.replay(stored);
}
if (rowTable) {
  Object.assign(rowTable, { linkRow, onFault: () => searchBox.run() });
  // A new search is one of the whole tree.
  byId("search").addEventListener("input", () => view.labels.length && chooseNode(model.state.nodes.length - 1));
  for (const line of document.querySelectorAll("[data-row]"))
    line.querySelector("button").onclick = () => reveal(Number(line.dataset.row));
}
followLinks();
keepFocus();
addEventListener("keydown", (event) => {
  if (event.target.matches("input[type=search]")) return;
  if (event.key === "Escape") view.row < 0 ? chooseNode(model.state.nodes.length - 1) : chooseRow(-1);
});
onThemeChange(() => {
  view.theme = readTheme();
  show();
});
addEventListener("resize", show);

await address.follow();
document.body.ariaBusy = false;
