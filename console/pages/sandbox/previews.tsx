/** A sandbox's ports. Each opens in a tab of its own, on its own origin, and never inside the console. */
import type { ReactNode } from "react";
import { change, refresh, route } from "../../api/client.ts";
import { ONCE, STEADY, useQuery } from "../../api/query.ts";
import { SandboxApi } from "../../api/sandbox.ts";
import { useSession } from "../../api/session.ts";
import type { PreviewLink, SandboxDetail } from "../../api/types.ts";
import { MIB } from "../../format.ts";
import { Button, Copyable } from "../../ui/button.tsx";
import { Ask, type Values } from "../../ui/dialog.tsx";
import { Field } from "../../ui/fields.tsx";
import { Icon } from "../../ui/icon.tsx";
import { Card, Table } from "../../ui/layout.tsx";
import { Badge, Empty, Loaded } from "../../ui/states.tsx";
import { Moment } from "../../ui/text.tsx";
import { LIFETIMES } from "./actions.tsx";

/** The agent answers DNS there. */
const DNS_PORT = 53;
/** A line of the kernel's table: its local port, in the state LISTEN. */
const LISTENING = /^ *\d+: [0-9A-F]+:([0-9A-F]{4}) \S+ 0A /gm;

async function listeningPorts(api: SandboxApi, signal: AbortSignal): Promise<number[]> {
  const read = async (table: string): Promise<string> =>
    (await api.read(`/proc/net/${table}`, MIB, signal)).blob.text();
  // A kernel may have no IPv6.
  const tables = (await read("tcp")) + (await read("tcp6").catch(() => ""));
  const ports = new Set(Array.from(tables.matchAll(LISTENING), ([, hex]) => parseInt(hex!, 16)));
  return [...ports].filter((port) => port !== DNS_PORT).toSorted((a, b) => a - b);
}

export default function PreviewsTab({ sandbox }: { sandbox: SandboxDetail }): ReactNode {
  const { sandboxID, domain, network } = sandbox;
  const { previewScheme } = useSession();
  const linksPath = route`/sandboxes/${sandboxID}/links`;
  const ports = useQuery("ports", ONCE, (signal) => listeningPorts(new SandboxApi(sandboxID), signal));
  const links = useQuery<PreviewLink[]>(linksPath, STEADY);
  const isPublic = network?.allowPublicTraffic !== false;

  async function makeLink({ port, expiresIn }: Values): Promise<void> {
    await change("POST", linksPath, { port: Number(port), expiresIn: Number(expiresIn) });
  }
  const askForLink = (port?: number): ReactNode => (
    <Ask
      label="New link"
      subject={port ? `to port ${port}` : undefined}
      look="small"
      title="New signed link"
      verb="Create"
      onSubmit={makeLink}
    >
      <Field label="Port" name="port" type="number" min={1} max={65535} defaultValue={port} required />
      <Field label="Expires in" name="expiresIn" choices={LIFETIMES} defaultValue="3600" />
    </Ask>
  );
  const address = (port: number): ReactNode =>
    isPublic ? (
      <Outside url={`${previewScheme}://${port}-${sandboxID}.${domain}/`} />
    ) : (
      <span className="faint">Previews are private, so it takes a signed link.</span>
    );
  const revoke = ({ linkID, port }: PreviewLink): ReactNode => (
    <Button
      label="Revoke"
      subject={`the link to port ${port}`}
      look="small"
      onPress={() => change("DELETE", `${linksPath}/${linkID}`)}
    />
  );

  return (
    <>
      <Card
        title="Listening ports"
        aside={
          <>
            <Badge tone={isPublic ? "warn" : "plain"}>{isPublic ? "public" : "private"}</Badge>
            <Button label="Refresh" icon="refresh" look="icon" onPress={refresh} />
          </>
        }
      >
        <Loaded query={ports}>
          {(rows) => (
            <Table
              label="Listening ports"
              rows={rows}
              keyOf={String}
              columns={[
                ["Port", String],
                ["Address", address, "wide"],
                ["Actions", askForLink, "buttons"],
              ]}
              empty={
                <Empty icon="globe" title="Nothing is listening" command="python3 -m http.server 8000">
                  Start a server in the sandbox, and refresh.
                </Empty>
              }
            />
          )}
        </Loaded>
      </Card>
      <Card title="Signed links" aside={askForLink()}>
        <Loaded query={links}>
          {(rows) => (
            <Table
              label="Signed links"
              rows={rows}
              keyOf={({ linkID }) => linkID}
              columns={[
                ["Port", ({ port }) => port],
                ["Link", ({ url }) => <Outside url={url} />],
                ["To share", ({ url }) => <Copyable what="link">{url}</Copyable>, "wide"],
                ["Expires", ({ expiresAt }) => <Moment at={expiresAt} />],
                ["Actions", revoke, "buttons"],
              ]}
              empty={
                <Empty icon="external" title="No links">
                  A signed link lets whoever has it reach one port, until it expires or is revoked.
                </Empty>
              }
            />
          )}
        </Loaded>
      </Card>
    </>
  );
}

function Outside({ url }: { url: string }): ReactNode {
  const { host, search } = new URL(url);
  return (
    <a className="entry" href={url} target="_blank" rel="noopener noreferrer">
      {search ? "Open" : host}
      <Icon name="external" />
    </a>
  );
}
