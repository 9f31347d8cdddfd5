import type { ReactNode } from "react";
import { change } from "../api/client.ts";
import { STEADY, useQuery } from "../api/query.ts";
import { amount, count, mebibytes, money, span } from "../format.ts";
import { Ask, type Values } from "../ui/dialog.tsx";
import { Field } from "../ui/fields.tsx";
import { Card, type Column, Meter, Page, Table } from "../ui/layout.tsx";
import { Loaded, Notice } from "../ui/states.tsx";

interface Standing {
  quotas: Record<string, number | string[] | undefined>;
  used: Record<string, number | undefined>;
  waiting: number;
}

type Quota = [name: string, title: string, about: string, format: (value: number) => string];

const QUOTAS: Quota[] = [
  ["sandboxes", "Sandboxes", "running at once", amount],
  ["createsPerSecond", "Creates a second", "with a burst of as many", amount],
  ["cpuCount", "vCPUs", "the sum of the running sandboxes' limits", amount],
  ["cpuRequest", "Reserved vCPUs", "the sum of what they reserve", amount],
  ["memoryMB", "Memory", "the sum of their limits", mebibytes],
  ["memoryRequestMB", "Reserved memory", "the sum of what they reserve", mebibytes],
  ["diskSizeMB", "Disk", "the sum of the sandboxes' disks", mebibytes],
  ["gpuCount", "GPUs", "the cards that sandboxes hold", amount],
  ["storedMB", "Stored", "snapshots, templates, images and volumes", mebibytes],
  ["egressMB", "Egress", "what sandboxes send in a month", mebibytes],
  ["monthlyBudget", "Budget", "for a month, at the server's prices", money],
  ["lifetimeSeconds", "Lifetime", "how long a sandbox may run without a pause", span],
  ["lanes", "Lanes", "those that the team may use", String],
  ["regions", "Regions", "in a cluster: the only ones that it may use", String],
];

export default function Quotas(): ReactNode {
  const standing = useQuery<Standing>("/quotas", STEADY);
  const waiting = standing.data?.waiting ?? 0;
  return (
    <Page
      title="Quotas"
      about="How much the team may have, and how much of that it is using. The operator sets them."
    >
      {waiting > 0 && (
        <Notice tone="warn">{`${count(waiting, "create is", "creates are")} waiting for room.`}</Notice>
      )}
      <Card>
        <Loaded query={standing}>
          {(data) => (
            <Table label="Quotas" rows={QUOTAS} keyOf={([name]) => name} columns={columnsFor(data)} />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}

function columnsFor({ quotas, used }: Standing): Column<Quota>[] {
  const limitOf = ([name, , , format]: Quota): ReactNode => {
    const limit = quotas[name];
    if (limit === undefined) return <span className="faint">no limit</span>;
    return typeof limit === "number" ? format(limit) : limit.join(", ") || "none";
  };
  const shareOf = ([name]: Quota): ReactNode => {
    const [limit, held] = [quotas[name], used[name]];
    if (typeof limit !== "number" || held === undefined) return null;
    return (
      <span className="gauge long">
        {limit > 0 ? Math.round((100 * held) / limit) : 100}%
        <Meter used={held} of={limit} />
      </span>
    );
  };
  return [
    [
      "Quota",
      ([, title, about]) => (
        <>
          <span className="strong">{title}</span> <span className="faint">{about}</span>
        </>
      ),
      "wide",
    ],
    ["Used", ([name, , , format]) => used[name] !== undefined && format(used[name]), "number"],
    ["Limit", limitOf, "number"],
    ["Share", shareOf],
    ["Actions", (quota) => <Edit quota={quota} limit={quotas[quota[0]]} />, "buttons"],
  ];
}

function Edit({
  quota: [name, title],
  limit,
}: {
  quota: Quota;
  limit: number | string[] | undefined;
}): ReactNode {
  const isList = name === "lanes" || name === "regions";
  const unit = name.endsWith("MB")
    ? ", in MiB"
    : name.endsWith("Seconds")
      ? ", in seconds"
      : isList
        ? ", with commas between"
        : "";
  async function set({ value = "" }: Values): Promise<void> {
    const parsed = isList
      ? value
          .toLowerCase()
          .split(/[\s,]+/)
          .filter(Boolean)
      : Number(value);
    await change("PATCH", "/quotas", { [name]: value.trim() === "" ? null : parsed });
  }
  return (
    <Ask
      label="Set"
      subject={title}
      look="small"
      needs="operator"
      title={`Set the quota: ${title}`}
      onSubmit={set}
    >
      <Field
        label={`Limit${unit}`}
        name="value"
        type={isList ? "text" : "number"}
        min={0}
        step="any"
        defaultValue={limit?.toString()}
        hint="Leave it empty for no limit."
      />
    </Ask>
  );
}
