/** Images' names, as Docker reads them. */

export interface Reference {
  /** In full, as in `docker.io/library/python:3.12`. */
  text: string;
  /** Whether the default registry was filled in. */
  isShort: boolean;
}
