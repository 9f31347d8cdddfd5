/** Quotes and variables in an instruction's words, within limits, since this work is done on the server's one thread. */
import { ShellLex, type ShellLexOptions } from "@e2b/dockerfile-utils";
import { hasCode, invalid, messageOf } from "../../errors.ts";
import { SECRET_REFERENCE } from "../../gate/credentials.ts";
import { doWithin } from "../interruptible.ts";

const MAX_EXPANDED = 2 * 1024 * 1024;
/** `${A//?/$A}` squares the length of A. */
const MAX_READ_FOR_REPLACING = 4096;
const MAX_MS = 2000;
const [HAS_MODIFIER, REPLACES_ALL] = [/\$\{[^}]?\w*[^\w}]/, /\$\{[^{}/]*\/\//];
/** No Dockerfile has a NUL, so a pair of them can carry a secret's name past the lexer. */
const HIDDEN_SECRET = /\0([^\0]*)\0/g;

export type Variables = Pick<ReadonlyMap<string, string>, "get">;

/** One for each Dockerfile. */
export class Allowance {
  #characters = MAX_EXPANDED;
  #ms = MAX_MS;

  spend(characters: number): void {
    if ((this.#characters -= characters) < 0)
      throw invalid(`Variables expand to over ${MAX_EXPANDED / 1024 ** 2} MiB. Put large values in a file.`);
  }

  /** Patterns become regular expressions, which may backtrack. */
  inTime<T>(work: () => T): T {
    const startedAt = performance.now();
    try {
      return doWithin(Math.max(1, Math.ceil(this.#ms)), work);
    } catch (error) {
      if (!hasCode(error, "ERR_SCRIPT_EXECUTION_TIMEOUT") && this.#ms > performance.now() - startedAt)
        throw error;
      throw invalid(`Reading the Dockerfile took over ${MAX_MS / 1000} s. Simplify its patterns.`);
    } finally {
      this.#ms -= performance.now() - startedAt;
    }
  }
}

export class Words {
  readonly #escape: string;
  readonly #allowance: Allowance;

  constructor(escape: string, allowance: Allowance) {
    this.#escape = escape;
    this.#allowance = allowance;
  }

  expand(word: string, variables: Variables): string {
    return this.#process(word, this.#escape, variables, { skipUnsetEnv: false });
  }

  /** Quotes mean nothing there, and the escape directive does not apply. */
  expandHeredoc(text: string, variables: Variables): string {
    return this.#process(text, "\\", variables, { skipUnsetEnv: false, skipProcessQuotes: true });
  }

  /** Fails if no values could make it right. Its variables stay as they are. */
  check(word: string): string {
    return this.#process(word, this.#escape, new Map(), {});
  }

  checkHeredoc(text: string): void {
    this.#process(text, "\\", new Map(), { skipProcessQuotes: true });
  }

  #process(word: string, escape: string, variables: Variables, options: ShellLexOptions): string {
    let room = REPLACES_ALL.test(word) ? MAX_READ_FOR_REPLACING - word.length : Infinity;
    const env = new Metered(variables, (length) => {
      this.#allowance.spend(length);
      if ((room -= length) < 0)
        throw invalid(
          `A word with \${NAME//…} may take ${MAX_READ_FOR_REPLACING} characters, with its values.`,
        );
    });
    const hidden = word.replaceAll(SECRET_REFERENCE, "\0$1\0");
    const lex = (): string => {
      try {
        return new ShellLex(escape, { ...options, env }).processWord(hidden);
      } catch (error) {
        // The lexer quotes the whole word before its reason.
        const reason = messageOf(error).replace(`failed to process ${JSON.stringify(hidden)}: `, "");
        throw invalid(`${JSON.stringify(word.slice(0, 80))} cannot be expanded: ${sentence(reason)}`);
      }
    };
    const result = HAS_MODIFIER.test(hidden) ? this.#allowance.inTime(lex) : lex();
    this.#allowance.spend(result.length);
    return result.replaceAll(HIDDEN_SECRET, "$${e2b.secrets.$1}");
  }
}

export function sentence(text: string): string {
  return `${text.slice(0, 300).replace(/\.$/, "")}.`;
}

/** Tells the length of each value that is read. */
class Metered extends Map<string, string> {
  readonly #values: Variables;
  readonly #onRead: (length: number) => void;

  constructor(values: Variables, onRead: (length: number) => void) {
    super();
    this.#values = values;
    this.#onRead = onRead;
  }

  override get(name: string): string | undefined {
    const value = this.#values.get(name);
    this.#onRead(value?.length ?? 0);
    return value;
  }
}
