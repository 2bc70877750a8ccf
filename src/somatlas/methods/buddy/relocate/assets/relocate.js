// Puts the page of a plan together. Everything on it shows one stage, and one site may be chosen.

const plan = new Plan(await unpack(byId("data").textContent));
const farReach = plan.reachOf(0.95);
const state = { stage: plan.stageAt(plan.length, plan.before), chosen: -1, planned: plan.length };
const planMap = new PlanMap(byId("map"), plan, farReach, { onPoint: showTip, onChoose: choose });
const siteTable = new SiteTable(plan, (site) => {
  choose(site);
  if (site < 0) return;
  planMap.visit(site);
  byId("workspace").scrollIntoView({ block: "nearest", behavior: "smooth" });
});

function goTo(step) {
  if (step === state.stage.step) return;
  state.planned = step || state.planned;
  show(plan.stageAt(step, state.stage));
}

function choose(site) {
  state.chosen = site;
  planMap.show(state.stage, site);
  siteTable.show(state.stage, site);
}

function show(stage) {
  state.stage = stage;
  choose(state.chosen);
  showTiles(stage);
  showCharts();
  byId("step").value = stage.step ?? state.planned;
  byId("step-text").textContent = stage.isPlain ? "Plain rule" : `${stage.step} of ${counted(plan.length, "move")}`;
  byId("verdict").textContent = verdictOn(stage);
  const pressed = stage.isPlain ? "plain" : stage.step ? "plan" : "before";
  for (const name of ["before", "plan", "plain"]) byId(`show-${name}`).ariaPressed = String(name === pressed);
  const when = stage.isPlain ? "where the plain rule puts the sites" : `after ${counted(stage.step, "move")}`;
  byId("table-text").textContent = `A load is ${plan.weight ?? "the number of points"} served, before and ${when}.`;
  byId("save-moves").disabled = !stage.step;
}

function showTiles(stage) {
  const { before } = plan;
  const tile = (title, figure, note, pill) =>
    element(
      "div.card.tile",
      {},
      element("span.note", {}, title),
      element("b", {}, figure, pill),
      element("span.note", {}, note),
    );
  const compared = (title, is, was) => {
    const change = is / was - 1;
    const words = `${change < 0 ? "−" : "+"}${percent(Math.abs(change), 1)}`;
    const pill = Math.abs(change) >= 5e-4 && was > 0 && element(`span.pill.${change < 0 ? "good" : "fair"}`, {}, words);
    return tile(title, plan.distance(is), stage.step === 0 ? "as the sites are" : `${plan.distance(was)} before`, pill);
  };
  const dead = ({ loads }) => loads.filter((load) => !load).length;
  const moved = stage.step ?? stage.moved.filter(Boolean).length;
  byId("tiles").replaceChildren(
    compared("Mean distance to a site", stage.mean, before.mean),
    compared("Longest distance", stage.longest, before.longest),
    tile(
      "Sites moved",
      `${WHOLE.format(moved)} of ${WHOLE.format(plan.size)}`,
      `${plan.distance(stage.travel)} in all`,
    ),
    tile("Sites that serve nothing", WHOLE.format(dead(stage)), `${WHOLE.format(dead(before))} before`),
  );
}

function verdictOn({ step, isPlain }) {
  const { length, gains, travels } = plan;
  if (isPlain) return "This is where the rule alone puts the sites.";
  if (!length) return "No move was found that shortens the mean distance.";
  if (step === length)
    return `The whole plan gains ${plan.distance(gains[step])} for ${plan.distance(travels[step])} moved.`;
  const [site, gain] = [plan.moves.sites[step], gains[step + 1] - gains[step]];
  const shares = `${percent(Math.max(0, gains[step] / gains[length]))} of the gain for ${percent(travels[step] / travels[length])}`;
  const effect = gain > 0 ? `gains ${plan.distance(gain)}` : "pays only with the moves after it";
  const next = `Next, ${shorten(plan.nameOf(site), 30)} moves ${plan.distance(plan.sites.moved[site])} and ${effect}.`;
  return step ? `${shares} of the distance. ${next}` : next;
}

