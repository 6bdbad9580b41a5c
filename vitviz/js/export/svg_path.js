// The path methods of a canvas context, recorded as SVG path data.

import { roundNumber } from "./svg_markup.js";

const FULL_TURN = 2 * Math.PI;

export class SvgPath {
  pathData = "";

  /** @param {string} command @param {number[]} values */
  #addCommand(command, ...values) {
    // A canvas ignores a call with a non-finite argument, whereas SVG would drop the whole path.
    if (values.every(Number.isFinite)) this.pathData += command + values.map(roundNumber).join(" ");
  }

  beginPath() {
    this.pathData = "";
  }

  closePath() {
    if (this.pathData) this.#addCommand("Z");
  }

  /** @param {number} x @param {number} y */
  moveTo(x, y) {
    this.#addCommand("M", x, y);
  }

  /** @param {number} x @param {number} y */
  lineTo(x, y) {
    this.#addCommand(this.pathData ? "L" : "M", x, y);
  }

  /** @param {number[]} coordinates */
  bezierCurveTo(...coordinates) {
    if (!this.pathData) this.moveTo(coordinates[0], coordinates[1]);
    this.#addCommand("C", ...coordinates);
  }

  /** @param {number[]} coordinates */
  quadraticCurveTo(...coordinates) {
    if (!this.pathData) this.moveTo(coordinates[0], coordinates[1]);
    this.#addCommand("Q", ...coordinates);
  }

  /** @param {number} x @param {number} y @param {number} width @param {number} height */
  rect(x, y, width, height) {
    this.moveTo(x, y);
    if (!width || !height) return this.lineTo(x + width, y + height);
    this.#addCommand("l", width, 0, 0, height, -width, 0);
    this.closePath();
  }

  /** @param {number} x @param {number} y @param {number} width @param {number} height
   * @param {number} maxRadius */
  roundRect(x, y, width, height, maxRadius) {
    const radius = Math.min(maxRadius, width / 2, height / 2);
    const [left, right] = [x + radius, x + width - radius];
    const [top, bottom] = [y + radius, y + height - radius];
    this.moveTo(left, y);
    this.arc(right, top, radius, -Math.PI / 2, 0);
    this.arc(right, bottom, radius, 0, Math.PI / 2);
    this.arc(left, bottom, radius, Math.PI / 2, Math.PI);
    this.arc(left, top, radius, Math.PI, 1.5 * Math.PI);
    this.closePath();
  }

  /** @param {number} x @param {number} y @param {number} radius @param {number} startAngle
   * @param {number} endAngle */
  arc(x, y, radius, startAngle, endAngle, isCounterclockwise = false) {
    const direction = isCounterclockwise ? -1 : 1;
    const difference = direction * (endAngle - startAngle);
    const sweep =
      difference >= FULL_TURN ? FULL_TURN : ((difference % FULL_TURN) + FULL_TURN) % FULL_TURN;
    /** @param {number} fraction @returns {[number, number]} */
    const getPoint = (fraction) => {
      const angle = startAngle + direction * sweep * fraction;
      return [x + radius * Math.cos(angle), y + radius * Math.sin(angle)];
    };
    this.lineTo(...getPoint(0));
    // One SVG arc cannot be a full circle.
    for (const fraction of [1 / 3, 2 / 3, 1]) {
      this.#addCommand("A", radius, radius, 0, 0, Number(direction > 0), ...getPoint(fraction));
    }
  }
}
