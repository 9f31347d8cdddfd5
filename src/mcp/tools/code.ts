/** `run_code`. */
import type { IncomingMessage } from "node:http";
import { z } from "zod";
import { requester } from "../../client/http.ts";
import type { SandboxClient } from "../../client/sandbox.ts";
import { INTERPRETER_PORT } from "../../e2b-constants.ts";
import { GloveboxError } from "../../errors.ts";
import { printable } from "../../printable.ts";
import { readPast } from "../../read-past.ts";
import { INTERPRETER_TEMPLATE } from "../bounds.ts";
import { Cell, fieldsOf } from "../cell.ts";
import { withSandbox } from "../reach.ts";
import { boundedLines } from "../streams.ts";
import { counted, defineTool, RunSeconds, SandboxRef } from "../tool.ts";

const MAX_LINE_BYTES = 8 * 1024 * 1024;
const MAX_REFUSAL_BYTES = 2000;

export const runCode = defineTool({
  name: "run_code",
  title: "Run code",
  description:
    "Run code in a sandbox, as a notebook's cell: variables and imports last between calls, for each language. " +
    "You get what it prints and the value of its last expression. Charts (plt.show()) and other displayed images come " +
    'back as images. Top-level await works, and in Python so does "!pip install scipy".',
  inputSchema: z.strictObject({
    sandbox: SandboxRef,
    code: z.string().max(1_000_000),
    language: z
      .enum(["python", "javascript", "typescript", "bash"])
      .optional()
      .describe("Default: python, or javascript in an isolate."),
    timeout_seconds: RunSeconds.describe("It is interrupted after this long. Variables are kept."),
  }),
  annotations: { readOnlyHint: false, destructiveHint: true, idempotentHint: false, openWorldHint: true },

  run: ({ code, language, timeout_seconds: seconds, ...input }, call) =>
    withSandbox(call, input.sandbox, async (sandbox) => {
      const cell = new Cell();
      call.report(() => cell.output.lastLine());
      // The interpreter interrupts a cell whose caller has gone.
      const leaving = new AbortController();
      const leave = (): void => leaving.abort();
      const timer = setTimeout(leave, 1000 * seconds);
      call.signal.addEventListener("abort", leave);
      try {
        const answer = await execute(sandbox, { code, language }, leaving.signal);
        for await (const line of boundedLines(answer, MAX_LINE_BYTES)) cell.take(line);
      } catch (error) {
        if (!leaving.signal.aborted || call.signal.aborted) throw explained(error);
        cell.verdict = `Timed out after ${counted(seconds, "second")}, and was interrupted. Variables are kept. Raise timeout_seconds.`;
      } finally {
        clearTimeout(timer);
      }
      cell.end();
      const shown = await cell.output.excerptSavedIn(sandbox);
      const text = [cell.verdict, shown].filter(Boolean).join("\n");
      return [{ type: "text", text: text || "It ran, with no output." }, ...cell.images];
    }),
});

/**
 * The client would read a refusal to its end, and this one comes from the sandbox. Node 20's `fetch` can forget its
 * signal in a garbage collection.
 */
async function execute(
  { api, id, opened }: SandboxClient,
  cell: object,
  signal: AbortSignal,
): Promise<AsyncIterable<Buffer>> {
  const request = requester(api.url);
  const headers = {
    "content-type": "application/json",
    "e2b-sandbox-id": id,
    "e2b-sandbox-port": INTERPRETER_PORT,
    "x-access-token": opened.envdAccessToken,
  };
  const response = await new Promise<IncomingMessage>((resolve, reject) =>
    request(`${api.url}/execute`, { method: "POST", headers, signal }, resolve)
      .on("error", reject)
      .end(JSON.stringify(cell)),
  );
  if (response.statusCode === 200) return response;
  const said = (await readPast(response, MAX_REFUSAL_BYTES)).toString("utf8", 0, MAX_REFUSAL_BYTES);
  const { message = said } = fieldsOf(said);
  const advice =
    response.statusCode === 502
      ? ` run_code needs a sandbox of the template ${INTERPRETER_TEMPLATE}. In any other, use write_file and run_command.`
      : "";
  throw new GloveboxError("internal", `The code was not run. ${printable(message)}${advice}`);
}

function explained(cause: unknown): GloveboxError {
  if (cause instanceof GloveboxError) return cause;
  return new GloveboxError(
    "internal",
    "The connection to the interpreter was lost, as when the Glovebox server restarts. " +
      "The code was interrupted, and may have run in part. Check its variables before you run it again.",
    { cause },
  );
}
