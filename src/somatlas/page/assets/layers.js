// A layer colours the map. It has a `title` and a `note`, and answers `colourOf(unit, theme)`, `describe(unit)` and
// `legend(theme)`. A legend is either { stops, ticks } or { entries: [[colour, name], ...] }.

const layerOf = (data) => (data.classes ? classLayer(data) : scaleLayer(data));

function scaleLayer(data) {
  const { title, note, shades, values, ticks, palette } = data;
  const known = values.filter(Number.isFinite);
  const span = greatest(known) - smallest(known);
  return {
    title,
    note,
    colourOf: (unit, theme) => (shades[unit] >= 0 ? shadeOf(theme.palettes[palette], shades[unit]) : theme.blank),
    describe: (unit) => spell(values[unit], data, span / 50),
    legend: (theme) => ({ stops: theme.palettes[palette], ticks }),
  };
}

/** The categories that win most units get a colour, in the column's own order. The smaller its share, the paler. */
function classLayer(data) {
  const { title, note, classes, names, shares } = data;
  const wins = names.map(() => 0);
  for (const own of classes) if (own >= 0) wins[own]++;
  const winners = range(names.length).filter((i) => wins[i]);
  const shown = winners
    .toSorted((a, b) => wins[b] - wins[a])
    .slice(0, CLASS_COLOURS.length)
    .sort((a, b) => a - b);
  const own = new Map(shown.map((i, rank) => [i, CLASS_COLOURS[rank]]));
  const entries = shown.map((i) => [own.get(i), names[i]]);
  if (winners.length > shown.length) entries.push([OTHER_COLOUR, counted(winners.length - shown.length, "other")]);
  const even = 1 / Math.max(2, names.length);
  const strength = (unit) => 0.3 + 0.7 * clamp((shares[unit] - even) / (1 - even), 0, 1) ** 0.7;
  return {
    title,
    note,
    colourOf: (unit, { blank }) =>
      classes[unit] < 0 ? blank : mix(blank, own.get(classes[unit]) ?? OTHER_COLOUR, strength(unit)),
    describe: (unit) => (classes[unit] < 0 ? "no value" : `${names[classes[unit]]} ${percent(shares[unit])}`),
    legend: () => ({ entries }),
    within: (counts) => classLayer({ ...data, classes: Int32Array.from(classes, (own, unit) => (counts[unit] ? own : -1)) }),
  };
}

function matchLayer(title, counts, note, noun = "row") {
  const most = Math.max(1, greatest(counts));
  const shades = Float32Array.from(counts, (count) => (!count ? NaN : most > 1 ? (count - 1) / (most - 1) : 1));
  const ticks = most > 1 ? ["1", "", counted(most, noun)] : ["", "", counted(1, noun)];
  const data = { shades, values: counts, ticks, kind: "number", unit: "", palette: "matches" };
  return scaleLayer({ ...data, title, note });
}

/** A `chosen` colouring stays during a search, on the units that have matches. Their categories get the colours. */
function searchLayer(chosen, found) {
  if (!chosen || !found) return found?.layer ?? chosen;
  const own = chosen.within?.(found.counts) ?? chosen;
  const colourOf = (unit, theme) => (found.counts[unit] ? own.colourOf(unit, theme) : theme.blank);
  return { ...own, note: `${found.layer.title}: ${found.layer.note}`, colourOf };
}

/** How many of the marked items each unit has. */
function countByUnit(marks, units, size) {
  const counts = new Int32Array(size);
  for (let i = 0; i < marks.length; i++) if (marks[i] && units[i] >= 0) counts[units[i]]++;
  return counts;
}

function legendElement(legend) {
  if (legend.entries) {
    const entry = ([value, name]) =>
      element("span.entry", {}, element("i.swatch", { style: { background: css(value) } }), shorten(name, 40));
    return element("div.legend", {}, ...legend.entries.map(entry));
  }
  const ramp = element("i.ramp", { style: { background: gradient(legend.stops) } });
  return element("div.legend.scale", {}, ramp, ...legend.ticks.map((tick) => element("span", {}, tick)));
}
