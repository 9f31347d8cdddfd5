/** Making a sandbox, and changing its state. */
import type { ReactNode } from "react";
import { change, route } from "../../api/client.ts";
import { SLOW, useQuery } from "../../api/query.ts";
import type { Capabilities, Lane, Sandbox, SandboxDetail, Template } from "../../api/types.ts";
import { count, nameOf } from "../../format.ts";
import { Button, type ButtonProps } from "../../ui/button.tsx";
import { Ask, type Values } from "../../ui/dialog.tsx";
import { Field } from "../../ui/fields.tsx";
import { navigate } from "../../ui/router.tsx";
import { toast } from "../../ui/toasts.tsx";

export const LIFETIMES: [string, string][] = [
  ["300", "5 minutes"],
  ["900", "15 minutes"],
  ["3600", "1 hour"],
  ["28800", "8 hours"],
  ["86400", "1 day"],
];

export function useLanes(): Lane[] | undefined {
  return useQuery<Capabilities>("/capabilities", SLOW).data?.lanes;
}

function Lifetime(): ReactNode {
  return <Field label="Runs for" name="timeout" choices={LIFETIMES} defaultValue="3600" />;
}

async function create({ templateID, name, lane, timeout, network }: Values): Promise<void> {
  const { sandboxID, created } = await change<{ sandboxID: string; created: boolean }>(
    "POST",
    "/v2/sandboxes",
    {
      templateID: templateID!.trim(),
      name: name!.trim() || undefined,
      lane: lane || undefined,
      timeout: Number(timeout),
      allow_internet_access: network === "closed" ? false : undefined,
    },
  );
  if (!created)
    toast("A sandbox had that name already, so this is that one, with its own settings.", "failed");
  navigate(route`/sandboxes/${sandboxID}`);
}

export function CreateSandbox({
  from = "base",
  ...button
}: Partial<ButtonProps> & { from?: string }): ReactNode {
  return (
    <Ask
      label="New sandbox"
      icon="plus"
      look="primary"
      {...button}
      needs="member"
      title="New sandbox"
      verb="Create"
      onSubmit={create}
    >
      <NewSandboxFields from={from} />
    </Ask>
  );
}

function NewSandboxFields({ from }: { from: string }): ReactNode {
  const templates = useQuery<Template[]>("/templates", SLOW).data ?? [];
  const lanes = (useLanes() ?? []).filter(({ available }) => available);
  const hint = "A template, a snapshot, or an image such as python:3.13.";
  const networks: [string, string][] = [
    ["", "No rules of its own"],
    ["closed", "Closed, until you allow a host"],
  ];
  return (
    <>
      <Field label="Template" name="templateID" defaultValue={from} list="templates" hint={hint} required />
      <datalist id="templates">
        {["base", ...templates.map(({ templateID }) => templateID)].map((name) => (
          <option key={name}>{name}</option>
        ))}
      </datalist>
      <Field label="Name" name="name" placeholder="optional" />
      <div className="pair">
        <Field
          label="Lane"
          name="lane"
          choices={[["", "The default"], ...lanes.map(({ name }): [string, string] => [name, name])]}
        />
        <Lifetime />
      </div>
      <Field label="Network" name="network" choices={networks} />
    </>
  );
}

interface ActionsProps {
  sandbox: SandboxDetail;
  lane: Lane | undefined;
  /** Only icons, for a row of a table. */
  isCompact?: boolean;
}

export function Resume({ sandbox, ...button }: Partial<ButtonProps> & { sandbox: Sandbox }): ReactNode {
  const resume = async ({ timeout }: Values): Promise<void> => {
    await change("POST", route`/sandboxes/${sandbox.sandboxID}/connect`, { timeout: Number(timeout) });
  };
  return (
    <Ask
      label="Resume"
      icon="play"
      needs="member"
      {...button}
      title={`Resume ${nameOf(sandbox)}`}
      onSubmit={resume}
    >
      <Lifetime />
    </Ask>
  );
}

export function SandboxActions({ sandbox, lane, isCompact }: ActionsProps): ReactNode {
  const [name, path] = [nameOf(sandbox), route`/sandboxes/${sandbox.sandboxID}`];
  const isPaused = sandbox.state === "paused";
  const each: Partial<ButtonProps> = isCompact
    ? { needs: "member", look: "icon", subject: name }
    : { needs: "member" };
  const keepsNothing = `The ${sandbox.lane} lane keeps nothing of a sandbox.`;
  const cannotCopy = lane?.snapshotKeeps === "nothing" && keepsNothing;

  async function fork(values: Values): Promise<void> {
    const request = { count: Number(values.count), timeout: Number(values.timeout) };
    const results = await change<{ error?: { message: string } }[]>("POST", `${path}/fork`, request);
    const failures = results.flatMap(({ error }) => error?.message ?? []);
    const started = `Started ${count(results.length - failures.length, "fork")} of ${name}.`;
    if (failures.length > 0) throw new Error(`${started} ${failures.length} failed: ${failures[0]}`);
    toast(started);
  }

  async function snapshot(values: Values): Promise<void> {
    const taken = await change<{ snapshotID: string }>("POST", `${path}/snapshots`, {
      name: values.name!.trim(),
    });
    toast(`Took the snapshot ${taken.snapshotID}.`);
  }

  const extend = ({ timeout }: Values): Promise<void> =>
    change("POST", `${path}/timeout`, { timeout: Number(timeout) });
  const pause = (): Promise<void> => change("POST", `${path}/pause`).then(() => toast(`Paused ${name}.`));
  const kill = (): Promise<void> => change("DELETE", path).then(() => toast(`Killed ${name}.`));

  return (
    <>
      {!isCompact && !isPaused && !sandbox.persistent && (
        <Ask
          {...each}
          label="Timeout"
          icon="clock"
          title={`Set how long ${name} runs, from now`}
          verb="Set"
          onSubmit={extend}
        >
          <Lifetime />
        </Ask>
      )}
      {isPaused ? (
        <Resume {...each} sandbox={sandbox} />
      ) : (
        <Button
          {...each}
          label="Pause"
          icon="pause"
          obstacle={lane?.pauseKeeps === "nothing" && keepsNothing}
          onPress={pause}
        />
      )}
      <Ask
        {...each}
        label="Fork"
        icon="fork"
        obstacle={cannotCopy || (isPaused && "Resume it first.")}
        title={`Fork ${name}`}
        onSubmit={fork}
      >
        <p>
          Each copy gets its {lane?.snapshotKeeps === "memory" ? "files and running processes" : "files"}.
        </p>
        <div className="pair">
          <Field label="Copies" name="count" type="number" min={1} max={100} defaultValue={1} required />
          <Lifetime />
        </div>
      </Ask>
      <Ask
        {...each}
        label="Snapshot"
        icon="camera"
        obstacle={cannotCopy}
        title={`Take a snapshot of ${name}`}
        verb="Take it"
        onSubmit={snapshot}
      >
        <Field
          label="Name"
          name="name"
          placeholder="optional"
          hint="A new snapshot takes over the name from an older one."
        />
      </Ask>
      <Ask
        look="danger"
        {...each}
        label="Kill"
        icon="trash"
        title={`Kill ${name}?`}
        isDestructive
        onSubmit={kill}
      >
        <p>Its processes end and its files are deleted. Its snapshots, events and recording stay.</p>
      </Ask>
    </>
  );
}
