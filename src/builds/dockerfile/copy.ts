/** COPY and ADD. */
import { posix } from "node:path";
import { invalid } from "../../errors.ts";
import type { FileSet } from "../../file-set.ts";
import { BUSYBOX, script } from "../../templates/toolbox.ts";
import { matchesOf, select } from "../copy.ts";
import { MatchingTime } from "../matching-time.ts";
import type { Stage } from "../stage.ts";
import type { Workshop } from "../workshop.ts";
import { type Copy, isUrl, modeOf, sha256Of } from "./instructions.ts";
import { LinkFollower } from "./links.ts";
import { download, heredocFile, unpacked } from "./sources.ts";
import type { Variables, Words } from "./words.ts";

const CLEAR_BIN = "[ -L /bin ] || { find /bin -maxdepth 1 -type l -name '*sh' -exec rm {} + && rmdir /bin; }";

export interface Surroundings {
  workshop: Workshop;
  words: Words;
  variables: Variables;
  /** What a `from` of this instruction names. */
  stageNamed(from: string): Promise<Stage>;
  context(): Promise<FileSet>;
}

/** What all the sources of one instruction share. */
interface Search extends Surroundings {
  from: Stage | undefined;
  time: MatchingTime;
  links: LinkFollower;
}

interface Part {
  files: FileSet;
  patterns: string[];
  /** Unless `--chown` names one. Absent means that each file keeps its own. */
  owner?: "root";
}

export async function copy(stage: Stage, instruction: Copy, around: Surroundings): Promise<void> {
  const expand = (word: string): string => around.words.expand(word, around.variables);
  const [destination, owner] = [expand(instruction.destination), expand(instruction.chown ?? "")];
  const mode = instruction.chmod === undefined ? undefined : modeOf(expand(instruction.chmod));
  const imposes = { owner: owner !== "", mode: mode !== undefined };
  const from = instruction.from === undefined ? undefined : await around.stageNamed(instruction.from);
  const time = new MatchingTime();
  const parts = await partsOf(instruction, { ...around, from, time, links: new LinkFollower() }, expand);
  for (const part of parts) {
    const { files, patterns } = part;
    const target = parts.length > 1 && destination ? `${destination}/` : destination;
    const movesBin = linksBin(stage, part, target, time);
    if (movesBin) await stage.run({ argv: [BUSYBOX, "sh", "-c", CLEAR_BIN], user: "0:0", isOffline: true });
    await stage.copy(files, {
      patterns,
      destination: target,
      owner: owner || part.owner,
      mode,
      imposes,
      time,
    });
    if (movesBin) await stage.run({ argv: script("prepare", "/"), user: "0:0", isOffline: true });
  }
}

/** Even `scratch` has a folder /bin, for the shells, which is in the way of a root file system that has a link there. */
function linksBin(
  { inherited, image }: Stage,
  { files, patterns }: Part,
  destination: string,
  time: MatchingTime,
): boolean {
  return (
    inherited !== undefined &&
    posix.resolve(image.workdir!, destination) === "/" &&
    select(files, patterns, time).items.some(({ path, entry }) => path === "bin" && entry.type === "symlink")
  );
}

/** In the order of the sources, since a later file replaces an earlier one. */
async function partsOf(
  { type, sources, checksum }: Copy,
  around: Search,
  expand: (word: string) => string,
): Promise<Part[]> {
  const { workshop, words, variables } = around;
  const sha256 = checksum === undefined ? undefined : sha256Of(expand(checksum));
  const parts: Part[] = [];
  const patterns: string[] = [];
  const takePatterns = async (): Promise<void> => {
    if (patterns.length === 0) return;
    if (sha256) throw invalid("--checksum is only for a URL.");
    parts.push(...(await matching(patterns.splice(0), type === "ADD", around)));
  };
  for (const source of sources) {
    const text = "word" in source ? expand(source.word) : source.content;
    if ("word" in source && !(type === "ADD" && isUrl(text))) {
      patterns.push(text);
      continue;
    }
    await takePatterns();
    const files =
      "word" in source
        ? await download(workshop, text, sha256)
        : heredocFile(source.name, source.expands ? words.expandHeredoc(text, variables) : text);
    parts.push({ files, patterns: [files.entries[0]!.path], owner: "root" });
  }
  await takePatterns();
  return parts;
}

/** Globs that match nothing are no error, as in BuildKit. */
async function matching(patterns: string[], unpacks: boolean, around: Search): Promise<Part[]> {
  const { workshop, from, time, links } = around;
  const all = await (from ? from.export(patterns) : around.context());
  const files = from ? all : time.spend(() => links.follow(all, patterns));
  const matches = time.spend(() => matchesOf(files.entries, patterns));
  if (matches.length === 0) {
    workshop.log.add(`Nothing matches ${patterns.map((text) => `"${text}"`).join(" or ")}.`, "warn");
    return [];
  }
  if (from) return [{ files, patterns }];
  if (!unpacks) return [{ files, patterns, owner: "root" }];
  const parts: Part[] = [];
  for (const entry of matches) {
    const contents = entry.type === "file" && (await unpacked(workshop, files, entry));
    const last = parts.at(-1);
    if (contents) parts.push({ files: contents, patterns: ["."] });
    else if (last?.files === files) last.patterns.push(entry.path);
    else parts.push({ files, patterns: [entry.path], owner: "root" });
  }
  return parts;
}
