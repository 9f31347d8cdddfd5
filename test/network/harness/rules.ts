export const ALL_TRAFFIC = "0.0.0.0/0";

/** The rules that allow these destinations and no other. */
export function only(...allowOut: string[]) {
  return { allowOut, denyOut: [ALL_TRAFFIC] };
}
