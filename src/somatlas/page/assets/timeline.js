// How some documents are spread over time.

const TIMELINE_BARS = 30;

/** A bar chart of these `documents` by the collection's first column of dates, or null if it has none. */
function timelineOf(collection, documents) {
  const facet = collection.facets.find(({ kind }) => kind === "date");
  const days = facet ? facet.values.filter(Number.isFinite) : [];
  const [first, last] = [Math.floor(smallest(days)), Math.floor(greatest(days))];
  if (!(last > first)) return null;

  const daysPerBar = Math.ceil((last - first + 1) / TIMELINE_BARS);
  const barOf = (day) => Math.floor((day - first) / daysPerBar);
  const [own, all] = [new Uint32Array(barOf(last) + 1), new Uint32Array(barOf(last) + 1)];
  for (const day of days) all[barOf(day)]++;
  for (const doc of documents) if (Number.isFinite(facet.values[doc])) own[barOf(facet.values[doc])]++;
  const most = greatest(own);
  if (!most) return null;

  const describe = (bar) =>
    `From ${spell(first + bar * daysPerBar, facet)}: ${WHOLE.format(own[bar])} of ${counted(all[bar], "document")}`;
  const drawBar = (bar) =>
    element("div", { title: describe(bar) }, element("i", { style: { height: `${(100 * own[bar]) / most}%` } }));
  const peak = describe(own.indexOf(most));
  const caption = [spell(first, facet), `at most ${WHOLE.format(most)} in ${counted(daysPerBar, "day")}`, spell(last, facet)];
  return element(
    "figure.timeline",
    {},
    element("div", { role: "img", ariaLabel: `By ${facet.title}. ${peak}, the most.` }, ...range(own.length).map(drawBar)),
    element("figcaption", {}, ...caption.map((text) => element("span", {}, text))),
  );
}
