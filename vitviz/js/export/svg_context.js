// The subset of `CanvasRenderingContext2D` that the renderers use, recorded as SVG elements.
// A path takes the transform that is current when it is painted.

/** @import { Label, Theme } from "../types.js" */
/** @import { HostBitmap } from "./host.js" */
/** @import { FontFace, TextRun } from "./svg_text.js" */

import { ImageLayer } from "./image_layer.js";
import { formatElement, formatStartTag, roundNumber, splitAlpha } from "./svg_markup.js";
import { SvgPath } from "./svg_path.js";
import { formatText, measureRuns } from "./svg_text.js";

const MIDDLE_TO_BASELINE_EM = 0.35;

class LinearGradient {
  /** @type {string[]} */
  stopElements = [];

  /** @param {number[]} coordinates */
  constructor(coordinates) {
    this.coordinates = coordinates;
  }

  /** @param {number} offset @param {string} cssColor */
  addColorStop(offset, cssColor) {
    const [color, opacity] = splitAlpha(cssColor);
    this.stopElements.push(
      formatElement("stop", { offset, "stop-color": color, "stop-opacity": opacity }),
    );
  }
}

/** Every public field is part of the state that `save` and `restore` keep. */
export class SvgContext extends SvgPath {
  /** @type {string | LinearGradient} */
  fillStyle = "#000";
  /** @type {string | LinearGradient} */
  strokeStyle = "#000";
  lineWidth = 1;
  lineCap = "butt";
  lineJoin = "miter";
  /** @type {number[]} */
  lineDash = [];
  globalAlpha = 1;
  globalCompositeOperation = "source-over";
  imageSmoothingEnabled = true;
  font = "10px sans-serif";
  textAlign = "left";
  textBaseline = "alphabetic";
  transformText = "";
  clipCount = 0;
  /** @type {Label[]} */
  labels = [];

  /** @type {(string | ImageLayer)[]} */
  #elements = [];
  /** @type {SvgContext[]} */
  #savedStates = [];

  /** @param {Theme} theme @param {number} pixelRatio resolution of embedded images */
  constructor(theme, pixelRatio) {
    super();
    this.theme = theme;
    this.pixelRatio = pixelRatio;
  }

  getMarkup() {
    return this.#elements.join("\n");
  }

  save() {
    this.#savedStates.push({ ...this });
  }

  restore() {
    const { clipCount, pathData } = this;
    Object.assign(this, this.#savedStates.pop(), { pathData });
    if (clipCount > this.clipCount) this.#elements.push("</g>".repeat(clipCount - this.clipCount));
  }

  /** @param {string} name @param {number[]} values */
  #addTransform(name, ...values) {
    const transform = `${name}(${values.map(roundNumber).join(" ")})`;
    this.transformText = `${this.transformText} ${transform}`.trimStart();
  }

  /** @param {number} x @param {number} y */
  translate(x, y) {
    this.#addTransform("translate", x, y);
  }

  /** @param {number} x @param {number} y */
  scale(x, y) {
    this.#addTransform("scale", x, y);
  }

  /** @param {number} radians */
  rotate(radians) {
    if (radians) this.#addTransform("rotate", (180 * radians) / Math.PI);
  }

  /** @param {number[]} lineDash */
  setLineDash(lineDash) {
    this.lineDash = lineDash;
  }

  /** @param {number[]} coordinates */
  createLinearGradient(...coordinates) {
    return new LinearGradient(coordinates);
  }

