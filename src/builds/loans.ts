/** What a step has at a path only while it runs. A sandbox cannot mount, so what was there is put aside. */
import { posix } from "node:path";
import type { FileEntry, FileSet } from "../file-set.ts";
import { script } from "../templates/toolbox.ts";
import type { Workbench } from "../templates/workbench.ts";
import { fingerprint, type Ids, place, type Selection } from "./copy.ts";

/** They hide what is at the path, and whatever is written there is discarded. */
interface LentFiles {
  path: string;
  files: FileSet;
  /** The file or the folder itself. */
  top: FileEntry;
  inside: Selection["items"];
  /** Absent means that each file keeps its own. */
  owner?: Ids | undefined;
}

/** It is made if it is missing, and keeps what is written there. One that was there gets back its owner and mode. */
interface LentFolder {
  path: string;
  owner: Ids | undefined;
  mode: number | undefined;
}

export type Loan = LentFiles | LentFolder;

export function keyOfLoan(loan: Loan): unknown {
  return "files" in loan ? [loan.path, fingerprint(selectionOf(loan, "."), loan)] : loan;
}

/** `lend take` ends them all. */
export async function lend(bench: Workbench, loans: Loan[]): Promise<void> {
  // One that lies inside another comes after it.
  for (const loan of loans.toSorted((a, b) => a.path.length - b.path.length)) {
    const { path, owner } = loan;
    if ("files" in loan) {
      const real = await bench.ask({ argv: script("lend", "clear", path) });
      const destination = posix.join(posix.dirname(real), "/");
      await place(bench, loan.files, selectionOf(loan, posix.basename(real)), { destination, owner });
    } else {
      const ids = owner ? `${owner.uid}:${owner.gid}` : "";
      await bench.run({ argv: script("lend", "open", path, ids, loan.mode?.toString(8) ?? "") });
    }
  }
}

function selectionOf({ top, inside }: LentFiles, name: string): Selection {
  const items = inside.map(({ path, entry }) => ({ path: `${name}/${path}`, entry }));
  return { items: [{ path: name, entry: top }, ...items], isOneFile: false };
}
