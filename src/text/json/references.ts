import { unescape as unescapeUri } from 'node:querystring';
import { isObject, type JsonObject } from './spelling.js';

const DOCUMENT = 'schema://document/';

const resolveUri = (reference: string, base: string): string | undefined =>
  URL.canParse(reference, base) ? new URL(reference, base).href.replace(/#$/, '') : undefined;

function follow(pointer: string, start: unknown): unknown {
  const steps = pointer.split('/').slice(1);
  return steps.reduce((node, step) => {
    const key = unescapeUri(step).replaceAll('~1', '/').replaceAll('~0', '~');
    return typeof node === 'object' && node !== null && Object.hasOwn(node, key)
      ? (node as JsonObject)[key]
      : undefined;
  }, start);
}

/** Finds what the references in one schema point at. Nothing is ever fetched. */
export class References {
  private readonly bases = new Map<object, string>();
  private readonly named = new Map<string, unknown>();
  private readonly dynamicAnchors = new Set<unknown>();
  /** Several schemas share a dynamic anchor, so what it stands for depends on the way there. */
  isDynamic = false;

  constructor(private readonly root: unknown) {
    this.named.set(DOCUMENT, root);
    this.index(root, DOCUMENT);
  }

  resolve(reference: string, holder: JsonObject): unknown {
    const uri = resolveUri(reference, this.bases.get(holder) ?? DOCUMENT) ?? '';
    const [resource = '', pointer = ''] = uri.split('#');
    const found = pointer.startsWith('/') ? follow(pointer, this.named.get(resource)) : this.named.get(uri);
    // Many schemas give their parts an `id` as a mere label, and still point from the root.
    return found ?? (reference.startsWith('#/') ? follow(reference, this.root) : undefined);
  }

  private index(node: unknown, outer: string): void {
    if (typeof node !== 'object' || node === null) return;
    const { $id, id = $id, $anchor, $dynamicAnchor, $recursiveAnchor } = isObject(node) ? node : {};
    const uri = typeof id === 'string' ? resolveUri(id, outer) : undefined;
    const base = uri?.replace(/#.*/s, '') ?? outer;
    const anchors = [$anchor, $dynamicAnchor].filter((name) => typeof name === 'string');
    for (const name of [uri, ...anchors.map((anchor) => `${base}#${anchor}`)]) {
      if (name !== undefined && !this.named.has(name)) this.named.set(name, node);
    }
    const dynamic = $dynamicAnchor ?? $recursiveAnchor;
    this.isDynamic ||= this.dynamicAnchors.has(dynamic);
    if (dynamic) this.dynamicAnchors.add(dynamic);
    this.bases.set(node, base);
    for (const child of Object.values(node)) this.index(child, base);
  }
}
