// DOM helpers for elements, bitmaps and downloads. Text is never parsed as HTML.

const OBJECT_URL_TTL_MS = 10000;

/** @type {WeakMap<HTMLElement, string>} */
const renderedTexts = new WeakMap();

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tagName
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function createElement(tagName, properties = {}, ...children) {
  const node = document.createElement(tagName);
  Object.assign(node, properties);
  node.append(...children);
  return node;
}

/** Set the text of `node` if it changed. Skipping preserves text selections and translations.
 * @param {HTMLElement} node @param {string} text */
export function setText(node, text) {
  if (renderedTexts.get(node) !== text) node.textContent = text;
  renderedTexts.set(node, text);
}

/** Set the text of `node`, and wrap the first occurrence of each defined term in a `<dfn>`.
 * @param {HTMLElement} node @param {string} text
 * @param {Map<string, string>} unusedDefinitions by term; matched terms are deleted from it */
export function setTextWithDefinitions(node, text, unusedDefinitions) {
  const termPattern = [...unusedDefinitions.keys()]
    .sort((leftTerm, rightTerm) => rightTerm.length - leftTerm.length)
    .join("|");
  const segments = termPattern
    ? text.split(new RegExp(`(?<![\\w-])(${termPattern})(?![\\w-])`))
    : [text];
  const definitions = segments.map((segment) => {
    const definition = unusedDefinitions.get(segment);
    unusedDefinitions.delete(segment);
    return definition;
  });
  const contentKey = text + definitions.join();
  if (renderedTexts.get(node) === contentKey) return;
  renderedTexts.set(node, contentKey);
  node.replaceChildren(
    ...segments.map((segment, segmentIndex) => {
      if (!definitions[segmentIndex]) return segment;
      const termElement = createElement("dfn", { tabIndex: 0 }, segment);
      termElement.dataset.definition = definitions[segmentIndex];
      return termElement;
    }),
  );
}

/** Like `setTextWithDefinitions`, but `**` delimits bold text. @type {typeof setTextWithDefinitions} */
export function setProse(node, text, unusedDefinitions) {
  const segments = text.split("**");
  while (node.childElementCount > segments.length) node.lastElementChild?.remove();
  segments.forEach((segment, index) => {
    const child = node.children[index] ?? node.appendChild(createElement(index % 2 ? "b" : "span"));
    setTextWithDefinitions(/** @type {HTMLElement} */ (child), segment, unusedDefinitions);
  });
}

export const prefersReducedMotion = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

/** @param {Element} [node] */
export function scrollIntoView(node) {
  const behavior = prefersReducedMotion() ? "instant" : "smooth";
  node?.scrollIntoView({ block: "nearest", behavior });
}

/** @param {HTMLCanvasElement} canvas */
export function getContext2d(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

/** @param {ImageData} imageData */
export function createCanvas(imageData) {
  const canvas = createElement("canvas", { width: imageData.width, height: imageData.height });
  getContext2d(canvas).putImageData(imageData, 0, 0);
  return canvas;
}

/** Create a canvas whose pixel `pixelIndex` has the RGB triple that starts at
 * `rgbBytes[getOffset(pixelIndex)]`.
 * @param {number} width @param {number} height @param {Uint8Array} rgbBytes
 * @param {(pixelIndex: number) => number} getOffset
 * @param {(pixelIndex: number) => number} getAlpha returns 0 to 255 */
export function createBitmap(width, height, rgbBytes, getOffset, getAlpha = () => 255) {
  const imageData = new ImageData(width, height);
  const rgbaBytes = imageData.data;
  for (let pixelIndex = 0; pixelIndex < width * height; pixelIndex++) {
    const byteOffset = getOffset(pixelIndex);
    rgbaBytes[4 * pixelIndex] = rgbBytes[byteOffset];
    rgbaBytes[4 * pixelIndex + 1] = rgbBytes[byteOffset + 1];
    rgbaBytes[4 * pixelIndex + 2] = rgbBytes[byteOffset + 2];
    rgbaBytes[4 * pixelIndex + 3] = getAlpha(pixelIndex);
  }
  return createCanvas(imageData);
}

/** @param {Blob} blob @param {string} filename */
export function downloadBlob(blob, filename) {
  const anchor = createElement("a", { href: URL.createObjectURL(blob), download: filename });
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), OBJECT_URL_TTL_MS);
}
