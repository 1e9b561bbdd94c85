// Bundle the client into ../static, together with the licenses of the libraries that the bundle contains.

import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import path from "node:path";
import { build } from "esbuild";

const outputDirectory = path.resolve(import.meta.dirname, "../static");
await rm(outputDirectory, { recursive: true, force: true });
const { metafile } = await build({
  absWorkingDir: import.meta.dirname,
  entryPoints: ["src/index.html", "src/main.tsx", "src/style.css"],
  loader: { ".html": "copy" },
  outdir: outputDirectory,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2024",
  metafile: true,
});

const packageNames = Object.keys(metafile.inputs).flatMap(
  (input) => input.match(/^node_modules\/((?:@[^/]+\/)?[^/]+)/)?.[1] ?? [],
);
const notices = [];
for (const name of new Set(packageNames.sort())) {
  const directory = path.join(import.meta.dirname, "node_modules", name);
  const licenseName = (await readdir(directory)).find((fileName) => /^licen[sc]e/i.test(fileName));
  notices.push(`${name}\n\n${await readFile(path.join(directory, licenseName), "utf8")}`);
}
await writeFile(path.join(outputDirectory, "third-party-licenses.txt"), notices.join("\n\n"));
