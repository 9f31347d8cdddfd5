/** Sums usage by team, template, day, state or a metadata key. It reads daily sums, so the count of sandboxes does not matter. */
import { invalid } from "../errors.ts";
import { inSlices } from "../slices.ts";
import type { Store } from "../store/store.ts";
import { USAGE_COLUMNS } from "../store/tables.ts";
import { addTo, type Amounts, dayOf, endOf, monthOf, noAmounts } from "./amounts.ts";

export const DIMENSIONS = ["team", "template", "day", "state"] as const;
const MAX_GROUPS = 100_000;
const MAX_MONTHS = 120;
/** What rounding leaves of a difference. */
const NEGLIGIBLE = 1e-3;

type Dimension = (typeof DIMENSIONS)[number];

const COLUMNS = { team: "team_id", template: "template", day: "day", state: "state" } as const;

export interface Question {
  /** Absent means all teams. */
  teamId?: string | undefined;
  /** Days, both included. */
  from: string;
  to: string;
  by: Dimension[];
  metadataKey?: string | undefined;
}

export interface Group extends Partial<Record<Dimension, string>> {
  /** Absent for the sandboxes that lack the key. */
  value?: string | undefined;
  amounts: Amounts;
}

export async function reportUsage(store: Store, question: Question): Promise<Group[]> {
  const { by, metadataKey } = question;
  const wholes = await sum(store, question, "");
  if (metadataKey === undefined) return [...wholes.values()];
  const parts = [...(await sum(store, question, metadataKey)).values()];
  await inSlices(parts, (part) => {
    const whole = wholes.get(keyOf({ ...part, value: undefined }, by));
    if (whole) addTo(whole.amounts, part.amounts, -1);
  });
  const rest = [...wholes.values()].map((whole) => {
    for (const column of USAGE_COLUMNS) if (whole.amounts[column] < NEGLIGIBLE) whole.amounts[column] = 0;
    return whole;
  });
  return [...parts, ...rest.filter(({ amounts }) => Object.values(amounts).some(Boolean))];
}

/** A month at a time, in which the rows of one value lie together and need no sorting. */
async function sum(
  store: Store,
  { teamId, from, to, by }: Question,
  label: string,
): Promise<Map<string, Group>> {
  const dimensions = DIMENSIONS.filter((dimension) => by.includes(dimension));
  let query = store.sql
    .selectFrom("usage")
    .select((row) => [
      "value",
      ...dimensions.map((dimension) => row.ref(COLUMNS[dimension]).as(dimension)),
      ...USAGE_COLUMNS.map((column) => row.fn.sum<number>(column).as(column)),
    ])
    .where("label", "=", label)
    .where("day", ">=", from)
    .where("day", "<=", to)
    .groupBy(["value", ...dimensions.map((dimension) => COLUMNS[dimension])])
    .limit(MAX_GROUPS + 1);
  if (teamId) query = query.where("team_id", "=", teamId);

  const groups = new Map<string, Group>();
  for (const month of monthsOf(from, to)) {
    await inSlices(await store.scan(query.where("month", "=", month)), (row) => {
      const place = Object.fromEntries(dimensions.map((dimension) => [dimension, row[dimension]]));
      const group: Group = { ...place, value: label === "" ? undefined : row.value, amounts: noAmounts() };
      const key = keyOf(group, by);
      if (!groups.has(key)) groups.set(key, group);
      addTo(groups.get(key)!.amounts, row);
    });
    if (groups.size > MAX_GROUPS)
      throw invalid(`The report would have over ${MAX_GROUPS} rows. Ask for fewer days, or group by less.`);
  }
  return groups;
}

function keyOf(group: Group, by: Dimension[]): string {
  return JSON.stringify([group.value, ...by.map((dimension) => group[dimension])]);
}

function monthsOf(from: string, to: string): string[] {
  if (from > to) throw invalid(`The first day, ${from}, is after the last, ${to}. Swap them.`);
  const months = [monthOf(from)];
  while (months.at(-1)! < monthOf(to)) {
    if (months.push(monthOf(dayOf(endOf(months.at(-1)!)))) > MAX_MONTHS)
      throw invalid(`A report covers ${MAX_MONTHS} months at most. Ask for fewer.`);
  }
  return months;
}
