/** Puts apps in sandboxes. Their packages are the checkout's own, so nothing needs a network. */
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Sandbox } from "e2b";
import { until } from "../support/deadlines.ts";
import { CHECKOUT } from "../support/server.ts";
import { background, sh } from "../support/shell.ts";

/** The ports of app.js. */
export const PORTS = { http: 3000, ipv6: 3001, scripted: 3002, echo: 3003, tls: 3443, closed: 3999 };
export const VITE_PORT = 5173;

export async function startApp(sandbox: Sandbox): Promise<Sandbox> {
  await copyPackage(sandbox, "ws");
  await sandbox.files.write("app.mjs", readFileSync(join(import.meta.dirname, "app.js"), "utf8"));
  await start(sandbox, "node app.mjs", "ready");
  return sandbox;
}

export async function startVite(sandbox: Sandbox): Promise<void> {
  await copyPackage(sandbox, "vite");
  await sandbox.files.write([
    {
      path: "site/index.html",
      data: '<!doctype html><h1></h1><input><script type="module" src="/main.js"></script>',
    },
    {
      path: "site/main.js",
      data: `import { text } from "./text.js";
        const show = (text) => (document.querySelector("h1").textContent = text);
        show(text);
        import.meta.hot.accept("./text.js", (module) => show(module.text));
        document.body.dataset.hot = "loaded";
        import.meta.hot.on("test:pong", () => (document.body.dataset.hot = "connected"));
        import.meta.hot.send("test:ping");`,
    },
    {
      path: "site/vite.config.mjs",
      data: `const configureServer = ({ ws }) => ws.on("test:ping", (_, client) => client.send("test:pong"));
        export default { plugins: [{ name: "pong", configureServer }] };`,
    },
  ]);
  await setViteText(sandbox, "first");
  await start(sandbox, "node node_modules/vite/bin/vite.js site", "ready in");
}

export async function setViteText(sandbox: Sandbox, text: string): Promise<void> {
  await sh(sandbox, `echo 'export const text = "${text}";' > next.js && mv next.js site/text.js`);
}

async function start(sandbox: Sandbox, command: string, readyText: string): Promise<void> {
  const handle = await background(sandbox, command);
  await until(`"${command}" to be ready`, () => {
    if (handle.exitCode !== undefined) throw new Error(`"${command}" ended:\n${handle.stderr}`);
    return handle.stdout.includes(readyText);
  });
  await handle.disconnect();
}

async function copyPackage(sandbox: Sandbox, name: string): Promise<void> {
  const folders = new Set([`node_modules/${name}`]);
  for (const folder of folders) {
    const manifest = JSON.parse(readFileSync(join(CHECKOUT, folder, "package.json"), "utf8"));
    for (const needed of Object.keys({ ...manifest.dependencies, ...manifest.optionalDependencies })) {
      const places = [`${folder}/node_modules/${needed}`, `node_modules/${needed}`];
      const found = places.find((place) => existsSync(join(CHECKOUT, place)));
      if (found) folders.add(found);
    }
  }
  const archive = execFileSync("tar", ["-c", "-C", CHECKOUT, ...folders], { maxBuffer: 2 ** 30 });
  await sandbox.files.write("packages.tar", new Blob([archive]));
  await sh(sandbox, "tar -xf packages.tar && rm packages.tar");
}
