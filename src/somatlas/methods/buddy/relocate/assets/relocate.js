// Puts the page of a plan together. Everything on it shows one stage, and one site may be chosen.

const plan = new Plan(await unpack(byId("data").textContent));
const farReach = plan.reachOf(0.95);
const rampEnds = [`Demand, by its ${plan.measure}: 0`, `${plan.service(Number(farReach.toPrecision(2)))}+`];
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
  showKeys();
  showTip();
  showCharts();
  byId("step").value = stage.step ?? state.planned;
  byId("step-text").textContent = stage.isPlain ? "Plain rule" : `${stage.order.length} of ${counted(plan.counts.at(-1), plan.noun)}`;
  byId("verdict").textContent = verdictOn(stage);
  const pressed = stage.isPlain ? "plain" : stage.step ? "plan" : "before";
  for (const name of ["before", "plan", "plain"]) byId(`show-${name}`).ariaPressed = String(name === pressed);
  const when = stage.isPlain ? "where the plain rule puts the sites" : `after ${counted(stage.order.length, plan.noun)}`;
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
    return tile(title, plan.service(is), stage.step === 0 ? "as the sites are" : `${plan.service(was)} before`, pill);
  };
  const dead = (each) => range(plan.size).filter((site) => plan.markOf(each, site) === "dead").length;
  const moved = `${WHOLE.format(plan.count(stage, "move"))} of ${WHOLE.format(plan.sites.free.length)}`;
  byId("tiles").replaceChildren(
    compared(`Mean ${plan.measure} to a site`, stage.mean, before.mean),
    compared(`Longest ${plan.measure}`, stage.longest, before.longest),
    plan.isMovesOnly
      ? tile("Sites moved", moved, `${plan.distance(stage.travel)} in all`)
      : tile("Sites changed", WHOLE.format(stage.order.length), describeChanges(stage)),
    before.unserved || plan.plans.some(({ unserved }) => unserved)
      ? tile("Unserved demand", amount(stage.unserved), `${amount(before.unserved)} before`)
      : tile("Sites that serve nothing", WHOLE.format(dead(stage)), `${WHOLE.format(dead(before))} before`),
  );
}

function describeChanges(stage) {
  const count = (action) => plan.count(stage, action);
  const parts = Object.entries({ open: "added", close: "closed", move: "moved" })
    .filter(([action]) => count(action))
    .map(([action, word]) => `${WHOLE.format(count(action))} ${word}`);
  return parts.join(", ") || "as the sites are";
}

function verdictOn(stage) {
  const { length, gains, travels } = plan;
  const { step } = stage;
  if (stage.isPlain) return "This is where the rule alone puts the sites.";
  if (!length) return `No move was found that shortens the mean ${plan.measure}.`;
  if (!step) return "These are the sites as they are.";
  const title = step === length ? "The whole plan" : `The ${plan.isThrifty ? "first" : "plan for"} ${counted(stage.order.length, plan.noun)}`;
  const effect = `${gains[step] < 0 ? "a loss" : "a gain"} of ${plan.service(Math.abs(gains[step]))}`;
  const cost = plan.isMovesOnly ? `for ${plan.distance(travels[step])} moved` : `with ${describeChanges(stage)}`;
  if (plan.servesUnequally) return `${title}: ${effect}, ${cost}. It leaves ${stage.unserved ? amount(stage.unserved) : "nothing"} unserved.`;
  const isPart = step < length && gains[step] > 0 && gains[length] > 0;
  const share = isPart ? ` That is ${percent(gains[step] / gains[length])} of the whole plan's gain.` : "";
  return `${title}: ${effect}, ${cost}.${share}`;
}

function showCharts() {
  const stepAt = drawGains(byId("gains"), plan, state.stage);
  byId("gains-text").textContent = `The cut in mean ${plan.measure}, against the ${plan.isThrifty ? "distance moved" : `number of ${plan.noun}s`}.`;
  if (plan.servesUnequally) byId("gains-text").append(" Dashed: the share that is unserved, and so not in that mean.");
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
  const [title, ...lines] = found.site !== undefined ? aboutSite(found.site) : aboutPlace(found);
  tip.replaceChildren(element("b", {}, title), ...lines.filter(Boolean).map((line) => element("div", {}, line)));
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
  tip.style.left = beside(x, tip.offsetWidth, frame.clientWidth);
  tip.style.top = beside(y, tip.offsetHeight, frame.clientHeight);
}

function aboutPlace({ dot, candidate }) {
  if (candidate === undefined) return aboutDot(dot);
  const { names, places } = plan.candidates;
  const [name, where] = [names?.()[candidate], plan.coordinatesOf(places, candidate)];
  const title = name ? `Candidate: ${name}` : "Candidate";
  if (dot === undefined) return [title, where];
  return [...aboutDot(dot), title, where !== plan.coordinatesOf(plan.dots.places, dot) && where];
}

