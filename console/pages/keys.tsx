import type { ReactNode } from "react";
import { change, query, route } from "../api/client.ts";
import { STEADY, useQuery } from "../api/query.ts";
import { useRefusal, useSession } from "../api/session.ts";
import { shortId } from "../format.ts";
import { Button, Copyable } from "../ui/button.tsx";
import { Ask, type Values } from "../ui/dialog.tsx";
import { Field } from "../ui/fields.tsx";
import { Card, type Column, Page, Table } from "../ui/layout.tsx";
import { navigate } from "../ui/router.tsx";
import { Badge, Empty, Loaded } from "../ui/states.tsx";
import { Code, Moment, Text } from "../ui/text.tsx";

const DAY_S = 86_400;

interface Key {
  keyID: string;
  name: string;
  role: string;
  status: string;
  ending?: string;
  createdAt: string;
  expiresAt?: string;
}

const ROLES: [string, string][] = [
  ["member", "member: creates and uses sandboxes"],
  ["read-only", "read-only: only looks"],
  ["admin", "admin: also manages keys and secrets"],
];
const EXPIRIES: [string, string][] = [
  ...[7, 30, 90, 365].map((days): [string, string] => [String(days * DAY_S), `In ${days} days`]),
  ["", "Never"],
];
const GRACES: [string, string][] = [
  ["3600", "For 1 hour"],
  [String(DAY_S), "For 1 day"],
  ["0", "No longer"],
];

/** Asks for a key, and shows it the one time that the server does. */
export async function issueKey(path: string, request: object): Promise<ReactNode> {
  const { apiKey } = await change<{ apiKey: string }>("POST", path, request);
  return (
    <>
      <p>Copy the key now. Only its hash is kept, so it cannot be shown again.</p>
      <Copyable what="key">{apiKey}</Copyable>
    </>
  );
}

const create = ({ name, role, expiresIn }: Values): Promise<ReactNode> =>
  issueKey("/keys", { name, role, expiresIn: Number(expiresIn) || undefined });

export default function Keys(): ReactNode {
  const refusal = useRefusal("admin");
  const add = (
    <Ask
      label="New key"
      icon="plus"
      look="primary"
      needs="admin"
      title="New key"
      verb="Create"
      onSubmit={create}
    >
      <Field label="Name" name="name" hint="Who has it, or what it is for." required />
      <Field label="Role" name="role" choices={ROLES} />
      <Field label="Expires" name="expiresIn" choices={EXPIRIES} defaultValue={90 * DAY_S} />
    </Ask>
  );
  return (
    <Page
      title="Keys"
      about="Every event names the key that caused it. Revoking one takes effect within a second."
      actions={add}
    >
      <Card>
        {refusal ? (
          <Empty icon="lock" title="Only admins see the keys">
            {refusal}
          </Empty>
        ) : (
          <KeyTable />
        )}
      </Card>
    </Page>
  );
}

function KeyTable(): ReactNode {
  const keys = useQuery<Key[]>("/keys", STEADY);
  const own = useSession().keyID;
  const columns: Column<Key>[] = [
    [
      "Name",
      ({ name, keyID }) => (
        <>
          <span className="strong">
            <Text>{name || "(unnamed)"}</Text>
          </span>
          <small>{keyID === own ? `${keyID} · you are signed in with it` : keyID}</small>
        </>
      ),
      "wide",
    ],
    ["Key", ({ ending = "" }) => <Code>{`e2b_…${ending}`}</Code>],
    ["Role", ({ role }) => role],
    ["Status", ({ status }) => <Badge>{status}</Badge>],
    ["Created", ({ createdAt }) => <Moment at={createdAt} />],
    ["Expires", ({ expiresAt }) => <Moment at={expiresAt} />],
    ["Actions", (key) => <KeyActions of={key} isOwn={key.keyID === own} />, "buttons"],
  ];
  return (
    <Loaded query={keys}>
      {(rows) => (
        <Table
          label="Keys"
          rows={rows.toReversed().toSorted((a, b) => a.status.localeCompare(b.status))}
          keyOf={({ keyID }) => keyID}
          columns={columns}
        />
      )}
    </Loaded>
  );
}

/** They stay for a key that has ended, since the dialog that shows its successor belongs to one of them. */
function KeyActions({ of: { keyID, name, status }, isOwn }: { of: Key; isOwn: boolean }): ReactNode {
  const [path, subject] = [route`/keys/${keyID}`, name || shortId(keyID)];
  const each = { subject, look: "small", obstacle: status !== "active" && `It is ${status}.` } as const;
  const rotate = ({ grace }: Values): Promise<ReactNode> =>
    issueKey(`${path}/rotate`, { graceSeconds: Number(grace) });
  return (
    <>
      <Button
        label="Events"
        subject={`of ${subject}`}
        look="small"
        onPress={() => navigate(`/audit${query({ key: keyID })}`)}
      />
      <Ask {...each} label="Rotate" title={`Rotate ${subject}`} onSubmit={rotate}>
        {/* Ending one's own key at once would sign out before the new one had been shown. */}
        <Field label="The old key works" name="grace" choices={isOwn ? GRACES.slice(0, -1) : GRACES} />
      </Ask>
      <Ask
        {...each}
        label="Revoke"
        title={`Revoke ${subject}?`}
        isDestructive
        onSubmit={() => change("DELETE", path)}
      >
        <p>
          Its requests, streams, tokens and links end. Its sandboxes run on.
          {isOwn && " You will be signed out."}
        </p>
      </Ask>
    </>
  );
}
