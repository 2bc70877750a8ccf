// What stands around the large map in every page that has one: its menu, tools, tip, legend and tabs.

/** The parts of a scene that follow from the clusters. */
function clusterScene(lattice, { clusters, labels }) {
  const tag = (unit, number) => {
    const { caption, colour, units } = clusters[number];
    return { unit, number, colour, text: caption, area: units.length };
  };
  const isTangled = lattice.size > 400 && lattice.countBorders(labels) > 0.6 * lattice.size;
  return { labels, borders: lattice.borders(labels), isTangled, tags: lattice.anchors(labels, clusters.length).map(tag) };
}

/** The parts of a scene that follow from the selection, once `units` "replace", "add" to or "toggle" it. */
function selectionScene(lattice, before, units, how) {
  const mask = how !== "replace" && before ? before.slice() : new Uint8Array(lattice.size);
  for (const unit of units) mask[unit] = how === "toggle" ? 1 - mask[unit] : 1;
  return mask.includes(1) ? { selection: mask, outline: lattice.outline(mask) } : { selection: null, outline: "" };
}

/** The list beside the map is the legend of the clusters. */
function showLegend({ layer, theme }, ofClusters) {
  const legend = !ofClusters && legendElement(layer.legend(theme));
  rebuild(byId("legend"), [legend, layer.note && element("p.note", {}, layer.note)]);
}

/** The selected `units`, and the `cluster` with its number `k` if they are exactly one. */
function selected(selection, { clusters, labels }) {
  const units = selection ? range(selection.length).filter((unit) => selection[unit]) : [];
  const k = labels[units[0]];
  const isCluster = clusters[k]?.units.length === units.length && clusters[k].units.every((unit) => selection[unit]);
  return { units, k, cluster: isCluster ? clusters[k] : null };
}

/** Show what `describe()` returns beside a unit, or nothing for unit -1. */
function showTip(explorer, unit, describe) {
  const tip = byId("tip");
  tip.hidden = unit < 0 || !explorer.view;
  if (tip.hidden) return;
  rebuild(tip, describe());
  const [x, y] = explorer.pixelOf(unit);
  const gap = clamp(explorer.view.scale / 2, 8, 24) + 4;
  tip.style.left = `${clamp(x - tip.offsetWidth / 2, 0, explorer.width - tip.offsetWidth)}px`;
  tip.style.top = `${y > tip.offsetHeight + gap ? y - gap - tip.offsetHeight : y + gap}px`;
}

function showTab(name) {
  for (const own of ["clusters", "selection"]) {
    byId(`${own}-tab`).ariaPressed = own === name;
    byId(`${own}-pane`).hidden = own !== name;
  }
}

/** Fill the menu of colourings. `onChoose` gets an index of `layers`, whose first stands for the clusters. */
function offerLayers(layers, overview, groups, onChoose) {
  const option = (layer) => new Option(shorten(layer.title, 60), layers.indexOf(layer));
  byId("colour").append(new Option("Clusters", 0), ...overview.map(option));
  for (const [label, own] of Object.entries(groups)) {
    if (own.length) byId("colour").append(element("optgroup", { label }, ...own.map(option)));
  }
  byId("colour").onchange = () => onChoose(Number(byId("colour").value));
}

function wireStage(explorer, scene, { onClear, onTheme }) {
  const { lattice } = explorer;
  byId("workspace").style.setProperty("--proportion", lattice.width / lattice.height);
  byId("zoom-in").onclick = () => explorer.zoomBy(1.5);
  byId("zoom-out").onclick = () => explorer.zoomBy(1 / 1.5);
  byId("lasso").onclick = () => {
    byId("lasso").ariaPressed = explorer.lassoing = byId("map").classList.toggle("lassoing");
  };
  offerExport(byId("toolbar"), () => [svgFigure([explorer.scene], lattice, explorer), scene.layer.title]);
  for (const name of ["clusters", "selection"]) byId(`${name}-tab`).onclick = () => showTab(name);
  byId("clear").onclick = onClear;
  followLinks();
  keepFocus();
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && scene.selection && !event.target.matches("input[type=search]")) onClear();
  });
  onThemeChange(() => {
    scene.theme = readTheme();
    onTheme();
  });
}
