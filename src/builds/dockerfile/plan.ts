/** Reads a whole Dockerfile into the stages that its target needs. Whatever can be refused before a build is refused here. */
import { type DockerfileAst, DockerfileSyntaxError, parseDockerfileAst } from "@e2b/dockerfile-utils";
import { GloveboxError, invalid } from "../../errors.ts";
import { ARCHITECTURE } from "../../oci/documents.ts";
import { printable } from "../log.ts";
import type { Step } from "../workshop.ts";
import { type Arg, type From, type Instruction, readInstruction } from "./instructions.ts";
import { Allowance, sentence, type Variables, Words } from "./words.ts";

const [MAX_KIB, MAX_INSTRUCTIONS] = [256, 1000];
const OWN_PLATFORM =
  ARCHITECTURE === "amd64"
    ? /^(linux|(linux\/)?(amd64|x86[_-]64)(\/v\d)?)$/i
    : /^(linux|(linux\/)?(arm64|aarch64)(\/v8)?)$/i;

export type Action = Exclude<Instruction, From>;

export interface PlannedStage {
  step: Step;
  name: string | undefined;
  /** A string names a template or an image. */
  base: PlannedStage | string;
  platform: string;
  /** `sources` has what each `from` of the line stands for. */
  lines: { step: Step; action: Action; sources: Map<string, PlannedStage | string> }[];
}

export interface Plan {
  /** In order. The last is the target. */
  stages: PlannedStage[];
  words: Words;
  /** Those that the request gave. */
  given: Variables;
  /** Those from before the first FROM. */
  globals: Variables;
  /** Given, and in no ARG. */
  unused: string[];
}

export function planBuild(text: string, args: Record<string, string>, target: string | undefined): Plan {
  const allowance = new Allowance();
  const { instructions, escapeToken } = parse(text, allowance);
  const given = new Map(Object.entries(args));
  const globals = new Map(predefined(target).map(([name, value]) => [name, given.get(name) ?? value]));
  const unused = new Set([...given.keys()].filter((name) => !globals.has(name)));
  const scope = { words: new Words(escapeToken, allowance), given, globals };
  const stages: PlannedStage[] = [];
  for (const parsed of instructions) {
    const { startLine, original, heredocs } = parsed;
    const shown = [original, ...heredocs.map(({ content }) => content)].join("\n");
    const step = { id: String(startLine), place: `Line ${startLine}`, text: shown };
    atLine(step, () => {
      const action = readInstruction(parsed, scope.words);
      const current = stages.at(-1);
      if (action.type === "ARG") for (const [name] of action.variables) unused.delete(name);
      if (action.type === "FROM") stages.push(beginStage(step, action, stages, scope));
      else if (current) current.lines.push({ step, action, sources: new Map() });
      else if (action.type === "ARG") declare(action, scope, globals, globals);
      else throw invalid(`${parsed.name} comes before the first FROM, where only ARG may.`);
    });
  }
  for (const [index, { lines }] of stages.entries())
    for (const { step, action, sources } of lines)
      for (const from of fromsOf(action))
        if (from)
          sources.set(
            from,
            atLine(step, () => sourceOf(from, stages, index)),
          );
  return { ...scope, stages: neededFor(findTarget(stages, target), stages), unused: [...unused] };
}

/** Puts an ARG's values into `into`. Its defaults refer to `visible`, which shows them as they come. */
export function declare(
  { variables }: Arg,
  { words, given, globals }: Pick<Plan, "words" | "given" | "globals">,
  into: Map<string, string>,
  visible: Variables,
): void {
  for (const [word, fallback] of variables) {
    const name = words.expand(word, visible);
    const value =
      given.get(name) ?? (fallback === undefined ? globals.get(name) : words.expand(fallback, visible));
    if (value !== undefined) into.set(name, value);
  }
}

