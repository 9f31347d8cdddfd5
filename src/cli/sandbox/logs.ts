/** `glovebox logs`. */
import { linesOf } from "../../client/http.ts";
import { query, route } from "../../client/paths.ts";
import type { Home } from "../../home.ts";
import { printable } from "../../printable.ts";
import { paint } from "../colour.ts";
import { whenInterrupted } from "../interruption.ts";
import { locateSandbox } from "../references.ts";
import { RESTORE_TERMINAL, ScreenFilter } from "../screen-filter.ts";
import type { TeamOptions } from "../team-client.ts";
import { print } from "../terminal.ts";

/** How the SDKs wrap a command. */
const SHELL = "/bin/bash -l -c ";
const OUTPUT = ["stdout", "stderr", "pty"];

export interface LogsOptions extends TeamOptions {
  follow?: boolean;
  tail?: number;
  since?: string;
  pid?: number;
  timestamps?: boolean;
}

interface Entry {
  at: string;
  type: string;
  pid?: number;
  text?: string;
  data?: Partial<Record<"user" | "reason" | "error" | "template", string>> & {
    argv?: string[];
    exitCode?: number;
    signal?: number;
  };
}

/** Some text for one of the two streams, which ends with a line or before. */
interface Piece {
  to: "stdout" | "stderr";
  text: string;
}

/** Resolves with the exit status. */
export async function logs(home: Home, reference: string, options: LogsOptions): Promise<number> {
  const { api, id } = await locateSandbox(home, reference, options);
  const response = await api.send("GET", route`/sandboxes/${id}/output` + query({ follow: options.follow }));
  const status = await Promise.race([show(linesOf(response), options).then(() => 0), whenInterrupted()]);
  if (process.stdout.isTTY && !options.json) await print(RESTORE_TERMINAL);
  return status;
}

async function show(batches: AsyncIterable<string[]>, options: LogsOptions): Promise<void> {
  const { tail, since = "", pid, json } = options;
  const render = json ? asJson : renderer(options);
  const isWanted = (entry: Entry): boolean =>
    entry.at >= since && (pid === undefined || entry.pid === pid) && entry.type !== "caught_up";
  let past: Piece[] | undefined = tail === undefined ? undefined : [];
  for await (const lines of batches) {
    for (const entry of lines.map((line) => JSON.parse(line) as Entry)) {
      let pieces = isWanted(entry) ? render(entry) : [];
      if (past) {
        for (const piece of pieces) past.push(piece);
        if (entry.type !== "caught_up") continue;
        [pieces, past] = [lastLines(past, tail!), undefined];
      }
      if (!(await write(pieces))) return;
    }
  }
  if (past) await write(lastLines(past, tail!));
}

function asJson(entry: Entry): Piece[] {
  return [{ to: "stdout", text: `${printable(JSON.stringify(entry))}\n` }];
}

function renderer({ timestamps }: LogsOptions): (entry: Entry) => Piece[] {
  const filters = new Map<string, ScreenFilter>();
  const isMidLine = { stdout: false, stderr: false };

  function output({ at, type, pid, text = "" }: Entry): Piece[] {
    const to = type === "stderr" ? "stderr" : "stdout";
    const filter = filters.get(`${pid} ${to}`) ?? new ScreenFilter();
    filters.set(`${pid} ${to}`, filter);
    return (filter.pass(text).match(/[^\n]*\n|[^\n]+/g) ?? []).map((line) => {
      const stamp = timestamps && !isMidLine[to] ? `${printable(at)} ` : "";
      isMidLine[to] = !line.endsWith("\n");
      return { to, text: stamp + line };
    });
  }

  return (entry) => {
    if (OUTPUT.includes(entry.type)) return output(entry);
    if (entry.type === "exit") for (const to of ["stdout", "stderr"]) filters.delete(`${entry.pid} ${to}`);
    const remark = remarkOn(entry);
    if (remark === undefined) return [];
    const gap = isMidLine.stderr || (isMidLine.stdout && process.stdout.isTTY) ? "\n" : "";
    if (gap) isMidLine.stderr = isMidLine.stdout = false;
    const line = printable(timestamps ? `${entry.at} ${remark}` : remark);
    return [{ to: "stderr", text: `${gap}${paint("faint", line, process.stderr)}\n` }];
  };
}

function remarkOn({ type, pid, text, data = {} }: Entry): string | undefined {
  const { user, argv = [], exitCode, signal, reason, error, template } = data;
  const command = argv.join(" ");
  if (type === "start")
    return `[${pid}] ${user}$ ${command.startsWith(SHELL) ? command.slice(SHELL.length) : command}`;
  if (type === "exit")
    return exitCode === 0 ? undefined : `[${pid}] ${signal ? `signal ${signal}` : `exit ${exitCode}`}`;
  if (type === "resize") return undefined;
  const detail = [reason, template, command, error].filter(Boolean).join(": ");
  return `[glovebox] ${text ?? type.replaceAll(/[._]/g, " ")}${detail && ` (${detail})`}`;
}

function lastLines(pieces: Piece[], count: number): Piece[] {
  let start = pieces.length;
  for (let seen = 0; start > 0 && seen < count;)
    if (--start === 0 || pieces[start - 1]!.text.endsWith("\n")) seen++;
  return pieces.slice(start);
}

/** Resolves to whether anyone is still reading. */
async function write(pieces: Piece[]): Promise<boolean> {
  let text = "";
  for (const [at, piece] of pieces.entries()) {
    text += piece.text;
    if (pieces[at + 1]?.to === piece.to) continue;
    if (!(await print(text, process[piece.to]))) return false;
    text = "";
  }
  return true;
}
