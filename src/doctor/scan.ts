// Reads every byte of a model's tensors, for what a bad download or conversion leaves and no header shows.
import { type FileHandle, open } from 'node:fs/promises';
import { UserError } from '../errors.js';
import { findNonFiniteBlock } from '../gguf/block-exponents.js';
import type { TensorInfo } from '../gguf/header.js';
import type { ModelFile } from '../gguf/model-file.js';
import { isServed } from '../gguf/tensor-types.js';
import { type Finding, isFault, layerOf } from './findings.js';
import { locate, rowBytesOf, rowsOf } from './reference/file.js';

const CHUNK_BYTES = 8 << 20;
const READS_AHEAD = 4;

/** A shorter range of zeros is not looked for, so one byte in this many is enough to look at. */
const MIN_ZERO_BYTES = 4096;
const ZEROS = Buffer.alloc(MIN_ZERO_BYTES);

/** The rows beside a dead one may begin or end with a few bytes of zero. */
const ROW_EDGE_BYTES = 16;

const GET_AGAIN = 'Compare the checksum of that file with its source, and download or convert it again.';

/** Follows ranges of zero bytes through a tensor's chunks. Offsets are from the tensor's start. */
class ZeroRanges {
  readonly ranges: { first: number; end: number }[] = [];
  private passed = 0;

  add(chunk: Buffer): void {
    const last = chunk.length - 1;
    // The ends too, since a range may go on in another chunk.
    for (let probe = 0; probe <= last; probe = probe === last ? chunk.length : Math.min(last, probe + MIN_ZERO_BYTES)) {
      if (chunk[probe] !== 0) continue;
      let [first, end] = [probe, probe];
      while (chunk[first - 1] === 0) first--;
      while (ZEROS.equals(chunk.subarray(end, end + MIN_ZERO_BYTES))) end += MIN_ZERO_BYTES;
      while (chunk[end] === 0) end++;
      const previous = this.ranges.at(-1);
      if (previous?.end === this.passed + first) previous.end = this.passed + end;
      else {
        if (previous && previous.end - previous.first < MIN_ZERO_BYTES) this.ranges.pop();
        this.ranges.push({ first: this.passed + first, end: this.passed + end });
      }
      probe = end - 1;
    }
    this.passed += chunk.length;
  }
}

function judgeZeros(tensor: TensorInfo, { ranges }: ZeroRanges): Finding | undefined {
  const place = { tensor: tensor.name, layer: layerOf(tensor.name) };
  const rowBytes = rowBytesOf(tensor);
  const long = ranges.filter(({ first, end }) => end - first >= Math.min(MIN_ZERO_BYTES, tensor.bytes));
  if (tensor.name.endsWith('.bias')) return undefined;
  // Padding tokens and pruned neurons leave whole rows of zeros. A download stops wherever it happens to be.
  const isWholeRows = ({ first, end }: (typeof ranges)[number]): boolean =>
    end - first < tensor.bytes &&
    (rowsOf(tensor) * rowBytes - first) % rowBytes < ROW_EDGE_BYTES &&
    end % rowBytes < ROW_EDGE_BYTES;
  const hole = long.find((range) => !isWholeRows(range));
  if (hole) {
    const where = `from byte ${tensor.offset + hole.first} of ${tensor.path}`;
    const message = `${hole.end - hole.first} bytes ${where} are all zero, as an interrupted download leaves them`;
    return { severity: 'fault', message, advice: GET_AGAIN, ...place };
  }
  const isByToken = /token_embd|^output\.|embed_tokens|shared_head_head/.test(tensor.name);
  if (long.length === 0 || isByToken) return undefined;
  const rows = long.reduce((count, { first, end }) => count + Math.round((end - first) / rowBytes), 0);
  const advice = `Some models have such dead rows. If the output is poor: ${GET_AGAIN}`;
  return { severity: 'warning', message: `${rows} whole rows are all zero`, advice, ...place };
}

async function* chunksOf(handle: FileHandle, tensor: TensorInfo, buffers: Buffer[]): AsyncGenerator<Buffer> {
  const size = CHUNK_BYTES - (CHUNK_BYTES % tensor.type.blockBytes);
  const read = async (at: number): Promise<Buffer> => {
    const buffer = buffers[(at / size) % buffers.length] as Buffer;
    const { bytesRead } = await handle.read(buffer, 0, Math.min(size, tensor.bytes - at), tensor.offset + at);
    if (bytesRead < Math.min(size, tensor.bytes - at)) throw new UserError(`${tensor.path} was cut short while in use`);
    return buffer.subarray(0, bytesRead);
  };
  for (let at = 0; at < tensor.bytes; at += size * buffers.length) {
    const starts = buffers.map((_, index) => at + index * size).filter((start) => start < tensor.bytes);
    yield* await Promise.all(starts.map(read));
  }
}

async function scanTensor(handle: FileHandle, tensor: TensorInfo, buffers: Buffer[]): Promise<Finding | undefined> {
  const { type, name, path } = tensor;
  const zeros = new ZeroRanges();
  let offset = tensor.offset;
  for await (const chunk of chunksOf(handle, tensor, buffers)) {
    const block = isServed(type) ? findNonFiniteBlock(type, chunk) : undefined;
    if (block !== undefined) {
      const at = offset + block * type.blockBytes;
      const { row, col } = locate(tensor, at);
      const what = type.blockSize === 1 ? 'value' : 'scale';
      const message = `the ${type.name} ${what} at row ${row}, column ${col} is not finite (byte ${at} of ${path})`;
      return { severity: 'fault', message, advice: GET_AGAIN, tensor: name, layer: layerOf(name) };
    }
    zeros.add(chunk);
    offset += chunk.length;
  }
  return judgeZeros(tensor, zeros);
}

/** Stops at the first fault. */
export async function scanFile(file: ModelFile, progress: (bytes: number) => void): Promise<Finding[]> {
  const buffers = Array.from({ length: READS_AHEAD }, () => Buffer.allocUnsafe(CHUNK_BYTES));
  const findings: Finding[] = [];
  let scanned = 0;
  for (const path of file.paths) {
    const tensors = [...file.tensors.values()].filter((tensor) => tensor.path === path);
    const handle = await open(path);
    try {
      for (const tensor of tensors.sort((a, b) => a.offset - b.offset)) {
        const finding = await scanTensor(handle, tensor, buffers);
        if (finding) findings.push(finding);
        if (finding && isFault(finding)) return findings;
        scanned += tensor.bytes;
        progress(scanned);
      }
    } finally {
      await handle.close();
    }
  }
  return findings;
}
