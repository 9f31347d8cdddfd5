/** What a build prints, as lines. */
import { stripVTControlCharacters } from "node:util";

const [MAX_OUTPUT_LINES, MAX_OUTPUT_CHARACTERS, MAX_LINE_CHARACTERS] = [20_000, 2_000_000, 4000];

export interface LogEntry {
  at: number;
  level: "info" | "warn" | "error";
  message: string;
  step?: string | undefined;
}

export class BuildLog {
  readonly entries: LogEntry[] = [];
  step: string | undefined;
  /** The unfinished line of standard output, and of standard error. */
  readonly #rests = ["", ""];
  #output = { lines: 0, characters: 0, isCut: false };

  add(message: string, level: LogEntry["level"] = "info"): void {
    this.flush();
    this.#push(message, level);
  }

  /** The bytes end on a character's boundary. */
  readonly addOutput = (bytes: Buffer, isError: boolean): void => {
    if (this.#output.isCut) return;
    const lines = (this.#rests[Number(isError)] + bytes.toString()).split(/[\r\n]+/);
    this.#rests[Number(isError)] = lines.pop()!.slice(0, MAX_LINE_CHARACTERS);
    for (const line of lines) this.#pushOutput(line);
  };

  flush(): void {
    for (const rest of this.#rests.splice(0, 2, "", "")) this.#pushOutput(rest);
  }

  #pushOutput(line: string): void {
    const output = this.#output;
    if (output.isCut || line.trim() === "") return;
    output.characters += Math.min(line.length, MAX_LINE_CHARACTERS);
    output.isCut = ++output.lines > MAX_OUTPUT_LINES || output.characters > MAX_OUTPUT_CHARACTERS;
    if (output.isCut)
      this.#push("The log is full. The build goes on, and its commands' output is left out.", "warn");
    else this.#push(line, "info");
  }

  #push(message: string, level: LogEntry["level"]): void {
    this.entries.push({
      at: Date.now(),
      level,
      message: printable(message.slice(0, MAX_LINE_CHARACTERS)),
      step: this.step,
    });
  }
}

/** The SDKs print logs and errors as they come, and a build's commands must not drive the user's terminal. */
export function printable(text: string): string {
  return stripVTControlCharacters(text).replaceAll(/[^\P{Cc}\n\t]/gu, "");
}
