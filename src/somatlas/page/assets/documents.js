// The page of a map of documents: its state, and the wiring between its parts.

const WORDS_OF_SELECTION = 8;

const data = await unpack(byId("data").textContent);
const { collection, regions } = data;
const lattice = new Lattice(data);
const levels = namedLevels(regions, lattice, data.hits);
const scene = { theme: readTheme(), selection: null, outline: "", levels, drawTags: svgNames };
const state = { chosen: 0, found: null, filters: [], offered: [], clusterLayer: null };

const clustering = new Clustering(data, showClusters);
const [overview, columns] = [data.overview, data.columns].map((own) => own.map(layerOf));
const layers = [null, ...overview, ...columns];
const explorer = new NamedExplorer(byId("map"), lattice, { onPoint: point, onSelect: select });
const clusterList = new ClusterList(clustering, data, inspect);
const library = collection && new Library(data.texts);
const finder = collection && new Finder(collection, library, clustering);
const reader =
  collection &&
  new Reader(collection, library, clustering, {
    onPoint: (unit) => explorer.mark(unit),
    onLocate: locate,
    onTurn: () => address.update(),
  });
const searchBox = collection && new SearchBox(find, showFound);
const selectedUnits = () => selected(scene.selection, clustering).units;
const address = new Address(describeState, restore);
const tellWidget = linkWidget(clustering, selectedUnits, (units) => select(units, "replace"));

// The map

function showMap() {
  const [chosen, { found }] = [layers[state.chosen], state];
  const facet = found && collection.facets.find(({ title, names }) => names && title === chosen?.title);
  scene.layer = searchLayer(facet ? foundClasses(facet, found) : chosen, found) ?? state.clusterLayer;
  explorer.show({ ...scene, lit: found?.counts });
  showLegend(scene, scene.layer === state.clusterLayer);
}

/** Each unit's commonest value among the documents that were found. A tie goes to the commoner among all of them. */
function foundClasses({ title, names, values, lengths }, { marks, counts }) {
  const [tallies, totals] = [range(lattice.size).map(() => new Map()), names.map(() => 0)];
  for (let doc = 0, at = 0; doc < marks.length; at += lengths[doc++]) {
    const tally = marks[doc] && tallies[collection.units[doc]];
    for (const value of tally ? values.subarray(at, at + lengths[doc]) : []) {
      tally.set(value, (tally.get(value) ?? 0) + 1);
      totals[value]++;
    }
  }
  const tops = tallies.map((tally) => [...tally].sort((a, b) => b[1] - a[1] || totals[b[0]] - totals[a[0]])[0]);
  const shares = tops.map((top, unit) => (top ? top[1] / counts[unit] : 0));
  return classLayer({ title, names, classes: tops.map((top) => top?.[0] ?? -1), shares });
}

function point(unit) {
  explorer.mark(unit);
  showTip(explorer, unit, () => aboutUnit(unit));
}

function aboutUnit(unit) {
  const [k, chosen] = [clustering.labels[unit], layers[state.chosen]];
  const { colour, caption } = clustering.clusters[k];
  const matches = state.found ? `, of which ${WHOLE.format(state.found.counts[unit])} found` : "";
  const typical = collection?.units.indexOf(unit) ?? -1;
  return [
    element("p.name", {}, badge(k, colour), shorten(regions.unit_words[unit] || caption, 90)),
    typical >= 0 && element("p", {}, shorten(reader.titleOf(typical), 90)),
    chosen && element("p", {}, `${shorten(chosen.title, 60)}: `, element("b", {}, shorten(chosen.describe(unit), 80))),
    element("p.faint", {}, counted(data.hits[unit], "document") + matches),
  ];
}

/** The clusters' colours, with the largest regions within them set off by a shade. */
function shadedClusters() {
  const layer = clustering.layer();
  const parts = regions.levels[0]?.labels;
  const colourOf = (unit, theme) =>
    mix(layer.colourOf(unit, theme), theme.card, shade(unit) + (theme.card < 0x808080 ? 0.3 : 0));
  const shade = (unit) => 0.12 + (parts ? 0.07 * (parts[unit] % 5) : 0);
  return { ...layer, colourOf, note: `${layer.note} Zoom in for finer names.` };
}

