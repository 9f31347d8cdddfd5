/** A place for immutable objects of a few megabytes. Keys are made of letters, digits and slashes. */
export interface Blobs {
  /** Tells this store from any other that the installation has used. It holds no credential. */
  readonly location: string;
  /** The object is whole and safe from a power cut when this resolves. Failures are `blob_store_unavailable`. */
  put(key: string, bytes: Buffer, signal?: AbortSignal): Promise<void>;
  get(key: string): Promise<Buffer | undefined>;
  /** Succeeds if there is no such object. */
  delete(key: string, signal?: AbortSignal): Promise<void>;
}
