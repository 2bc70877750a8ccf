// The two charts: the gain against the number of changes or the distance moved, and the share of the demand within each distance.

const CHART_EDGES = { left: 46, right: 12, top: 8, bottom: 20 };
const REACH_BINS = 120;

/** Axes from 0 that fill `frame`. Each is { most, least, text }. Returns the scales, and `finish` for the marks. */
function axesIn(frame, across, up) {
  const [width, height] = [frame.clientWidth, frame.clientHeight];
  const { left, right, top, bottom } = CHART_EDGES;
  const low = up.least ?? 0;
  const x = (value) => left + (value / across.most) * (width - left - right);
  const y = (value) => height - bottom - ((value - low) / (up.most - low)) * (height - top - bottom);
  const ticks = (least, most, count) => {
    const step = roundStep((most - least) / count);
    const first = Math.ceil(least / step);
    return range(Math.floor(most / step + 1e-9) - first + 1).map((i) => (first + i) * step + 0);
  };
  const label = (text, attributes) => svgElement("text", attributes, [text]);
  const grid = [
    ...ticks(low, up.most, height > 200 ? 3 : 2).flatMap((value) => [
      svgElement("path", { class: "grid", d: `M${left} ${y(value)}H${width - right}` }),
      label(up.text(value), { x: left - 7, y: y(value) + 4, "text-anchor": "end" }),
    ]),
    ...ticks(0, across.most, width < 360 ? 1.6 : 2.4).map((value) =>
      label(across.text(value), {
        x: x(value),
        y: height - 4,
        "text-anchor": x(value) > width - 30 ? "end" : "middle",
      }),
    ),
  ];
  const line = (points) => points.map(([a, b], i) => `${i ? "L" : "M"}${x(a).toFixed(1)} ${y(b).toFixed(1)}`).join("");
  const filled = (points) => [
    svgElement("path", { class: "area", d: `${line(points)}V${y(0)}H${x(0)}z` }),
    svgElement("path", { class: "line", d: line(points) }),
  ];
  const finish = (title, marks) =>
    frame.replaceChildren(svgElement("svg", { width, height, role: "img", "aria-label": title }, [...grid, ...marks]));
  return { x, y, line, filled, label, finish };
}

/** Draws the curve, and returns a function from a pixel across to the step that is nearest. */
function drawGains(frame, plan, stage) {
  const start = plan.before.mean || 1;
  const points = plan.gains.map((gain, step) => [(plan.isThrifty ? plan.travels : plan.counts)[step], gain / start]);
  const rule = plan.plain ?? { travel: 0, moved: [], mean: start };
  const plain = [plan.isThrifty ? rule.travel : rule.moved.filter(Boolean).length, 1 - rule.mean / start];
  const [travel, gain] = points.at(-1);
  // The rule's own result is marked unless it would squeeze the curve into a corner.
  const marksPlain = plan.plain && (!plan.length || (plain[0] <= 2.5 * travel && plain[1] >= -gain));
  const count = (value) => (Number.isInteger(value) ? WHOLE.format(value) : "");
  const stages = plan.servesUnequally ? [plan.start, ...plan.plans] : [];
  const unserved = stages.map((each, step) => [plan.counts[step], each.unserved / plan.total]);
  const shown = [...points, ...unserved, ...(marksPlain ? [plain] : [])];
  const extreme = (pick, axis) => shown.reduce((found, point) => pick(found, point[axis]), 0);
  const { x, y, line, filled, label, finish } = axesIn(
    frame,
    { most: 1.02 * extreme(Math.max, 0) || 1, text: plan.isThrifty ? (value) => plan.distance(value) : count },
    {
      most: 1.08 * extreme(Math.max, 1) || 0.01,
      least: 1.08 * extreme(Math.min, 1),
      text: (value) => `${Number((100 * value).toPrecision(3))}%`,
    },
  );
  const circle = (kind, [a, b], r) => svgElement("circle", { class: kind, cx: x(a), cy: y(b), r });
  const step = stage.step ?? 0;
  const underCurve = plain[1] < (points.find(([length]) => length >= plain[0]) ?? points.at(-1))[1];
  const below = y(plain[1]) < 24 || (underCurve && y(plain[1]) < frame.clientHeight - 50);
  const onLeft = x(plain[0]) > (below ? frame.clientWidth - 80 : 120);
  const naming = {
    x: x(plain[0]) + (onLeft ? 4 : -4),
    y: y(plain[1]) + (below ? 17 : -9),
    "text-anchor": onLeft ? "end" : "start",
  };
  finish(`The gain against the ${plan.isThrifty ? "distance moved" : `number of ${plan.noun}s`}`, [
    svgElement("path", { class: "line rest", d: line(points.slice(step)) }),
    ...filled(points.slice(0, step + 1)),
    svgElement("path", { class: "line unserved", d: line(unserved) }),
    ...(points.length > 60 ? [] : points.map((point, i) => circle(i > step ? "dot rest" : "dot", point, 2.4))),
    ...(marksPlain ? [circle("other", plain, 3.5), label("Plain rule", naming)] : []),
    ...(stage.isPlain && !marksPlain ? [] : [circle("now", stage.isPlain ? plain : points[step], 6)]),
  ]);
  const apart = (i, pixel) => Math.abs(x(points[i][0]) - pixel);
  return (pixel) => range(points.length).reduce((best, i) => (apart(i, pixel) < apart(best, pixel) ? i : best));
}

/** Draws the curves, and returns the words for the distance at a pixel across, or else for a round one. */
function drawReach(frame, plan, stage, reach) {
  const most = REACH_BINS * roundStep(reach / 40);
  const curves = [plan.before, stage].map((each) => plan.sharesWithin(each, most, REACH_BINS));
  const [before, after] = curves.map((shares) =>
    Array.from(shares, (share, bin) => [(bin * most) / REACH_BINS, share]),
  );
  const { x, line, filled, finish } = axesIn(
    frame,
    { most, text: (value) => plan.service(value) },
    { most: 1, text: (share) => percent(share) },
  );
  const rule = svgElement("path", { class: "line rest", "stroke-dasharray": "3 3" });
  const old = svgElement("path", { class: "line rest", d: line(before) });
  finish("The share of the demand within each distance of a site", [old, ...filled(after), rule]);
  const usual = (REACH_BINS * roundStep(plan.before.mean * 1.6 || most)) / most;
  return (pixel) => {
    const wanted = pixel === undefined ? usual : (REACH_BINS * (pixel - x(0))) / (x(most) - x(0));
    const bin = clamp(Math.round(wanted), 1, REACH_BINS);
    const [[distance, was], [, is]] = [before[bin], after[bin]];
    rule.setAttribute("d", line([0, 1].map((share) => [distance, share])));
    const change = stage.step === 0 ? "" : `, against ${percent(was)} before`;
    return `${percent(is)} of the demand is within ${plan.service(distance)} of ${plan.sites.capacities ? "its" : "a"} site${change}.`;
  };
}
