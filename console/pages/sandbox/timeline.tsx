import { type ReactNode, useState } from "react";
import type { SandboxDetail } from "../../api/types.ts";
import { EventList, ReplayButton, useEvents } from "../../events/event-list.tsx";
import { Menu } from "../../ui/fields.tsx";
import { Card } from "../../ui/layout.tsx";

export const ACTIVITY = "sandbox,service,command,code,network,secret";

const KINDS: [string, string][] = [
  [ACTIVITY, "All but files"],
  ["command,code", "Commands"],
  ["network,secret", "Network"],
  ["file", "Files"],
  ["sandbox,service", "Lifecycle"],
  ["", "Everything"],
];

export function Timeline({ sandbox }: { sandbox: SandboxDetail }): ReactNode {
  const [type, setType] = useState(ACTIVITY);
  const events = useEvents({ sandbox: sandbox.sandboxID, type });
  return (
    <Card>
      <div className="card-head">
        <Menu label="Kind of event" value={type} choices={KINDS} onChange={setType} />
        <ReplayButton
          sandboxId={sandbox.sandboxID}
          title="Replay of all commands"
          label="Replay all"
          icon="play"
        />
      </div>
      <EventList feed={events} sandbox={sandbox} />
    </Card>
  );
}