function aboutDot(dot) {
  const { stage } = state;
  const way = ({ distances, nearest, shortfalls }) => {
    if (nearest[dot] < 0) return "Unserved";
    const rest = shortfalls?.[dot] ? `; ${percent(shortfalls[dot])} unserved` : "";
    return `${plan.service(distances[dot])} from ${plan.nameOf(nearest[dot])}${rest}`;
  };
  return [
    plan.dots.names?.()[dot] || "Demand",
    plan.coordinatesOf(plan.dots.places, dot),
    plan.weight !== null && !plan.sampled && `${plan.weight}: ${amount(plan.dots.weights[dot])}`,
    way(stage),
    way(stage) !== way(plan.before) && `Before: ${way(plan.before)}`,
  ];
}

function aboutSite(site) {
  const { stage } = state;
  const action = plan.actionOf(stage, site);
  const [home, end] = [plan.before, stage].map(({ ends }) => plan.coordinatesOf(ends, site));
  const goal = stage.near?.()[site] ? `${plan.goalOf(stage, site)} (${end})` : end;
  const change = {
    stay: `${plan.sites.free[site] ? "Stays" : "Fixed"} at ${home}`,
    move: `Moves ${plan.distance(stage.moved[site])} from ${home} to ${goal}`,
    open: `Opens: ${goal}`,
    close: `Closes at ${home}`,
  };
  const service = ({ loads, means }) =>
    loads[site] ? `${amount(loads[site])} at a mean of ${plan.service(means[site])}` : "nothing";
  return [
    plan.nameOf(site),
    change[action],
    action !== "close" && `Serves ${service(stage)}`,
    stage.capacities?.[site] >= 0 && `Capacity: ${amount(stage.capacities[site])}`,
    stage.step !== 0 && action !== "open" && `Before: ${service(plan.before)}`,
  ];
}

function showKeys() {
  byId("keys").replaceChildren(...listMarks(plan, state.stage).map(makeKey));
}

function savePicture() {
  const { stage } = state;
  const change = stage.step === 0 ? "" : ` (${plan.service(plan.before.mean)} before)`;
  const figures = [
    stage.isPlain ? "The plain rule" : stage.step ? `The plan: ${describeChanges(stage)}` : "The sites as they are",
    `Mean ${plan.measure}: ${plan.service(stage.mean)}${change}`,
    ...(stage.unserved ? [`Unserved: ${amount(stage.unserved)}`] : []),
  ];
  drawPicture(planMap, figures, rampEnds).toBlob((picture) => download("plan.png", picture));
}

function showShortcuts() {
  const link = (share) => {
    const step = share < 1 ? plan.stepsFor(share) : plan.length;
    return element("button.link", { onclick: () => goTo(step), title: counted(plan.counts[step], plan.noun) }, percent(share));
  };
  const links =
    plan.length > 1 && plan.gains.at(-1) > 0 && !plan.servesUnequally ? [element("span.faint", {}, "Go to a share of the gain:"), ...[0.5, 0.8, 0.95, 1].map(link)] : [];
  byId("shortcuts").replaceChildren(...links);
}

function showRamp() {
  const background = gradient(readTheme().palettes.matches);
  byId("ramp").replaceChildren(
    element("span", {}, rampEnds[0]),
    element("i", { style: { background } }),
    element("span", {}, rampEnds[1]),
  );
  showKeys();
  planMap.draw();
}

Object.assign(byId("step"), {
  max: plan.length,
  disabled: !plan.length,
  oninput: () => goTo(byId("step").valueAsNumber),
});
byId("show-before").onclick = () => goTo(0);
Object.assign(byId("show-plan"), { disabled: !plan.length, onclick: () => goTo(state.planned) });
Object.assign(byId("show-plain"), { hidden: !plan.plain, onclick: () => show(plan.plainStage()) });
byId("ordering").hidden = !plan.thrifty || !plan.length;
byId("credit").textContent = plan.outlines ? OUTLINE_CREDIT : "";
const onlyCloses = plan.length && plan.count(state.stage, "close") === state.stage.order.length;
byId("question").textContent = onlyCloses ? "What does closing cost?" : `How many ${plan.noun}s are worth it?`;
byId("zoom-in").onclick = () => planMap.zoomBy(1.6);
byId("zoom-out").onclick = () => planMap.zoomBy(1 / 1.6);
byId("zoom-fit").onclick = () => planMap.fit();
byId("save-picture").onclick = savePicture;
byId("save-moves").onclick = () => saveCsv(`${plan.isThrifty ? "first" : "best"}-${state.stage.order.length}-${plan.noun}s.csv`, siteTable.lines(), plan);
byId("order").onchange = () => {
  const count = plan.counts[state.planned];
  plan.rankBy(byId("order").selectedIndex);
  state.planned = plan.counts.findIndex((each) => each >= count);
  byId("step").max = plan.length;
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
