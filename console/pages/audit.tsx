import { type ReactNode, useState } from "react";
import { change } from "../api/client.ts";
import { EventList, useEvents } from "../events/event-list.tsx";
import { count } from "../format.ts";
import { Button } from "../ui/button.tsx";
import { Menu } from "../ui/fields.tsx";
import { Card, Page } from "../ui/layout.tsx";
import { Link, usePlace } from "../ui/router.tsx";
import { Notice } from "../ui/states.tsx";
import { Code } from "../ui/text.tsx";

const KINDS: [string, string][] = [
  ["", "All events"],
  ["sandbox,snapshot", "Sandboxes and snapshots"],
  ["command,code", "Commands"],
  ["network", "Network"],
  ["file,volume", "Files and volumes"],
  ["template,build,image,pool", "Templates"],
  ["key,console,secret", "Keys, sign-ins and secrets"],
  ["team,quota,policy,webhook,recording", "Settings"],
];

interface Verdict {
  checked: number;
  problem?: string;
}

export default function Audit(): ReactNode {
  const [type, setType] = useState("");
  const [verdict, setVerdict] = useState<Verdict>();
  const key = usePlace().search.get("key") ?? undefined;
  const events = useEvents({ key, type });
  const verify = async (): Promise<void> => setVerdict((await change<Verdict[]>("POST", "/audit/verify"))[0]);
  const controls = (
    <>
      <Menu label="Kind of event" value={type} choices={KINDS} onChange={setType} />
      <Button label="Verify the chain" onPress={verify} />
    </>
  );
  return (
    <Page
      title="Audit"
      about="The team's ledger. Each event is hashed together with the one before it."
      actions={controls}
    >
      <div aria-live="polite" className="announced">
        {verdict && (
          <Notice tone={verdict.problem ? "bad" : "good"}>
            {verdict.problem ??
              `The chain is whole: none of its ${count(verdict.checked, "event")} was edited, removed or moved.`}
          </Notice>
        )}
      </div>
      {key && (
        <Notice tone="plain">
          These are the events of the key <Code>{key}</Code>. <Link to="/audit">Show every key's</Link>
        </Notice>
      )}
      <Card>
        <EventList feed={events} />
      </Card>
    </Page>
  );
}
