// Decoder for the format of `vitviz.serialization`.

import { createBitmap } from "./dom.js";

const LENGTH_PREFIX_BYTES = 4;

/** @type {Record<string, new (buffer: ArrayBuffer) => ArrayLike<number>>} */
const TYPED_ARRAYS_BY_DTYPE = {
  int8: Int8Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  int32: Int32Array,
  float32: Float32Array,
};

/** @param {{$: string, shape: number[], span: number[]}} reference @param {Uint8Array} binaryData */
function decodeBuffer({ $: encoding, shape, span: [offset, length] }, binaryData) {
  const bytes = new Uint8Array(binaryData.subarray(offset, offset + length)); // copied for alignment
  if (encoding === "jpeg") return createImageBitmap(new Blob([bytes]));
  if (encoding === "rgb") return createBitmap(shape[1], shape[0], bytes, (index) => 3 * index);
  return Object.assign(new TYPED_ARRAYS_BY_DTYPE[encoding](bytes.buffer), { shape });
}

/** Thrown for a payload that omits a buffer which the receiver does not have. */
export class MissingBufferError extends Error {}

/** Parse the JSON header of `bytes`, and replace its buffer references with arrays and bitmaps.
 * @param {Uint8Array} bytes
 * @param {Map<string, unknown>} buffersByDigest the previous payload's decoded buffers, which this
 *   payload may omit; they are replaced with its own */
export async function deserializePayload(bytes, buffersByDigest = new Map()) {
  const headerLength = new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  const headerEndOffset = LENGTH_PREFIX_BYTES + headerLength;
  const headerJson = new TextDecoder().decode(bytes.subarray(LENGTH_PREFIX_BYTES, headerEndOffset));
  const unusedDigests = new Set(buffersByDigest.keys());
  /** @type {Promise<unknown>[]} */
  const pendingDecodes = [];

  /** Not a `JSON.parse` reviver, which is several times slower. @param {any} parent */
  function resolveReferences(parent) {
    for (const key in parent) {
      const value = parent[key];
      if (!value || typeof value !== "object") continue;
      if (!value.$) {
        resolveReferences(value);
        continue;
      }
      if (!buffersByDigest.has(value.digest)) {
        if (!value.span) throw new MissingBufferError(`No buffer has digest ${value.digest}.`);
        buffersByDigest.set(value.digest, decodeBuffer(value, bytes.subarray(headerEndOffset)));
      }
      unusedDigests.delete(value.digest);
      const buffer = Promise.resolve(buffersByDigest.get(value.digest));
      pendingDecodes.push(buffer.then((decoded) => Object.assign(parent, { [key]: decoded })));
    }
  }

  const payload = JSON.parse(headerJson);
  resolveReferences(payload);
  for (const digest of unusedDigests) buffersByDigest.delete(digest);
  await Promise.all(pendingDecodes);
  return payload;
}

/** Compare deserialized values. Buffers are compared by identity, since equal ones are shared.
 * @param {any} left @param {any} right @returns {boolean} */
export function isDeepEqual(left, right) {
  if (left === right) return true;
  if (![Object, Array].includes(left?.constructor) || left.constructor !== right?.constructor) {
    return false;
  }
  const keys = Object.keys(left);
  return (
    keys.length === Object.keys(right).length &&
    keys.every((key) => isDeepEqual(left[key], right[key]))
  );
}