function showClusters() {
  state.clusterLayer = shadedClusters();
  Object.assign(scene, clusterScene(lattice, clustering));
  clusterList.show();
  showSelection();
  if (searchBox?.query) searchBox.run(); // it may name a cluster
}

// The selection, and the documents that are listed

function select(units, how) {
  Object.assign(scene, selectionScene(lattice, scene.selection, units, how));
  showTab(scene.selection || state.found ? "selection" : "clusters");
  showSelection();
}

function inspect(units) {
  select(units, "replace");
  byId("selection-tab").focus();
}

function locate(unit) {
  inspect([unit]);
  explorer.reveal(unit);
}

/** The words that the most documents' units have, counting a unit's first words more. */
function wordsOf(units) {
  const scores = new Map();
  for (const unit of units.filter((own) => regions.unit_words[own])) {
    regions.unit_words[unit].split(", ").forEach((word, rank) => {
      scores.set(word, (scores.get(word) ?? 0) + data.hits[unit] / (rank + 2));
    });
  }
  const best = [...scores].sort((a, b) => b[1] - a[1]).slice(0, WORDS_OF_SELECTION);
  return best.map(([word]) => word).join(", ");
}

/** A link for the cluster and for each region that holds all of these units, and more. */
function linksAbove(units) {
  const captions = clustering.clusters.map(({ caption }) => caption);
  return [{ labels: clustering.labels, names: captions }, ...regions.levels].map(({ labels, names }) => {
    const own = range(lattice.size).filter((unit) => labels[unit] === labels[units[0]]);
    const name = names[labels[units[0]]];
    const holds = name && own.length > units.length && units.every((unit) => labels[unit] === labels[units[0]]);
    return holds && element("button.link", { onclick: () => inspect(own), title: "Select this region" }, name);
  });
}

function showSelection() {
  showMap();
  const [{ selection }, { found }] = [scene, state];
  const { units, k, cluster } = selected(selection, clustering);
  const unnamed = units.some((unit) => data.hits[unit]) ? counted(units.length, "unit") : "No document lies here";
  const title = cluster ? cluster.name || cluster.description : wordsOf(units) || unnamed;
  const all = searchBox?.hasFailed ? "The search is not understood" : found ? "Found" : collection ? "All documents" : "Click a unit on the map";
  rebuild(byId("selection-title"), [cluster && badge(k, cluster.colour), selection ? title : all]);
  rebuild(byId("above"), selection ? linksAbove(units) : []);
  byId("clear").hidden = !selection;

  const size = selection ? sum(units.map((unit) => data.hits[unit])) : (collection?.units.length ?? sum(data.hits));
  const listed = collection && (searchBox.hasFailed ? [] : documentsIn(selection, units.length === 1, found));
  const place = selection && (units.length > 1 ? counted(units.length, "unit") : `unit ${units[0]}`);
  const count = (found ? `${WHOLE.format(listed.length)} of ` : "") + counted(size, "document");
  const order = listed?.length > 1 && (found?.pattern ? "best matches first" : (found || selection) && "most typical first");
  byId("selection-size").textContent = [count, place, labelLine(data.label, units), order].filter(Boolean).join(" · ");
  clusterList.showMatches(found?.counts);
  address.update();
  tellWidget();
  if (!collection) return;
  reader.list(listed, found?.pattern);
  rebuild(byId("timeline"), [timelineOf(collection, listed)]);
  byId("save-rows").textContent = `Download as CSV (${counted(listed.length, "document")})`;
  byId("save-rows").hidden = !listed.length;
  const unplaced = selection || found ? 0 : collection.units.filter((unit) => unit < 0).length;
  byId("unplaced").textContent = `List the ${counted(unplaced, "document")} in no topic`;
  byId("unplaced").hidden = !unplaced;
}

