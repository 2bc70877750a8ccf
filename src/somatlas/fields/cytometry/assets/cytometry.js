// The sections of a map of cells. Each is drawn when it comes into view, so that the map above stays quick.

registerExtension("cytometry", (own, atlas) => {
  const menu = byId("star-marker");
  menu.append(new Option("Stars", -1), ...own.markers.map((marker, j) => new Option(shorten(marker, 40), j)));
  const drawers = {
    medians: startMedians(own, atlas),
    stars: (scene, room) => starsFigure(own, atlas.data.hits, scene, Number(menu.value), room),
    scatter: byId("scatter") && startScatter(own, atlas.data.rows),
  };
  const unitsAt = { medians: (k) => scene.clusters[k].units, stars: (unit) => [unit] };
  let scene;

  const startSection = ([id, draw]) => {
    const [section, frame] = [byId(id), byId(id).querySelector(".figure")];
    const state = { isStale: true, isNear: false };
    const refresh = (now) => {
      if (!scene || !state.isStale || !(now || state.isNear || !frame.firstChild)) return;
      frame.replaceChildren(draw(scene, frame.clientWidth));
      state.isStale = false;
    };
    const outdate = () => {
      state.isStale = true;
      refresh(false);
    };
    const onView = (entries) => refresh((state.isNear = entries.at(-1).isIntersecting));
    new IntersectionObserver(onView, { rootMargin: "200px" }).observe(section);
    addEventListener("beforeprint", () => refresh(true));
    section.onchange = outdate;
    frame.onclick = ({ target, ctrlKey, metaKey }) => {
      const index = target.closest("[data-index]")?.dataset.index;
      if (index) atlas.select(unitsAt[id](Number(index)), ctrlKey || metaKey ? "toggle" : "replace");
    };
    offerExport(section, () => [draw({ ...scene, theme: readLightTheme() }, 1200), id]);
    return outdate;
  };
  const sections = Object.entries(drawers)
    .filter(([, draw]) => draw)
    .map(startSection);

  return {
    show(shown) {
      scene = shown;
      for (const outdate of sections) outdate();
    },
  };
});
