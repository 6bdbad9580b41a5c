// Lookup of array elements and dynamic text by the current selections.

/** @import { Selections, Text } from "./types.js" */

import { clamp } from "./geometry.js";

/** Return the row-major index over the leading axes of `shape`, one axis per selection name.
 * @param {string[]} selectionNames @param {number[]} shape @param {Selections} selections */
export function getFlatIndex(selectionNames, shape, selections) {
  let flatIndex = 0;
  selectionNames.forEach((selectionName, axisIndex) => {
    flatIndex =
      flatIndex * shape[axisIndex] + clamp(selections[selectionName] ?? 0, 0, shape[axisIndex] - 1);
  });
  return flatIndex;
}

/** @param {Text} text @param {Selections} selections */
export function resolveText(text, selections) {
  if (typeof text === "string") return text;
  const segments = text.map((segment) => {
    if (typeof segment === "string") return segment;
    const { selection_names, values, decimal_count } = segment;
    const shape = "shape" in values ? values.shape : [values.length];
    const value = values[getFlatIndex(selection_names, shape, selections)];
    return decimal_count === null ? value : Number(value).toFixed(decimal_count);
  });
  return segments.join("");
}
