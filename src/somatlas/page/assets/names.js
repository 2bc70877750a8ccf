// The names on a map of documents. Finer ones appear as it is zoomed, and none covers another.
//
// A scene has `levels`, coarsest first, each { labels, places }. A place is { unit, label, text, area }.
// During a search it has `lit`, the matches in each unit. Names then give way to those.

const JOINT = " · ";
const NAMED_FROM = 60; // pixels across, from which a region or unit gets its name
const NAMED_UNTIL = 340; // and from which it leaves the room to its parts
const REPEATS_FROM = 170; // pixels between two names that share a word
const SHIFTS = [0, 1, -1, 2, -2].flatMap((down) => [0, 1, -1].map((across) => [across, down]));

function namedLevels({ levels, unit_names: unitNames, unit_words: unitWords }, lattice, hits) {
  const level = (labels, names, anchors) => {
    const [areas, sizes] = [names.map(() => 0), names.map(() => 0)];
    labels.forEach((label, unit) => [areas[label]++, (sizes[label] += hits[unit])]);
    const places = anchors.map((unit, label) => ({ unit, label, text: names[label], area: areas[label] }));
    return { labels, names, places: places.filter(({ text }) => text).sort((a, b) => sizes[b.label] - sizes[a.label]) };
  };
  const units = range(lattice.size);
  const regions = levels.map(({ labels, names }) => level(labels, names, lattice.anchors(labels, names.length)));
  // A unit shows one word: its name, or the next of its words that nothing nearby says.
  const words = unitNames.map((name, unit) => name && [name, ...unitWords[unit].split(", ")].join(JOINT));
  return [...regions, level(units, words, units)];
}

/** Return boxes { x, y, width, height, text }: those of clusters with a `number` and `colour`, others with a `size`. */
function placeNames({ tags, labels, levels, theme, lit }, lattice, { scale, left, top }, width, height) {
  const boxes = [];
  const isFree = (box) =>
    boxes.every(
      (other) =>
        2 * Math.abs(other.x - box.x) >= other.width + box.width + 8 ||
        2 * Math.abs(other.y - box.y) >= other.height + box.height + 4,
    );
  const pixelOf = ({ unit }) => [left + scale * lattice.x[unit], top + scale * lattice.y[unit]];
  const isSeen = ([x, y]) => x > 0 && x < width && y > 0 && y < height;

  /** Put the box near its place, within the frame, and with its middle where `isHome(unit)`. */
  const put = (box, isHome) => {
    const [x, y] = pixelOf(box);
    for (const [across, down] of SHIFTS) {
      box.x = clamp(x + 22 * across, box.width / 2 + 1, width - box.width / 2 - 1);
      box.y = clamp(y + 14 * down, box.height / 2 + 1, height - box.height / 2 - 1);
      const under = lattice.unitAt((box.x - left) / scale, (box.y - top) / scale);
      if ((isHome(under) || !(across || down)) && isFree(box)) return boxes.push(box);
    }
    return false;
  };
  const wordings = (text, most) => [...new Set([text, text.split(JOINT)[0]])].map((own) => shortenWords(own, most));

  const clusters = tags.filter((tag) => isSeen(pixelOf(tag))).sort((a, b) => b.area - a.area);
  for (const tag of clusters) {
    const box = (text) => {
      const wide = text ? 36 + textWidth(text, `600 12px ${theme.font}`) : 24;
      return { ...tag, text, height: 24, width: wide, size: lit ? 12 : 0 };
    };
    const texts = wordings(tag.text, 32).slice(width < 500 && tag.text.includes(JOINT) ? 1 : 0);
    const isOwn = (unit) => labels[unit] === tag.number;
    const fitsElsewhere = (own) => labels.some((_, unit) => isOwn(unit) && isSeen(pixelOf({ unit })) && put({ ...own, unit }, isOwn));
    const named = texts.some((text) => put(box(text), isOwn) || fitsElsewhere(box(text)));
    if (!named && !lit && !put(box(""), isOwn)) put(box(""), () => true);
  }
  let size = 12.5;
  levels.forEach((level, depth) => {
    const [before, ofUnits] = [boxes.length, depth === levels.length - 1];
    const matching = lit && new Set(level.labels.filter((_, unit) => lit[unit]));
    for (const place of level.places) {
      const [across, [x, y]] = [scale * Math.sqrt(place.area), pixelOf(place)];
      if (across < NAMED_FROM || (across > NAMED_UNTIL && !ofUnits) || !isSeen([x, y])) continue;
      if (lit && !matching.has(place.label)) continue;
      // What a name nearby already says is left out.
      const near = boxes.filter((other) => Math.hypot(other.x - x, other.y - y) < REPEATS_FROM);
      const said = near.flatMap((other) => other.text.split(JOINT));
      const fresh = place.text.split(JOINT).filter((word) => !said.includes(word));
      if (!fresh.length) continue;
      wordings(ofUnits ? fresh[0] : fresh.join(JOINT), 30).some((text) => {
        const box = { ...place, text, size, height: size + 3, width: 4 + textWidth(text, `${size}px ${theme.font}`) };
        return box.width < Math.max(1.7 * across, 110) && put(box, (unit) => level.labels[unit] === place.label);
      });
    }
    if (boxes.length > before) size = 11.5;
  });
  return boxes;
}

function svgNames(scene, ...place) {
  const { ink, card } = scene.theme;
  const halo = { stroke: css(card), "stroke-width": 3, "stroke-linejoin": "round", "paint-order": "stroke" };
  const style = { ...halo, "text-anchor": "middle" };
  return placeNames(scene, ...place).map((box) =>
    box.size ? svgText(box.text, box.x, box.y + box.size / 3, box.size, ink, style) : svgTag(box, scene.theme),
  );
}

class NamedExplorer extends Explorer {
  showTags() {
    const name = ({ x, y, text, size, colour }) =>
      element(
        colour ? "b.name" : "span.name",
        { style: { left: `${x}px`, top: `${y}px`, "font-size": `${size}px` } },
        text,
      );
    const boxes = placeNames(this.scene, this.lattice, this.view, this.width, this.height);
    this.tags.replaceChildren(...boxes.map((box) => (box.size ? name : tagElement)(box)));
  }

  /** Bring a unit into the frame, if the map is zoomed in on another part. */
  reveal(unit) {
    if (!this.view) return;
    const [x, y] = this.pixelOf(unit);
    if (x > 0 && x < this.width && y > 0 && y < this.height) return;
    this.centre = [this.lattice.x[unit], this.lattice.y[unit]];
    this.moved();
  }
}
