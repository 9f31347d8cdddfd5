// Checks the code interpreter's types against the libraries in its template, which GLOVEBOX_HOME must have built.
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";

const TEMPLATE = "code-interpreter-v1";
const root = join(import.meta.dirname, "..");
const images = join(process.env.GLOVEBOX_HOME, "images");
const { layers } = JSON.parse(readFileSync(join(images, "templates", `${TEMPLATE}.json`), "utf8"));
const folder = mkdtempSync(join(tmpdir(), "glovebox-pyright-"));

/** Debian ships no stubs for these libraries, so much of what they return has no type. */
const UNTYPED_LIBRARIES = [
  "MissingTypeStubs",
  "UnknownMemberType",
  "UnknownVariableType",
  "UnknownArgumentType",
  "UnknownLambdaType",
];

writeFileSync(
  join(folder, "pyrightconfig.json"),
  JSON.stringify({
    include: [relative(folder, join(root, "templates", TEMPLATE, "files/opt"))],
    extraPaths: layers.map(({ digest }) =>
      join(images, "unpacked", digest.split(":")[1], "usr/lib/python3/dist-packages"),
    ),
    pythonVersion: "3.13",
    pythonPlatform: "Linux",
    typeCheckingMode: "strict",
    ...Object.fromEntries(UNTYPED_LIBRARIES.map((rule) => [`report${rule}`, false])),
  }),
);
const { status } = spawnSync(join(root, "node_modules/.bin/pyright"), ["--project", folder], {
  stdio: "inherit",
});
rmSync(folder, { recursive: true });
process.exitCode = status ?? 1;
