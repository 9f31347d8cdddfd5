/** Browsing, reading and changing a sandbox's files. Nothing is asked again unasked, since each call counts as activity. */
import { type ReactNode, useRef, useState } from "react";
import { query, refresh, route } from "../../api/client.ts";
import { ONCE, useQuery } from "../../api/query.ts";
import { SandboxApi } from "../../api/sandbox.ts";
import { bytes, count, MIB } from "../../format.ts";
import { Button } from "../../ui/button.tsx";
import { Ask, Dialog } from "../../ui/dialog.tsx";
import { Field } from "../../ui/fields.tsx";
import { Icon } from "../../ui/icon.tsx";
import { Card, type Column, Scroller, Table } from "../../ui/layout.tsx";
import { Link, usePlace } from "../../ui/router.tsx";
import { Empty, Loaded, Notice } from "../../ui/states.tsx";
import { Code, Moment, printableBlock, Text } from "../../ui/text.tsx";
import { toast } from "../../ui/toasts.tsx";

const MAX_VIEWED_BYTES = MIB / 2;
/** A download passes through the browser's memory. */
const MAX_TRANSFER_BYTES = 256 * MIB;
const PAGE_SIZE = 200;

interface Entry {
  name: string;
  path: string;
  type: string;
  size: string;
  permissions: string;
  owner: string;
  modifiedTime: string;
  symlinkTarget?: string;
}

const isFolder = ({ type }: Entry): boolean => type === "FILE_TYPE_DIRECTORY";
const within = (folder: string, name: string): string => `${folder.replace(/\/$/, "")}/${name}`;

function tooLarge(name: string): Error {
  return new Error(`${name} is over the console's limit of ${bytes(MAX_TRANSFER_BYTES)}. Use "glovebox cp".`);
}

async function listFolder(api: SandboxApi, given: string, signal: AbortSignal): Promise<[string, Entry[]]> {
  const path =
    given || (await api.call<{ entry: Entry }>("filesystem.Filesystem/Stat", {}, signal)).entry.path;
  const { entries } = await api.call<{ entries: Entry[] }>("filesystem.Filesystem/ListDir", { path }, signal);
  return [
    path,
    entries.toSorted((a, b) => Number(isFolder(b)) - Number(isFolder(a)) || (a.name < b.name ? -1 : 1)),
  ];
}

