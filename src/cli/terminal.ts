/** What the CLI itself prints. */
import { printable, printableLines } from "../printable.ts";
import { paint, paintState } from "./colour.ts";

export interface JsonOption {
  json?: boolean;
}

/** Takes more than a URL parser would, because a malformed URL's password is a password still. */
export function hidePasswords(text: string): string {
  return text.replaceAll(/\/\/.*@/g, "//***@");
}

export function formatBytes(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

/** In its largest unit, rounded down. */
export function formatDuration(ms: number): string {
  const units = Object.entries({ d: 86_400_000, h: 3_600_000, m: 60_000 });
  const [unit, size] = units.find(([, length]) => ms >= 2 * length) ?? ["s", 1000];
  return `${Math.max(0, Math.floor(ms / size))}${unit}`;
}

export function formatPercent(fraction: number | undefined): string {
  return fraction === undefined ? "" : `${Math.round(100 * fraction)}%`;
}

export function note(message: string): void {
  console.error(`glovebox: ${printableLines(message)}`);
}

/** A note of a failure. */
export function complain(message: string): void {
  console.error(`${paint("red", "glovebox:", process.stderr)} ${printableLines(message)}`);
}

/** Says what a command changed: to a person on stderr, or to a script on stdout. */
export async function report({ json }: JsonOption, change: unknown, message: string): Promise<void> {
  if (json) await printJson(change);
  else note(message);
}

/** Resolves to whether anyone is still reading. The caller answers for what is in the text. */
export function print(text: string, stream: NodeJS.WriteStream = process.stdout): Promise<boolean> {
  if (stream.listenerCount("error") === 0) stream.on("error", () => {});
  // The process exits when its command returns, and a pipe takes long output in pieces.
  return new Promise((resolve) => stream.write(text, (error) => resolve(!error)));
}

export async function printLines(lines: string[]): Promise<void> {
  await print(lines.map((line) => `${printable(line)}\n`).join(""));
}

export function printJson(value: unknown): Promise<void> {
  return printLines(JSON.stringify(value, undefined, 2).split("\n"));
}

/** A table with a column for each of `columns`, or the items as they are. */
export async function printList<T>(
  items: T[],
  columns: Record<string, (item: T) => string>,
  { json }: JsonOption,
): Promise<void> {
  await (json
    ? printJson(items)
    : print(
        tableOf(items, columns)
          .map((line) => `${line}\n`)
          .join(""),
      ));
}

/** A line for each fact that there is. */
export function printFacts(facts: Record<string, string | undefined>): Promise<void> {
  const known = Object.entries(facts).filter(([, value]) => value);
  const width = Math.max(...known.map(([label]) => label.length)) + 2;
  return printLines(known.map(([label, value]) => `${label}:`.padEnd(width) + value));
}

export function tableOf<T>(items: T[], columns: Record<string, (item: T) => string>): string[] {
  const headings = Object.keys(columns);
  const rows = [
    headings,
    ...items.map((item) => Object.values(columns).map((cell) => printable(cell(item)) || "-")),
  ];
  const widths = headings.map((_, at) => rows.reduce((width, row) => Math.max(width, row[at]!.length), 0));
  const shown = (cell: string, at: number): string =>
    (/^STAT(E|US)$/.test(headings[at]!) ? paintState(cell) : cell) + " ".repeat(widths[at]! - cell.length);
  return rows.map((row) => row.map(shown).join("  ").trimEnd());
}
