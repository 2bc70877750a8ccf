import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

import js from "@eslint/js";
import { analyze } from "eslint-scope";
import { parse } from "espree";
import globals from "globals";

// These scripts were written before ESLint was set up, and are not checked. Add no file to the list.
const UNCHECKED = {
  "src/somatlas/methods/buddy/relocate/assets": [
    "relocate-charts", "relocate-map", "relocate-plan", "relocate-projection", "relocate-table", "relocate",
  ],
  "src/somatlas/methods/tree/atlas/assets": [
    "tree-drawing", "tree-figures", "tree-inspector", "tree-model", "tree-scatter", "tree",
  ],
  "src/somatlas/page/assets": [
    "atlas", "cluster-list", "clustering", "colours", "documents", "dom", "explorer", "export", "finder", "gallery",
    "lattice", "layers", "library", "map-view", "names", "profile", "reader", "rows", "shares", "stage", "tables",
    "unpack",
  ],
};

// A page joins its scripts into one module, so a script may use the top-level names of any other.
const scripts = readdirSync(join(import.meta.dirname, "src"), { recursive: true })
  .filter((path) => path.endsWith(".js"))
  .map((path) => readScript(`src/${path.replaceAll("\\", "/")}`));
const declared = scripts.flatMap((script) => script.declared);
const borrowed = new Set(scripts.flatMap((script) => script.borrowed));

/** The names that a script declares at its top level, and those that it uses without declaring them. */
function readScript(path) {
  const options = { ecmaVersion: 2025, sourceType: "module", range: true };
  const scope = analyze(parse(readFileSync(join(import.meta.dirname, path), "utf8"), options), options).globalScope;
  return {
    path,
    declared: scope.childScopes[0].variables.map((variable) => variable.name),
    borrowed: scope.through.map((reference) => reference.identifier.name),
  };
}

export default [
  {
    ignores: [
      ".venv*/",
      "build/",
      "**/*-texts/",
      ...Object.entries(UNCHECKED).flatMap(([folder, names]) => names.map((name) => `${folder}/${name}.js`)),
    ],
  },
  js.configs.recommended,
  {
    files: ["src/**/*.js"],
    languageOptions: { globals: { ...globals.browser, ...Object.fromEntries(declared.map((name) => [name, false])) } },
  },
  ...scripts.map((script) => {
    const varsIgnorePattern = `^(${script.declared.filter((name) => borrowed.has(name)).join("|")})$`;
    return { files: [script.path], rules: { "no-unused-vars": ["error", { varsIgnorePattern }] } };
  }),
];