async function download(api: SandboxApi, { name, path, size }: Entry): Promise<void> {
  if (Number(size) > MAX_TRANSFER_BYTES) throw tooLarge(name);
  const { blob, isWhole } = await api.read(path, MAX_TRANSFER_BYTES);
  if (!isWhole) throw tooLarge(name);
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export default function FilesTab({ sandboxId }: { sandboxId: string }): ReactNode {
  const api = new SandboxApi(sandboxId);
  const asked = usePlace().search.get("path") ?? "";
  const listing = useQuery(`files ${asked}`, ONCE, (signal) => listFolder(api, asked, signal));
  const [folder = asked, entries = []] = listing.data ?? [];
  const [viewed, setViewed] = useState<Entry>();
  const [shown, setShown] = useState(PAGE_SIZE);
  const linkTo = (path: string): string => route`/sandboxes/${sandboxId}/files` + query({ path });
  const steps = folder.split("/").filter(Boolean);

  const nameCell = (entry: Entry): ReactNode => (
    <span className="entry">
      <Icon name={isFolder(entry) ? "folder" : "file"} />
      {isFolder(entry) ? (
        <Link to={linkTo(entry.path)}>
          <Text>{entry.name}</Text>
        </Link>
      ) : (
        <button type="button" className="link" onClick={() => setViewed(entry)}>
          <Text>{entry.name}</Text>
        </button>
      )}
      {entry.symlinkTarget && <Code>{`→ ${entry.symlinkTarget}`}</Code>}
    </span>
  );
  const columns: Column<Entry>[] = [
    ["Name", nameCell, "wide"],
    ["Size", (entry) => !isFolder(entry) && bytes(Number(entry.size)), "number"],
    ["Mode", ({ permissions }) => <Code>{permissions}</Code>],
    ["Owner", ({ owner }) => <Text>{owner}</Text>],
    ["Modified", ({ modifiedTime }) => <Moment at={modifiedTime} />],
    ["Actions", (entry) => <EntryActions api={api} entry={entry} />, "buttons"],
  ];

  return (
    <Card>
      <div className="card-head">
        <nav className="path" aria-label="Folder">
          <Link to={linkTo("/")} aria-label="The root folder">
            /
          </Link>
          {steps.map((step, index) => (
            <Link key={index} to={linkTo(`/${steps.slice(0, index + 1).join("/")}`)}>
              <Text>{step}</Text>
            </Link>
          ))}
        </nav>
        <div className="actions">
          <Button label="Refresh" icon="refresh" look="icon" onPress={refresh} />
          {listing.data && <FolderActions api={api} folder={folder} entries={entries} />}
        </div>
      </div>
      <Loaded query={listing}>
        {() => (
          <Table
            label="Files"
            rows={entries.slice(0, shown)}
            keyOf={({ path }) => path}
            columns={columns}
            empty={<Empty icon="folder" title="This folder is empty" />}
          />
        )}
      </Loaded>
      {entries.length > shown && (
        <div className="card-foot">
          <Button
            label={`Show more of ${count(entries.length, "entry", "entries")}`}
            look="small"
            onPress={() => setShown(5 * shown)}
          />
        </div>
      )}
      {viewed && (
        <Dialog title={viewed.path} isWide onClose={() => setViewed(undefined)}>
          <Viewer api={api} path={viewed.path} />
        </Dialog>
      )}
    </Card>
  );
}

function EntryActions({ api, entry }: { api: SandboxApi; entry: Entry }): ReactNode {
  const { name, path } = entry;
  return (
    <>
      {!isFolder(entry) && (
        <Button
          label="Download"
          subject={name}
          icon="download"
          look="icon"
          onPress={() => download(api, entry)}
        />
      )}
      <Ask
        label="Delete"
        subject={name}
        icon="trash"
        look="icon"
        title={`Delete ${name}?`}
        isDestructive
        onSubmit={() => api.call("filesystem.Filesystem/Remove", { path }).then(refresh)}
      >
        <p>
          <Code>{path}</Code> goes for good
          {isFolder(entry) && !entry.symlinkTarget && ", with all that is in it"}.
        </p>
      </Ask>
    </>
  );
}

function FolderActions({
  api,
  folder,
  entries,
}: {
  api: SandboxApi;
  folder: string;
  entries: Entry[];
}): ReactNode {
  const picker = useRef<HTMLInputElement>(null);
  const replaces = useRef<HTMLInputElement>(null);

  async function upload(): Promise<void> {
    const files = [...picker.current!.files!];
    for (const { name, size } of files) {
      if (size > MAX_TRANSFER_BYTES) throw tooLarge(name);
      if (!replaces.current!.checked && entries.some((entry) => entry.name === name))
        throw new Error(`${name} is there already. Choose to replace it, or rename yours.`);
    }
    try {
      for (const file of files) await api.write(within(folder, file.name), file);
    } finally {
      refresh();
    }
    toast(`Uploaded ${count(files.length, "file")}.`);
  }

  return (
    <>
      <Ask
        label="New folder"
        look="small"
        title="New folder"
        verb="Create"
        onSubmit={({ name }) =>
          api.call("filesystem.Filesystem/MakeDir", { path: within(folder, name!) }).then(refresh)
        }
      >
        <Field label="Name" name="name" required />
      </Ask>
      <Ask label="Upload" icon="upload" look="small" title={`Upload to ${folder}`} onSubmit={upload}>
        <label className="field">
          Files, of up to {bytes(MAX_TRANSFER_BYTES)} each
          <input ref={picker} type="file" multiple required />
        </label>
        <label>
          <input ref={replaces} type="checkbox" /> Replace files that have the same name
        </label>
      </Ask>
    </>
  );
}

function Viewer({ api, path }: { api: SandboxApi; path: string }): ReactNode {
  const file = useQuery(`file ${path}`, ONCE, async (signal) => {
    const { blob, isWhole } = await api.read(path, MAX_VIEWED_BYTES, signal);
    return { text: await blob.text(), isWhole };
  });
  return (
    <Loaded query={file}>
      {({ text, isWhole }) =>
        text === "" || text.includes("\0") ? (
          <Empty
            icon="file"
            title={text ? "This file is not text. Download it instead." : "This file is empty"}
          />
        ) : (
          <>
            {!isWhole && (
              <Notice tone="plain">{`This is the first ${bytes(MAX_VIEWED_BYTES)}. Download it for the rest.`}</Notice>
            )}
            <Scroller label="Contents" className="listing">
              <pre>{printableBlock(text)}</pre>
            </Scroller>
          </>
        )
      }
    </Loaded>
  );
}
