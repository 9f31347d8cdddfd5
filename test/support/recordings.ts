/** Reads a sandbox's recording. */
import { stripVTControlCharacters } from "node:util";
import type { Sandbox } from "e2b";
import type { TestServer } from "./server.ts";

/** `output` is what it shows, without the command lines, the colours and the returns. */
export async function recordingOf(
  server: TestServer,
  { sandboxId }: Sandbox,
  query = "",
  apiKey = server.connection.apiKey,
) {
  const { status, body } = await server.api("GET", `/sandboxes/${sandboxId}/recording${query}`, {
    headers: { "X-API-Key": apiKey },
  });
  if (status !== 200) return { status, header: undefined, events: [], output: "" };
  const [header, ...events] = body
    .trim()
    .split("\n")
    .map((line: string) => JSON.parse(line));
  const shown = events.filter(
    ([, code]: any, index: number) => code === "o" && events[index - 1]?.[1] !== "m",
  );
  const output: string = shown.map(([, , text]: any) => text).join("");
  return { status, header, events, output: stripVTControlCharacters(output).replaceAll("\r", "") };
}
