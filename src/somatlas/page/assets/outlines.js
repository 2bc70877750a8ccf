// Coastlines and borders, as outlines.py packs them.

const OUTLINE_STEPS_PER_DEGREE = 100;
const OUTLINE_CREDIT = "Coasts and borders: Natural Earth";

/** Returns the lines of the coasts or of the borders, each a list of [latitude, longitude] in degrees. */
function unpackOutlines({ steps, starts }) {
  const vertices = [];
  let [latitude, longitude] = [0, 0];
  for (let i = 0; i < steps.length; i += 2) {
    latitude += steps[i];
    longitude += steps[i + 1];
    vertices.push([latitude / OUTLINE_STEPS_PER_DEGREE, longitude / OUTLINE_STEPS_PER_DEGREE]);
  }
  return Array.from(starts, (start, i) => vertices.slice(start, starts[i + 1]));
}
