/** What stands in for content that is loading, absent or refused. */
import type { ReactNode } from "react";
import { messageOf, refresh, statusOf } from "../api/client.ts";
import type { Query } from "../api/query.ts";
import { Button, Copyable } from "./button.tsx";
import { Icon, type IconName } from "./icon.tsx";
import { Text } from "./text.tsx";

export type Tone = "good" | "warn" | "bad" | "plain";

interface EmptyProps {
  icon: IconName;
  title: string;
  /** What to type to get some. */
  command?: string;
  action?: ReactNode;
  children?: ReactNode;
}

export function Empty({ icon, title, command, action, children }: EmptyProps): ReactNode {
  return (
    <div className="empty">
      <Icon name={icon} />
      <strong>{title}</strong>
      {children && <p>{children}</p>}
      {command && <Copyable>{command}</Copyable>}
      {action}
    </div>
  );
}

export function Notice({ tone, children }: { tone: Tone; children: ReactNode }): ReactNode {
  return (
    <div className={`notice ${tone}`} role={tone === "bad" ? "alert" : undefined}>
      <Icon name="alert" />
      <div>{typeof children === "string" ? <Text>{children}</Text> : children}</div>
    </div>
  );
}

const TITLES: Record<number, string> = { 0: "No answer", 403: "Not allowed", 404: "Not found" };

function Failure({ error }: { error: unknown }): ReactNode {
  const title = TITLES[statusOf(error) ?? -1] ?? "That did not work";
  return (
    <Empty icon="alert" title={title} action={<Button label="Try again" icon="refresh" onPress={refresh} />}>
      <Text>{messageOf(error)}</Text>
    </Empty>
  );
}

export function Loading(): ReactNode {
  return <p className="loading">Loading…</p>;
}

/** What was loaded stays while the server is away, which the page's banner then says. */
export function Loaded<T>({
  query,
  children,
}: {
  query: Query<T>;
  children: (data: T) => ReactNode;
}): ReactNode {
  const { data, error } = query;
  if (error && (data === undefined || statusOf(error) !== 0)) return <Failure error={error} />;
  return data === undefined ? <Loading /> : children(data);
}

const TONES: Record<string, Tone> = {
  ...Object.fromEntries(["running", "ready", "active", "available", "free"].map((state) => [state, "good"])),
  ...Object.fromEntries(["paused", "building", "waiting", "cleaning"].map((state) => [state, "warn"])),
  ...Object.fromEntries(["error", "revoked", "quarantined"].map((state) => [state, "bad"])),
};

export function Badge({
  children,
  tone = TONES[children] ?? "plain",
}: {
  children: string;
  tone?: Tone;
}): ReactNode {
  return <span className={`badge ${tone}`}>{children}</span>;
}
