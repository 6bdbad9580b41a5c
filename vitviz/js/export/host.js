// The interface to `vitviz.image_export`, and the browser APIs that the renderers use, for QuickJS.

/** @typedef {{width: number, height: number, encoding: "jpeg" | "rgba", bytes: any}} HostBitmap */

/** The functions that Python defines.
 * @type {{
 *   getCharacterWidth(character: string, fontFace: string): number | null,
 *   getJpegSize(base64Data: string): string,
 *   encodeImageLayer(layerJson: string): string,
 * }} */
export const host = /** @type {any} */ (globalThis);

class HostImageData {
  /** @param {number} width @param {number} height */
  constructor(width, height) {
    this.width = width;
    this.height = height;
    this.data = new Uint8ClampedArray(4 * width * height);
  }
}

/** A canvas that only stores the pixels of `putImageData`. */
class HostCanvas {
  encoding = "rgba";
  bytes = new Uint8Array();
  append() {}
  getContext() {
    return this;
  }
  /** @param {HostImageData} imageData */
  putImageData(imageData) {
    this.bytes = new Uint8Array(imageData.data.buffer);
  }
}

class HostBlob {
  /** @param {any[]} parts */
  constructor([bytes]) {
    this.bytes = bytes;
  }
}

/** Decodes only ASCII, which is all that a payload's JSON header contains. */
class HostTextDecoder {
  /** @param {any} bytes */
  decode(bytes) {
    return atob(bytes.toBase64());
  }
}

Object.assign(globalThis, {
  Blob: HostBlob,
  ImageData: HostImageData,
  TextDecoder: HostTextDecoder,
  document: { createElement: () => new HostCanvas() },
  matchMedia: () => ({ matches: false }),
  /** @param {HostBlob} blob @returns {HostBitmap} */
  createImageBitmap({ bytes }) {
    const [width, height] = JSON.parse(host.getJpegSize(bytes.toBase64()));
    return { width, height, encoding: "jpeg", bytes };
  },
});

/** QuickJS has no `Intl`, so this formats as en-US does. @this {number} */
Number.prototype.toLocaleString = function () {
  const text = String(Number(this.toFixed(3)));
  return text.replace(/\d+/, (digits) => digits.replace(/\B(?=(\d{3})+$)/g, ","));
};
