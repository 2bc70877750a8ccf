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

/** The list of rows, in which a row's number shows why it lies where it does. */
class TreeRows extends RowTable {
  turnTo(first) {
    super.turnTo(first);
    byId("row-table")
      .querySelectorAll("tbody td:first-child")
      .forEach((cell, i) => {
        const row = this.listed[first + i];
        if (this.units[row] >= 0)
          cell.replaceChildren(
            element("button.link", { title: "Explain this row", onclick: () => reveal(row) }, cell.textContent),
          );
      });
  }
}

const rowTable = data.rows && new TreeRows(data, null, () => {});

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
    if (step?.do === "merge") view.labels = step.clusters;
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
  const crossed = Math.round(sum(figures.crossings.map(([, , count]) => count)));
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
}

function showTables(chosen) {
  const { figures } = view;
  const { nodes, units, costs, names, sizes } = model.state;
  if (figures.groups) {
    const leaves = nodes.at(-1).leaves.toSorted((a, b) => nodes[a].label - nodes[b].label);
    const cluster = (leaf) => ({
      units: [leaf],
      colour: nodes[leaf].colour,
      caption: figures.caption(leaf),
      size: sizes[leaf],
      share: figures.share(leaf),
    });
    showShares(byId("shares"), figures.groups, leaves.map(cluster));
    byId("shares")
      .querySelectorAll(".badge")
      .forEach((mark, i) => (mark.textContent = nodes[leaves[i]].label));
  }
  if (!rowTable) return;
  const clusters = names.map((name, label) => ({ name, colour: nodes[leafOf(nodes, label)]?.colour }));
  const distances = costs.map((cost, row) => (data.metric === "cosine" ? cost : Math.sqrt(cost)) * data.factors[row]);
  Object.assign(rowTable, { units, distances, clustering: { labels: nodes.map(({ label }) => label), clusters } });
  const inside = chosen < nodes.length - 1 && nodes.map((_, node) => nodes[chosen].leaves.includes(node));
  rowTable.show(view.matches, inside);
  byId("rows-count").textContent = byId("rows-count").textContent.replace(
    "units",
    nodes[chosen].label < 0 ? "clusters" : "cluster",
  );
  for (const line of document.querySelectorAll("[data-row]")) {
    const { label, colour } = nodes[units[line.dataset.row]];
    line.querySelector(".place").replaceChildren(badge(label, colour));
  }
}

// Controls

byId("tree").onkeydown = (event) => {
  if (!event.key.startsWith("Arrow")) return;
  event.preventDefault();
  chooseNode(nodeBeside(model.state.nodes, chosenNode(), event.key));
  byId(`node-${chosenNode()}`).focus();
};
offerExport(byId("toolbar"), () => [
  drawTree(view.figures, { theme: view.theme, room: 1100, tall: 600, chosen: -1, traced: -1 }),
  "tree",
]);
if (data.edits) {
  byId("undo").onclick = () => model.travel(model.past, model.future);
  byId("redo").onclick = () => model.travel(model.future, model.past);
  byId("save-edits").onclick = () => saveEdits((view.saved = model.text()));
  addEventListener(
    "beforeunload",
    (event) => model.past.length && model.text() !== view.saved && event.preventDefault(),
  );
}
if (rowTable) {
  byId("search").oninput = ({ target }) => {
    view.matches = target.value.trim() ? rowTable.search(target.value.trim()) : null;
    showTables(chosenNode());
  };
  for (const line of document.querySelectorAll("[data-row]"))
    line.querySelector("button").onclick = () => reveal(Number(line.dataset.row));
}
followLinks();
addEventListener("keydown", (event) => {
  if (event.target.matches("input[type=search]")) return;
  if (event.key === "Escape") view.row < 0 ? chooseNode(model.state.nodes.length - 1) : chooseRow(-1);
  if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z")
    byId(event.shiftKey ? "redo" : "undo")?.click();
});
onThemeChange(() => {
  view.theme = readTheme();
  show();
});
addEventListener("resize", show);

show();
document.body.ariaBusy = false;
