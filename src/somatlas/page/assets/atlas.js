// The atlas page: its state, and the wiring between its parts.

const CHARTS_AT_FIRST = 9;

const data = await unpack(byId("data").textContent);
const lattice = new Lattice(data);
const scene = { theme: readTheme(), selection: null, outline: "" };
const state = { chosen: 0, found: null, clusterLayer: null, allCharts: false };

const clustering = new Clustering(data, showClusters);
const [overview, columns, groups] = [data.overview, data.columns, data.groups?.layers ?? []].map((own) =>
  own.map(layerOf),
);
const layers = [null, ...overview, ...columns, ...groups]; // the first stands for the clusters, which change
const explorer = new Explorer(byId("map"), lattice, { onPoint: point, onSelect: select });
const clusterList = new ClusterList(clustering, data, (units) => {
  select(units, "replace");
  byId("selection-tab").focus();
});
const rowTable = data.rows && new RowTable(data, clustering, point);
const searchBox = rowTable && new SearchBox((query) => rowTable.search(query), showFound);
const selectedUnits = () => selected(scene.selection, clustering).units;
const address = new Address(() => ({ q: searchBox?.query, units: writeRanges(selectedUnits()) }), restore);
const tellWidget = linkWidget(clustering, selectedUnits, (units) => select(units, "replace"));
const galleries = Object.entries({ columns, groups })
  .filter(([, own]) => own.length)
  .map(([id, own]) => new Gallery(byId(id), lattice, own, { onPoint: point, onChoose: enlarge }));
const withRows = rowTable && ((work) => rowTable.withAllRows(work));
const extensions = startExtensions({ data, lattice, clustering, select, point, withRows });

// The large map

function showMap() {
  const layer = searchLayer(layers[state.chosen], state.found) ?? state.clusterLayer;
  scene.layer = layer;
  explorer.show({ ...scene });
  showLegend(scene, layer === state.clusterLayer);
}

function showMaps() {
  showMap();
  for (const gallery of galleries) gallery.show(scene);
  for (const extension of extensions) extension.show?.({ ...scene, clusters: clustering.clusters });
}

function choose(index) {
  byId("colour").value = state.chosen = index;
  showMap();
}

function enlarge(layer) {
  choose(layers.indexOf(layer));
  byId("workspace").scrollIntoView();
  byId("colour").focus({ preventScroll: true });
}

function point(unit) {
  for (const view of [explorer, ...galleries, ...extensions]) view.mark?.(unit);
  showTip(explorer, unit, () => aboutUnit(unit));
}

function aboutUnit(unit) {
  const k = clustering.labels[unit];
  const { colour, caption } = clustering.clusters[k];
  const value = shorten(scene.layer.describe(unit), 80);
  return [
    element("p.name", {}, badge(k, colour), shorten(caption, 60)),
    value && element("p", {}, `${shorten(scene.layer.title, 60)}: `, element("b", {}, value)),
    element("p.faint", {}, `Unit ${unit} · ${counted(data.hits[unit], "row")}`),
  ];
}

// Clusters and the selection

function showClusters() {
  const { clusters, labels } = clustering;
  state.clusterLayer = clustering.layer();
  Object.assign(scene, clusterScene(lattice, clustering));
  clusterList.show();
  if (data.groups) showShares(byId("shares"), data.groups, clusters);
  showHeatmap(data.distributions, clusters);
  for (const cell of document.querySelectorAll("[data-row] .place")) {
    const k = labels[data.rows.units[cell.closest("[data-row]").dataset.row]];
    cell.replaceChildren(badge(k, clusters[k].colour));
  }
  showSelection();
  if (searchBox?.query) searchBox.run(); // it may name a cluster
}

function select(units, how) {
  Object.assign(scene, selectionScene(lattice, scene.selection, units, how));
  showTab(scene.selection ? "selection" : "clusters");
  showSelection();
}

function showSelection() {
  const { selection } = scene;
  showMaps();
  clusterList.showMatches(state.found?.counts);
  rowTable?.show(state.found, selection, searchBox.hasFailed);
  address.update();
  tellWidget();
  byId("nothing-selected").hidden = Boolean(selection);
  byId("selected").hidden = !selection;
  if (!selection) return;
  const { units, k, cluster } = selected(selection, clustering);
  const [size, weight] = [data.hits, data.weights].map((amounts) => sum(units.map((unit) => amounts[unit])));
  const title = cluster
    ? cluster.caption
    : units.length > 1
      ? counted(units.length, "unit")
      : `Unit ${units[0]}`;
  rebuild(byId("selection-title"), [cluster && badge(k, cluster.colour), title]);
  byId("selection-words").textContent = cluster && cluster.description !== title ? cluster.description : "";
  const facts = [counted(size, "row"), percent(weight / sum(data.weights), 1), labelLine(data.label, units)];
  byId("selection-size").textContent = facts.filter(Boolean).join(" · ");
  const profile = [data.groups ? [data.groups.distribution] : [], data.distributions]
    .flatMap((distributions) => profileOf(distributions, units))
    .filter(({ own }) => sum(own.totals));
  byId("profile").style.setProperty("--tint", cluster ? css(cluster.colour) : "var(--accent)");
  byId("profile").replaceChildren(...profile.slice(0, state.allCharts ? Infinity : CHARTS_AT_FIRST).map(chart));
  byId("all-charts").hidden = state.allCharts || profile.length <= CHARTS_AT_FIRST;
  byId("all-charts").textContent = `Show all ${profile.length} columns`;
}

function showFound(found) {
  if ((state.found = found)) {
    const { marks, store } = found;
    const [count, among] = [sum(marks), counted(store.size, store.isSample ? "sampled row" : "row")];
    const note = `${count ? WHOLE.format(count) : "None"} of ${among} match${count === 1 ? "es" : ""}.`;
    found.counts = countByUnit(marks, store.units, lattice.size);
    found.layer = matchLayer(`Rows that match “${shorten(searchBox.query, 200)}”`, found.counts, note);
  }
  showSelection();
}

async function restore({ q = "", units = "" }) {
  if (searchBox && q !== searchBox.query) {
    byId("search").value = q;
    await searchBox.run();
  }
  if (units || scene.selection) select(readRanges(units, lattice.size), "replace");
}

// Controls

offerLayers(layers, overview, { Columns: columns.toSorted(byTitle), Groups: groups }, choose);
wireStage(explorer, scene, { onClear: () => select([], "replace"), onTheme: showMaps });
byId("all-charts").onclick = () => {
  state.allCharts = true;
  showSelection();
};
if (rowTable) {
  // A new search is one of the whole map.
  byId("search").addEventListener("input", () => scene.selection && select([], "replace"));
  rowTable.onFault = () => searchBox.run();
}
for (const line of document.querySelectorAll("[data-row]")) {
  const unit = data.rows.units[line.dataset.row];
  line.querySelector("button").onclick = () => {
    select([unit], "replace");
    byId("workspace").scrollIntoView();
  };
}

showClusters();
await address.follow();
document.body.ariaBusy = false;
