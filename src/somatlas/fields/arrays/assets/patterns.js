// The page of a field's patterns: a picture for each unit, and the facts about the chosen one.

const LISTED_SAMPLES = 6;
const LISTED_SUCCESSORS = 4;

const field = await unpack(byId("data").textContent);
const { samples } = field;
const sampleNames = samples?.names();
const shown = { view: field.views[0], unit: field.frequency.indexOf(greatest(field.frequency)) };
const tiles = Array.from(field.frequency, (share, unit) =>
  element(
    "button",
    { id: `tile-${unit}`, onclick: () => choosePattern(unit), ariaLabel: `Pattern ${unit}, ${percent(share, 1)}` },
    element("span", {}, element("b", {}, String(unit)), percent(share, 1)),
    shown.view && element("img", { alt: "" }),
  ),
);

function showView(view) {
  shown.view = view;
  tiles.forEach((tile, unit) => (tile.lastChild.src = view.images[unit]));
  const [low, high] = view.ends;
  const ticks = [low, (low + high) / 2, high].map((value) => spell(value, { kind: "number", unit: "" }, high - low));
  byId("scale").hidden = !view.stops.length;
  byId("scale").replaceChildren(
    element("div", { style: { background: gradient(view.stops.map(colour)) } }),
    ...ticks.map((text) => element("span", {}, text)),
  );
  byId("view-note").textContent = view.note;
}

function choosePattern(unit) {
  shown.unit = unit;
  tiles.forEach((tile, other) => (tile.ariaPressed = other === unit));
  byId("large").hidden = !shown.view;
  if (shown.view) Object.assign(byId("large"), { src: shown.view.images[unit], alt: `Pattern ${unit}` });
  byId("chosen-title").textContent = `Pattern ${unit}: ${percent(field.frequency[unit], 1)} of the samples`;
  if (!samples) return;
  const facts = listFacts(unit).flatMap(([term, ...parts]) => [element("dt", {}, term), element("dd", {}, ...parts)]);
  rebuild(byId("facts"), facts);
  drawStrip();
}

/** Returns a term and its content for each fact about a unit. */
function listFacts(unit) {
  const members = range(samples.units.length).filter((i) => samples.units[i] === unit);
  if (!members.length) return [["Samples", "None. It lies between its neighbours."]];
  members.sort((a, b) => samples.distances[a] - samples.distances[b]);
  const typical = members.slice(0, LISTED_SAMPLES).map((i) => sampleNames[i % sampleNames.length]);
  const facts = [
    ["Samples", WHOLE.format(members.length)],
    ["Most typical", typical.join(", ")],
  ];
  if (!samples.isTimed) return facts;
  const ofSeason = (name, i) => `${name} ${percent(samples.bySeason[i * tiles.length + unit])}`;
  if (samples.seasons.length > 1) facts.push(["Share of season", samples.seasons.map(ofSeason).join(", ")]);
  facts.push(["Lasts", `${samples.duration[unit].toFixed(1)} steps on average, and at most ${samples.longest[unit]}`]);
  const successors = linkSuccessors(unit);
  return successors.length ? [...facts, ["Gives way to", ...successors]] : facts;
}

function linkSuccessors(unit) {
  const counts = samples.next.slice(unit * tiles.length, (unit + 1) * tiles.length).with(unit, 0);
  const likeliest = range(tiles.length)
    .filter((other) => counts[other])
    .sort((a, b) => counts[b] - counts[a]);
  const link = (other, i) =>
    element(
      "button.link",
      { id: `successor-${i}`, onclick: () => choosePattern(other) },
      `${other} (${counts[other]} of ${sum(counts)})`,
    );
  return likeliest.slice(0, LISTED_SUCCESSORS).map(link);
}

/** Mark the chosen unit's samples. Of an ensemble, the first member's. */
function drawStrip() {
  const [frame, theme] = [byId("strip"), readTheme()];
  const context = clearedCanvas(frame.firstChild, frame);
  const step = frame.clientWidth / sampleNames.length;
  context.fillStyle = css(theme.blank);
  context.fillRect(0, 0, frame.clientWidth, frame.clientHeight);
  context.fillStyle = css(theme.accent);
  sampleNames.forEach((_, i) => {
    if (samples.units[i] === shown.unit) context.fillRect(i * step, 0, Math.max(step, 0.3), frame.clientHeight);
  });
}

function wireStrip() {
  const frame = byId("strip");
  const sampleAt = ({ offsetX }) =>
    clamp(Math.floor((offsetX / frame.clientWidth) * sampleNames.length), 0, sampleNames.length - 1);
  frame.onpointermove = (event) => {
    const [name, unit] = [sampleNames[sampleAt(event)], samples.units[sampleAt(event)]];
    byId("pointed").textContent = `${name}: ${unit < 0 ? "no value" : `pattern ${unit}`}`;
  };
  frame.onpointerleave = () => (byId("pointed").textContent = "");
  frame.onclick = (event) => samples.units[sampleAt(event)] >= 0 && choosePattern(samples.units[sampleAt(event)]);
  [byId("first").textContent, byId("last").textContent] = [sampleNames[0], sampleNames.at(-1)];
  addEventListener("resize", drawStrip);
  onThemeChange(drawStrip);
}

byId("tiles").style.setProperty("--columns", field.shape[1]);
byId("tiles").append(...tiles);
byId("view").append(...field.views.map(({ title }, i) => element("option", { value: i }, title)));
byId("view").parentElement.hidden = !shown.view;
byId("view").onchange = ({ target }) => {
  showView(field.views[target.value]);
  choosePattern(shown.unit);
};
byId("course").hidden = !samples;
if (samples) wireStrip();
if (shown.view) showView(shown.view);
choosePattern(shown.unit);
followLinks();
document.body.ariaBusy = false;
