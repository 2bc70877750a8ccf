// A colour is one number, 0xBBGGRR, which is how a pixel lies in a canvas's memory.

const colour = (hex) => parseInt(hex.slice(5, 7) + hex.slice(3, 5) + hex.slice(1, 3), 16);
const channels = (value) => [value & 255, (value >> 8) & 255, (value >> 16) & 255];
const css = (value) =>
  `#${channels(value)
    .map((part) => part.toString(16).padStart(2, "0"))
    .join("")}`;
const gradient = (stops) => `linear-gradient(to right, ${stops.map(css)})`;
const colours = (text) => text.split(" ").map(colour);

function mix(from, to, share) {
  let result = 0;
  for (let shift = 0; shift < 24; shift += 8) {
    const start = (from >> shift) & 255;
    result |= Math.round(start + (((to >> shift) & 255) - start) * share) << shift;
  }
  return result;
}

/** The colour at `shade`, from 0 to 1, of a scale through `stops`. */
function shadeOf(stops, shade) {
  const place = clamp(shade, 0, 1) * (stops.length - 1);
  const below = Math.min(Math.floor(place), stops.length - 2);
  return mix(stops[below], stops[below + 1], place - below);
}

// All are light enough for dark figures. Categories have hues of their own, so that none passes for a cluster.
const CLUSTER_COLOURS = colours(
  "#6ea8e6 #f5a95b #6cc59a #e9808a #b39ae3 #e8d062 #5cc6d4 #eba3d0 #bf9a78 #afcf62 " +
    "#8c93d9 #f7c9a3 #a9e0c6 #cf7fb4 #b5d3f2 #c9b04a #84a9a6 #e58d68 #d9c6ee #8fb573",
);
const CLASS_COLOURS = colours("#2f8f9d #e3a02c #8662b8 #cf5b48 #7fae4b #3d6bb3 #dd8fb4 #8c6a4a #8ed0d8 #c9cc6c");
const OTHER_COLOUR = colour("#a3a7ae");
const clusterColour = (k) => mix(CLUSTER_COLOURS[k % 20], 0xffffff, 0.2 * (Math.floor(k / 20) % 3));

const VALUES = colours("#33286f #3a5ba0 #2a8e9d #56bb84 #c3df62 #fdf0a4");
// Amounts rise away from the background, so they run from light to dark by day and the other way by night.
const PALETTES = {
  light: {
    values: VALUES,
    relief: colours("#fbf5e6 #e6cfa0 #c1925c #84523a #3a2222"),
    counts: colours("#dcebf8 #93bfe4 #4a8ac8 #25579f #142c62"),
    matches: colours("#fcd98a #f59e3c #dc5428 #96203a"),
  },
  dark: {
    values: VALUES,
    relief: colours("#352b2c #6f4a3a #ad7f52 #dfc08a #fcf3d9"),
    counts: colours("#25385c #2c5da3 #4f92d2 #9ac6ec #e6f3fd"),
    matches: colours("#8a4630 #d9662c #f7a83f #fdeaa0"),
  },
};

/** The colours that the style sheet has chosen for now. */
function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const named = ["card", "ink", "faint", "blank", "border", "accent"].map((name) => [name, colour(read(name))]);
  return { ...Object.fromEntries(named), palettes: PALETTES[read("mode")], font: style.fontFamily };
}

/** Pictures are saved for paper and slides, so they are light whatever the screen is. */
function readLightTheme() {
  document.documentElement.classList.add("light");
  const theme = readTheme();
  document.documentElement.classList.remove("light");
  return theme;
}

const onThemeChange = (show) => matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
