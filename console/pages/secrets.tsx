import type { ReactNode } from "react";
import { change, list, route } from "../api/client.ts";
import { STEADY, useQuery } from "../api/query.ts";
import { Ask, type Values } from "../ui/dialog.tsx";
import { Field } from "../ui/fields.tsx";
import { Card, type Column, Page, Table } from "../ui/layout.tsx";
import { Empty, Loaded } from "../ui/states.tsx";
import { Chips, Moment, Text } from "../ui/text.tsx";
import { toast } from "../ui/toasts.tsx";

interface Secret {
  secretID: string;
  name: string;
  currentVersion: number;
  updatedAt: string;
  hosts?: string[];
  methods?: string[];
  paths?: string[];
}

const VALUE = (
  <Field
    label="Value"
    name="value"
    type="password"
    autoComplete="new-password"
    hint="It cannot be read again."
    required
  />
);

async function create({ name, value, hosts }: Values): Promise<void> {
  await change("POST", "/secrets", {
    name: name!.trim(),
    value,
    hosts: hosts!.split(/[\s,]+/).filter(Boolean),
  });
}

function actionsFor({ secretID, name }: Secret): ReactNode {
  const path = route`/secrets/${secretID}`;
  async function replace({ value }: Values): Promise<void> {
    await change("POST", path, { value });
    toast(`${name} has its new value from the next request on.`);
  }
  return (
    <>
      <Ask
        label="Replace"
        subject={name}
        look="small"
        needs="admin"
        title={`Give ${name} a new value`}
        onSubmit={replace}
      >
        {VALUE}
      </Ask>
      <Ask
        label="Delete"
        subject={name}
        icon="trash"
        look="icon"
        needs="admin"
        title={`Delete ${name}?`}
        isDestructive
        onSubmit={() => change("DELETE", path)}
      >
        <p>Its placeholder stops working in every sandbox, and connections that have carried it are cut.</p>
      </Ask>
    </>
  );
}

const COLUMNS: Column<Secret>[] = [
  [
    "Name",
    ({ name }) => (
      <span className="strong">
        <Text>{name}</Text>
      </span>
    ),
  ],
  [
    "Sent to",
    ({ hosts, methods = [], paths = [] }) =>
      hosts ? (
        <Chips items={[...hosts, ...methods, ...paths]} />
      ) : (
        <span className="faint">where a header rule names it</span>
      ),
    "wide",
  ],
  ["Version", ({ currentVersion }) => currentVersion, "number"],
  ["Updated", ({ updatedAt }) => <Moment at={updatedAt} />],
  ["Actions", actionsFor, "buttons"],
];

export default function Secrets(): ReactNode {
  const secrets = useQuery("secrets", STEADY, (signal) => list<Secret>("/secrets", signal));
  const add = (
    <Ask
      label="New secret"
      icon="plus"
      look="primary"
      needs="admin"
      title="New secret"
      verb="Store"
      onSubmit={create}
    >
      <Field label="Name" name="name" required />
      {VALUE}
      <Field
        label="Hosts"
        name="hosts"
        placeholder="api.example.com, *.example.org"
        hint="It is put only into HTTPS requests to these."
        required
      />
    </Ask>
  );
  return (
    <Page
      title="Secrets"
      about="A sandbox holds a placeholder. The host puts the value into requests as they leave."
      actions={add}
    >
      <Card>
        <Loaded query={secrets}>
          {(rows) => (
            <Table
              label="Secrets"
              rows={rows}
              keyOf={({ secretID }) => secretID}
              columns={COLUMNS}
              empty={
                <Empty
                  icon="lock"
                  title="No secrets"
                  command="glovebox secret set github --host api.github.com"
                >
                  Store a token, and code in a sandbox can use it without ever seeing it.
                </Empty>
              }
            />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