function documentsIn(selection, ofOneUnit, found) {
  const { units, typicality, numbers } = collection;
  const listed = [];
  units.forEach((unit, doc) => (!selection || selection[unit]) && (!found || found.marks[doc]) && listed.push(doc));
  if (!found)
    return ofOneUnit
      ? listed
      : listed.sort(selection ? (a, b) => typicality[b] - typicality[a] : (a, b) => numbers[a] - numbers[b]);
  return listed.sort((a, b) => found.scores[b] - found.scores[a] || typicality[b] - typicality[a]);
}

// Search and filters

async function find(query) {
  return query || state.filters.length ? finder.find(query, state.filters) : null;
}

function showFound(found) {
  if ((state.found = found)) {
    found.counts = countByUnit(found.marks, collection.units, lattice.size);
    const count = sum(found.marks);
    const note = `${count ? WHOLE.format(count) : "None"} of ${counted(finder.size, "document")} found.`;
    const asked = [searchBox.query && `“${searchBox.query}”`, ...state.filters.map(({ text }) => text)];
    const title = `Documents with ${shorten(asked.filter(Boolean).join(", "), 200)}`;
    found.layer = matchLayer(title, found.counts, [note, ...found.notes].join(" "), "document");
  }
  showSelection();
}

/** A new search is one of the whole map. */
function search() {
  Object.assign(scene, selectionScene(lattice, null, [], "replace"));
  showTab(searchBox.query || state.filters.length ? "selection" : "clusters");
  return searchBox.run();
}

function describeState() {
  const filters = state.filters.map((filter) => state.offered.indexOf(filter)).sort((a, b) => a - b);
  const doc = String(reader?.trail.at(-1) ?? "");
  return { q: searchBox?.query, filters: writeRanges(filters), units: writeRanges(selectedUnits()), doc };
}

async function restore({ q = "", filters = "", units = "", doc = "" }) {
  const now = describeState();
  if (searchBox && (q !== now.q || filters !== now.filters)) {
    byId("search").value = q;
    await filterBy(readRanges(filters, state.offered.length).map((i) => state.offered[i]));
  }
  if (units !== describeState().units) select(readRanges(units, lattice.size), "replace");
  if (!reader) return;
  if (/^\d+$/.test(doc) && Number(doc) < finder.size) {
    showTab("selection");
    await (reader.trail.at(-2) === Number(doc) ? reader.back() : reader.open(Number(doc)));
  } else if (reader.trail.length) {
    reader.trail.length = 1;
    reader.back();
  }
}

function filterBy(filters) {
  state.filters = filters;
  const chip = (filter) => {
    const onclick = () => {
      filterBy(filters.filter((other) => other !== filter));
      byId("filter").focus();
    };
    const text = `${shorten(filter.facet.title, 30)}: ${shorten(filter.text, 40)}`;
    return element("button.chip", { onclick, ariaLabel: `Remove the filter ${text}` }, text);
  };
  rebuild(byId("chips"), filters.map(chip));
  return search();
}

function offerFilters() {
  const { offered } = state;
  const option = (filter) =>
    new Option(`${shorten(filter.text, 50)} (${WHOLE.format(filter.size)})`, offered.push(filter) - 1);
  const group = (facet) => element("optgroup", { label: shorten(facet.title, 50) }, ...filtersOf(facet).map(option));
  byId("filter").append(...collection.facets.map(group));
  offerChoice(byId("filter"), (i) => filterBy([...new Set([...state.filters, offered[i]])]));
}

offerLayers(layers, overview, { Columns: columns }, (index) => {
  state.chosen = index;
  showMap();
});
wireStage(explorer, scene, { onClear: () => select([], "replace"), onTheme: showMap });
if (collection) {
  byId("search").oninput = search;
  byId("search").onfocus = () => library.vocabulary();
  if (collection.facets.length) offerFilters();
  byId("save-rows").onclick = () => {
    byId("save-fault").textContent = "";
    reader.save(data).catch((error) => (byId("save-fault").textContent = error.message));
  };
  byId("unplaced").onclick = () => {
    byId("search").value = "som_unit=-1";
    search();
  };
}

showClusters();
await address.follow();
document.body.ariaBusy = false;
