/** The operator's list of teams. */
import type { ReactNode } from "react";
import { change, route } from "../api/client.ts";
import { STEADY, useQuery } from "../api/query.ts";
import { switchTeam } from "../api/session.ts";
import type { Team } from "../api/types.ts";
import { Button } from "../ui/button.tsx";
import { Ask } from "../ui/dialog.tsx";
import { Field } from "../ui/fields.tsx";
import { Card, type Column, Page, Table } from "../ui/layout.tsx";
import { navigate } from "../ui/router.tsx";
import { Badge, Loaded } from "../ui/states.tsx";
import { Moment, Text } from "../ui/text.tsx";
import { issueKey } from "./keys.tsx";

function actionsFor({ teamID, name, status }: Team): ReactNode {
  const act = (action: string) => async (): Promise<void> => {
    await change("POST", route`/control/teams/${teamID}/${action}`);
  };
  const open = (): void => {
    navigate("/sandboxes");
    switchTeam(teamID);
  };
  return (
    <>
      <Button label="Open" subject={name} look="small" onPress={open} />
      {status === "revoked" ? (
        <Button label="Restore" subject={name} look="small" onPress={act("restore")} />
      ) : (
        <Ask
          label="Revoke"
          subject={name}
          look="small"
          title={`Revoke the team ${name}?`}
          isDestructive
          onSubmit={act("revoke")}
        >
          <p>
            Within a second its keys are refused, its connections cut, its builds cancelled and its sandboxes
            paused. You can restore it.
          </p>
        </Ask>
      )}
    </>
  );
}

const COLUMNS: Column<Team>[] = [
  [
    "Team",
    ({ name, teamID }) => (
      <>
        <span className="strong">
          <Text>{name}</Text>
        </span>
        <small>{teamID}</small>
      </>
    ),
    "wide",
  ],
  ["Status", ({ status }) => <Badge>{status}</Badge>],
  ["Running", ({ sandboxes }) => sandboxes, "number"],
  ["Recording", ({ recordOutput }) => (recordOutput ? "on" : "off")],
  ["Created", ({ createdAt }) => <Moment at={createdAt} />],
  ["Actions", actionsFor, "buttons"],
];

export default function Teams(): ReactNode {
  const teams = useQuery<Team[]>("/control/teams", STEADY);
  const add = (
    <Ask
      label="New team"
      icon="plus"
      look="primary"
      needs="operator"
      title="New team"
      verb="Create"
      onSubmit={({ name }) => issueKey("/control/teams", { name })}
    >
      <Field label="Name" name="name" hint="It gets one key, an admin's." required />
    </Ask>
  );
  return (
    <Page
      title="Teams"
      about="Each has its own sandboxes, keys, secrets and ledger, and sees no other's."
      actions={add}
    >
      <Card>
        <Loaded query={teams}>
          {(all) => (
            <Table
              label="Teams"
              rows={all.filter(({ status }) => !status.startsWith("delet"))}
              keyOf={({ teamID }) => teamID}
              columns={COLUMNS}
            />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
