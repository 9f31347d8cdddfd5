/** A web page, served inside the sandbox, that writes down what the mouse and the keyboard do to it. */
import type { Sandbox } from "@e2b/desktop";
import { until } from "../support/deadlines.ts";
import { background, serves } from "../support/shell.ts";

const PORT = 8000;
export const PAGE_URL = `http://localhost:${PORT}/`;
export const PAGE_TITLE = "Recorder";

/** Requests can overtake each other, so each waits for the one before. */
const PAGE = `<!doctype html><meta charset="utf-8"><title>${PAGE_TITLE}</title>
<body style="margin: 0"><textarea style="width: 100vw; height: 100vh; background: #f0f"></textarea>
<script>
  let sent = Promise.resolve();
  const note = (line) => (sent = sent.then(() => fetch("/", { method: "POST", body: line })));
  for (const type of ["mousedown", "mouseup", "dblclick"])
    addEventListener(type, (event) => note([type, event.button, event.screenX, event.screenY].join(" ")));
  addEventListener("contextmenu", (event) => event.preventDefault());
  addEventListener("wheel", (event) => note(event.deltaY > 0 ? "wheel down" : "wheel up"));
  addEventListener("input", (event) => note("text " + JSON.stringify(event.target.value)));
</script>`;

const SERVER = `
const fs = require("node:fs");
fs.writeFileSync("events", "");
require("node:http").createServer(async (request, response) => {
  if (request.method === "POST") fs.appendFileSync("events", Buffer.concat(await request.toArray()) + "\\n");
  response.setHeader("Content-Type", "text/html").end(request.method === "POST" ? "" : ${JSON.stringify(PAGE)});
}).listen(${PORT});`;

export async function servePage(desktop: Sandbox): Promise<void> {
  await desktop.files.write("recorder.js", SERVER);
  await background(desktop, "node recorder.js");
  await until("the page to be served", () => serves(desktop, PORT));
}

export async function eventsOf(desktop: Sandbox): Promise<string[]> {
  return (await desktop.files.read("events")).split("\n").slice(0, -1);
}