function parse(text: string, allowance: Allowance): DockerfileAst {
  if (Buffer.byteLength(text) > MAX_KIB * 1024)
    throw new GloveboxError(
      "too_large",
      `The Dockerfile is over ${MAX_KIB} KiB. Move its scripts into files.`,
    );
  // A heredoc would keep its CRs, which no shell takes. Among LFs, a CR on its own is meant as a character.
  const unix = text.replaceAll(text.includes("\n") ? "\r\n" : "\r", "\n");
  try {
    const ast = allowance.inTime(() => parseDockerfileAst(unix));
    const extra = ast.instructions[MAX_INSTRUCTIONS];
    if (!extra) return ast;
    throw invalid(`Line ${extra.startLine}: A Dockerfile may have ${MAX_INSTRUCTIONS} instructions.`);
  } catch (error) {
    if (!(error instanceof DockerfileSyntaxError)) throw error;
    throw invalid(printable(`Line ${error.line}: ${explain(error.message.replace(/^[^:]*: /, ""))}`));
  }
}

/** The parser's reason, with the fix for the usual ones. */
function explain(reason: string): string {
  if (reason === "unterminated heredoc")
    return "The heredoc never ends. Its last line must hold its name and nothing else, not even a space.";
  const word = /^unknown instruction: (.{1,80})/s.exec(reason)?.[1];
  if (word === undefined) return sentence(reason);
  const unseen = /[\p{C}\p{Z}]/u.exec(word)?.[0].codePointAt(0)!.toString(16).toUpperCase().padStart(4, "0");
  return unseen
    ? `It holds the invisible character U+${unseen}, as pasted text may. Type the line again.`
    : `"${word}" is not an instruction. If it continues the line above, end that with a backslash.`;
}

function predefined(target: string | undefined): [string, string][] {
  const platform = { PLATFORM: `linux/${ARCHITECTURE}`, OS: "linux", ARCH: ARCHITECTURE, VARIANT: "" };
  return ["BUILD", "TARGET"]
    .flatMap((side) =>
      Object.entries(platform).map(([name, value]): [string, string] => [side + name, value]),
    )
    .concat([["TARGETSTAGE", target || "default"]]);
}

function beginStage(
  step: Step,
  from: From,
  earlier: PlannedStage[],
  { words, globals }: Pick<Plan, "words" | "globals">,
): PlannedStage {
  const base = words.expand(from.base, globals);
  if (base === "") throw invalid(`${from.base} is empty. Give it a value, in an ARG before the first FROM.`);
  return {
    step,
    name: from.name,
    base: earlier.findLast(({ name }) => name === base.toLowerCase()) ?? base,
    platform: words.expand(from.platform ?? "", globals),
    lines: [],
  };
}

function fromsOf(action: Action): (string | undefined)[] {
  if (action.type === "RUN") return action.mounts.map(({ from }) => from);
  return action.type === "COPY" ? [action.from] : [];
}

function sourceOf(from: string, stages: PlannedStage[], current: number): PlannedStage | string {
  const isNumber = /^\d+$/.test(from);
  const isIt = ({ name }: PlannedStage, index: number): boolean =>
    isNumber ? index === Number(from) : name === from.toLowerCase();
  const stage = stages.slice(0, current).findLast(isIt);
  if (!stage && (isNumber || stages.some(isIt)))
    throw invalid(`--from=${from} is not a stage before this one.`);
  return stage ?? from;
}

function findTarget(stages: PlannedStage[], target: string | undefined): PlannedStage {
  if (stages.length === 0) throw invalid("The Dockerfile has no FROM. Begin it with one, such as FROM base.");
  const found = stages.findLast(({ name }) => !target || name === target.toLowerCase());
  if (found) return found;
  const names = stages.flatMap(({ name }) => name ?? []).join(", ") || "none";
  throw invalid(`The Dockerfile has no stage "${target}". Its named stages: ${names}.`);
}

function neededFor(target: PlannedStage, stages: PlannedStage[]): PlannedStage[] {
  const needed = new Set([target]);
  for (const { step, base, platform, lines } of needed) {
    if (platform && !OWN_PLATFORM.test(platform))
      throw invalid(
        `${step.place}: This server runs linux/${ARCHITECTURE}, and cannot build for ${platform}.`,
      );
    for (const other of [base, ...lines.flatMap(({ sources }) => [...sources.values()])])
      if (typeof other === "object") needed.add(other);
  }
  return stages.filter((stage) => needed.has(stage));
}

function atLine<T>({ place }: Step, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (!(error instanceof GloveboxError)) throw error;
    throw new GloveboxError(error.code, printable(`${place}: ${error.message}`), { cause: error });
  }
}
