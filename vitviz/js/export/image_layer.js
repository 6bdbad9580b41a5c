// Consecutive `drawImage` calls, which Python composites into one embedded image. Pixel grids are
// upscaled there, because not every SVG viewer supports `image-rendering`.

/** @import { HostBitmap } from "./host.js" */
/** @import { Attributes } from "./svg_markup.js" */

import { host } from "./host.js";
import { formatElement } from "./svg_markup.js";

export class ImageLayer {
  isGrayscale = false;
  /** @type {Map<HostBitmap, number>} */
  #sourceIndices = new Map();
  /** @type {{source_index: number, source: number[], target: number[], is_smooth: boolean}[]} */
  #draws = [];
  #bounds = [Infinity, Infinity, -Infinity, -Infinity];

  /** @param {Attributes} attributes @param {number} pixelRatio */
  constructor(attributes, pixelRatio) {
    this.attributes = attributes;
    this.pixelRatio = pixelRatio;
  }

  /** @param {HostBitmap} bitmap @param {number[]} sourceRect x, y, width and height
   * @param {number[]} targetRect @param {boolean} isSmooth */
  addDraw(bitmap, sourceRect, targetRect, isSmooth) {
    const [source, targetEdges] = [sourceRect, targetRect].map(([x, y, width, height]) => [
      x,
      y,
      x + width,
      y + height,
    ]);
    const target = targetEdges.map((edge) => Math.round(edge * this.pixelRatio));
    if (!(target[0] < target[2] && target[1] < target[3])) return;
    const sourceIndex = this.#sourceIndices.get(bitmap) ?? this.#sourceIndices.size;
    this.#sourceIndices.set(bitmap, sourceIndex);
    this.#draws.push({ source_index: sourceIndex, source, target, is_smooth: isSmooth });
    this.#bounds = this.#bounds.map((edge, index) =>
      (index < 2 ? Math.min : Math.max)(edge, target[index]),
    );
  }

  toString() {
    if (!this.#draws.length) return "";
    const sources = [...this.#sourceIndices.keys()].map(({ width, height, encoding, bytes }) => ({
      size: [width, height],
      encoding,
      data: bytes.toBase64(),
    }));
    const bounds = this.#bounds;
    const layer = { sources, draws: this.#draws, bounds, is_grayscale: this.isGrayscale };
    const [left, top, right, bottom] = bounds.map((edge) => edge / this.pixelRatio);
    const isPixelated = this.#draws.every((draw) => !draw.is_smooth);
    return formatElement("image", {
      x: left,
      y: top,
      width: right - left,
      height: bottom - top,
      ...this.attributes,
      "image-rendering": isPixelated ? "optimizeSpeed" : undefined,
      style: isPixelated ? "image-rendering:pixelated" : undefined,
      "xlink:href": host.encodeImageLayer(JSON.stringify(layer)),
    });
  }
}