  #getTransform() {
    return { transform: this.transformText || undefined };
  }

  /** Add an element that others reference, and return its URL.
   * @param {string} tagName @param {Record<string, string | number>} attributes
   * @param {string} content */
  #addDefinition(tagName, attributes, content) {
    const id = `${tagName}${this.#elements.length}`;
    const definition = formatElement(tagName, { id, ...attributes }, content);
    this.#elements.push(formatElement("defs", {}, definition));
    return `url(#${id})`;
  }

  /** @param {"fill" | "stroke"} property */
  #getPaintAttributes(property) {
    if (this.globalCompositeOperation !== "source-over") {
      throw new Error(`SVG export does not support "${this.globalCompositeOperation}" blending.`);
    }
    let style = property === "fill" ? this.fillStyle : this.strokeStyle;
    if (style instanceof LinearGradient) {
      const [x1, y1, x2, y2] = style.coordinates;
      const attributes = { x1, y1, x2, y2, gradientUnits: "userSpaceOnUse" };
      style = this.#addDefinition("linearGradient", attributes, style.stopElements.join(""));
    }
    const [color, alpha] = splitAlpha(style);
    const opacity = alpha * this.globalAlpha;
    return {
      [property]: color,
      [`${property}-opacity`]: opacity < 1 ? opacity : undefined,
      ...this.#getTransform(),
    };
  }

  /** @param {string} [fillRule] */
  fill(fillRule) {
    const attributes = { ...this.#getPaintAttributes("fill"), "fill-rule": fillRule };
    this.#elements.push(formatElement("path", { d: this.pathData, ...attributes }));
  }

  stroke() {
    const attributes = {
      ...this.#getPaintAttributes("stroke"),
      "stroke-width": this.lineWidth,
      "stroke-linecap": this.lineCap,
      "stroke-linejoin": this.lineJoin,
      "stroke-dasharray": this.lineDash.join(" ") || undefined,
    };
    this.#elements.push(formatElement("path", { d: this.pathData, fill: "none", ...attributes }));
  }

  clip() {
    const path = formatElement("path", { d: this.pathData, ...this.#getTransform() });
    const clipUrl = this.#addDefinition("clipPath", {}, path);
    this.#elements.push(formatStartTag("g", { "clip-path": clipUrl }));
    this.clipCount++;
  }

  /** @param {number} x @param {number} y @param {number} width @param {number} height */
  fillRect(x, y, width, height) {
    const lastElement = this.#elements.at(-1);
    // Not every SVG viewer has blend modes, so the image under the rectangle is converted instead.
    if (this.globalCompositeOperation === "saturation" && lastElement instanceof ImageLayer) {
      lastElement.isGrayscale = true;
    } else if (width && height && Number.isFinite(x + y + width + height)) {
      const attributes = {
        x: Math.min(x, x + width),
        y: Math.min(y, y + height),
        width: Math.abs(width),
        height: Math.abs(height),
        ...this.#getPaintAttributes("fill"),
      };
      this.#elements.push(formatElement("rect", attributes));
    }
  }

  /** @param {[number, number, number, number]} rect */
  strokeRect(...rect) {
    const { pathData } = this;
    this.beginPath();
    this.rect(...rect);
    this.stroke();
    this.pathData = pathData;
  }

  /** @param {HostBitmap} bitmap @param {number[]} rects the source rectangle, then the target */
  drawImage(bitmap, ...rects) {
    const opacity = this.globalAlpha < 1 ? this.globalAlpha : undefined;
    const attributes = { opacity, ...this.#getTransform() };
    let layer = this.#elements.at(-1);
    if (
      !(layer instanceof ImageLayer) ||
      layer.isGrayscale ||
      JSON.stringify(layer.attributes) !== JSON.stringify(attributes)
    ) {
      layer = new ImageLayer(attributes, this.pixelRatio);
      this.#elements.push(layer);
    }
    const sourceRect = rects.length > 4 ? rects.slice(0, 4) : [0, 0, bitmap.width, bitmap.height];
    layer.addDraw(bitmap, sourceRect, rects.slice(-4), this.imageSmoothingEnabled);
  }

  /** @returns {{fontFace: FontFace, fontSize: number}} */
  #parseFont() {
    const fontSize = Number(this.font.match(/([\d.]+)px/)?.[1]);
    if (this.font.includes("monospace")) return { fontFace: "code", fontSize };
    return { fontFace: /^([6-9]00|bold) /.test(this.font) ? "bold" : "regular", fontSize };
  }

  /** @param {string} text */
  measureText(text) {
    const { fontFace, fontSize } = this.#parseFont();
    return { width: measureRuns([{ text, fontFace }], fontSize) };
  }

  /** @param {string} text @param {number} x @param {number} y */
  fillText(text, x, y) {
    const { fontFace, fontSize } = this.#parseFont();
    this.fillRuns([{ text, fontFace }], x, y, fontSize);
  }

  /** Like `fillText`, for one line in several font faces.
   * @param {TextRun[]} runs @param {number} x @param {number} y @param {number} fontSize */
  fillRuns(runs, x, y, fontSize) {
    const baselineY = y + (this.textBaseline === "middle" ? MIDDLE_TO_BASELINE_EM * fontSize : 0);
    const attributes = this.#getPaintAttributes("fill");
    this.#elements.push(formatText(runs, x, baselineY, fontSize, this.textAlign, attributes));
  }
}
