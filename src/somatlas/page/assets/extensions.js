// The sections that a field adds to the page of a map. Each is an `Extension` of content.py, and has a script of its own.

const extensionMakers = new Map();

/**
 * Register the script of the extension `name`. Once the page's data is unpacked, it calls `make(own, atlas)`.
 *
 * `own` is the extension's data. `atlas` has the page's `data`, `lattice` and `clustering`, and
 *   select(units, how)   to "replace", "add" to or "toggle" the selection;
 *   point(unit)          to mark a unit in every map, or none with -1;
 *   withRows(work)       to run `work(store)` on a `RowStore` of all rows at hand, unless the page has no rows.
 * `make` returns an object that may have
 *   show(scene)          called at first, and when the clusters, the selection, the search or the theme change. A scene
 *                        has the `theme`, the `clusters`, each unit's `labels`, the `selection` as a mask of the units
 *                        or null, and `borders` and `outline` for a `MapView`;
 *   mark(unit)           called when a unit is pointed at.
 */
function registerExtension(name, make) {
  extensionMakers.set(name, make);
}

const startExtensions = (atlas) => [...extensionMakers].map(([name, make]) => make(atlas.data.extensions[name], atlas));