function showCharts() {
  const stepAt = drawGains(byId("gains"), plan, state.stage);
  const across = (event) => event.clientX - event.currentTarget.getBoundingClientRect().left;
  byId("gains").onpointerdown = byId("gains").onpointermove = (event) => event.buttons && goTo(stepAt(across(event)));
  const wordsAt = drawReach(byId("reach"), plan, state.stage, farReach);
  byId("reach").onpointermove = (event) => (byId("reach-text").textContent = wordsAt(across(event)));
  byId("reach-text").textContent = wordsAt();
}

function showTip(found, x, y) {
  const [tip, frame] = [byId("tip"), byId("map")];
  frame.classList.toggle("pointing", Boolean(found));
  if ((tip.hidden = !found)) return;
  const [title, ...lines] = found.site === undefined ? aboutDot(found.dot) : aboutSite(found.site);
  tip.replaceChildren(element("b", {}, title), ...lines.filter(Boolean).map((line) => element("div", {}, line)));
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
  tip.style.left = beside(x, tip.offsetWidth, frame.clientWidth);
  tip.style.top = beside(y, tip.offsetHeight, frame.clientHeight);
}

function aboutDot(dot) {
  const { stage } = state;
  const way = ({ distances, nearest }) => `${plan.distance(distances[dot])} from ${plan.nameOf(nearest[dot])}`;
  return [
    plan.dots.names?.()[dot] || "Demand",
    plan.weight !== null && !plan.sampled && `${plan.weight}: ${amount(plan.dots.weights[dot])}`,
    way(stage),
    way(stage) !== way(plan.before) && `Before: ${way(plan.before)}`,
  ];
}

function aboutSite(site) {
  const { stage } = state;
  const rank = plan.ranks[site];
  const move = `Move ${rank}${rank > stage.step ? ", not made yet" : ""}: ${plan.distance(plan.sites.moved[site])}`;
  const planned = rank === Infinity ? "Stays" : `${move}, to ${plan.goalOf(site)}`;
  const service = ({ loads, means }) =>
    loads[site] ? `${amount(loads[site])} at a mean of ${plan.distance(means[site])}` : "nothing";
  return [
    plan.nameOf(site),
    !plan.sites.free[site] ? "Fixed" : stage.isPlain ? `Moves ${plan.distance(stage.moved[site])}` : planned,
    `Serves ${service(stage)}`,
    stage.step !== 0 && `Before: ${service(plan.before)}`,
  ];
}

function showShortcuts() {
  const link = (share) => {
    const step = share < 1 ? plan.stepsFor(share) : plan.length;
    return element("button.link", { onclick: () => goTo(step), title: counted(step, "move") }, percent(share));
  };
  const links =
    plan.length > 1 ? [element("span.faint", {}, "Go to a share of the gain:"), ...[0.5, 0.8, 0.95, 1].map(link)] : [];
  byId("shortcuts").replaceChildren(...links);
}

function showRamp() {
  const background = gradient(readTheme().palettes.matches);
  const ends = ["Demand, by its distance: 0", `${plan.distance(Number(farReach.toPrecision(2)))}+`];
  byId("ramp").replaceChildren(
    element("span", {}, ends[0]),
    element("i", { style: { background } }),
    element("span", {}, ends[1]),
  );
  planMap.draw();
}

Object.assign(byId("step"), {
  max: plan.length,
  disabled: !plan.length,
  oninput: () => goTo(byId("step").valueAsNumber),
});
byId("show-before").onclick = () => goTo(0);
Object.assign(byId("show-plan"), { disabled: !plan.length, onclick: () => goTo(state.planned) });
byId("show-plain").onclick = () => show(plan.plainStage());
byId("zoom-in").onclick = () => planMap.zoomBy(1.6);
byId("zoom-out").onclick = () => planMap.zoomBy(1 / 1.6);
byId("zoom-fit").onclick = () => planMap.fit();
byId("save-picture").onclick = () => planMap.canvas.toBlob((picture) => download("plan.png", picture));
byId("save-moves").onclick = () => saveCsv(`best-${state.stage.step}-moves.csv`, siteTable.lines(), plan);
byId("order").onchange = () => {
  plan.rankBy(byId("order").selectedIndex);
  showShortcuts();
  show(plan.stageAt(state.planned, state.stage));
};
addEventListener("keydown", ({ key }) => key === "Escape" && choose(-1));
onThemeChange(showRamp);
followLinks();
showRamp();
showShortcuts();
show(state.stage);
for (const chart of ["gains", "reach"]) new ResizeObserver(showCharts).observe(byId(chart));
document.body.ariaBusy = "false";
