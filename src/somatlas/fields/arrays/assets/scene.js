// A raster's pixels, in their own colours and in their clusters', linked to the map's selection.

const SCENE_VEIL = 205; // the opacity, of 255, of what covers a pixel that is not selected

registerExtension("scene", (own, atlas) => {
  const [height, width] = own.shape;
  const [inColours, inClusters] = ["scene-colours", "scene-clusters"].map((id) =>
    Object.assign(byId(id), { width, height }),
  );
  const photo = element("img", { src: own.image });
  let latest = null;

  /** Give each pixel the colour and the opacity that `styleOf(unit)` returns. Nodata stays clear. */
  function paint(canvas, styleOf) {
    const styles = range(atlas.lattice.size).map(styleOf);
    const bySlot = Uint32Array.from([[0, 0], ...styles], ([value, opacity]) => value | (opacity << 24));
    const image = new ImageData(width, height);
    const pixels = new Uint32Array(image.data.buffer);
    for (let i = 0; i < pixels.length; i++) pixels[i] = bySlot[own.slots[i]];
    canvas.getContext("2d").putImageData(image, 0, 0);
  }

  function show(scene) {
    latest = scene;
    const { theme, clusters, labels, selection } = scene;
    const isLit = (unit) => !selection || selection[unit];
    paint(inClusters, (unit) => [clusters[labels[unit]].colour, isLit(unit) ? 255 : 255 - SCENE_VEIL]);
    paint(inColours, (unit) => [theme.card, isLit(unit) ? 0 : SCENE_VEIL]);
    const context = Object.assign(inColours.getContext("2d"), { globalCompositeOperation: "destination-over" });
    if (photo.complete) context.drawImage(photo, 0, 0);
    const entry = ({ colour }, k) =>
      element("span", {}, element("span.swatch", { style: { background: css(colour) } }), nameCluster(k));
    byId("scene-legend").replaceChildren(...clusters.map(entry));
  }

  function nameCluster(k) {
    return `${k}: ${shortenWords(latest.clusters[k].caption, 40)}`;
  }

  function unitAt({ target, offsetX, offsetY }) {
    const col = clamp(Math.floor((offsetX / target.clientWidth) * width), 0, width - 1);
    const row = clamp(Math.floor((offsetY / target.clientHeight) * height), 0, height - 1);
    return own.slots[row * width + col] - 1;
  }

  function point(unit) {
    byId("scene-pointed").textContent = unit < 0 ? "" : `Unit ${unit}, in cluster ${nameCluster(latest.labels[unit])}`;
    atlas.point(unit);
  }

  function selectCluster(event) {
    const [unit, { labels }] = [unitAt(event), latest];
    const units = range(labels.length).filter((other) => unit >= 0 && labels[other] === labels[unit]);
    const isOnlySelection = latest.selection?.[unit] && sum(latest.selection) === units.length;
    atlas.select(isOnlySelection ? [] : units, event.shiftKey ? "add" : "replace");
  }

  for (const canvas of [inColours, inClusters]) {
    canvas.onpointermove = (event) => point(unitAt(event));
    canvas.onpointerleave = () => point(-1);
    canvas.onclick = selectCluster;
  }
  photo.onload = () => latest && show(latest);
  byId("scene").style.setProperty("--scene-proportion", width / height);
  return { show };
});
