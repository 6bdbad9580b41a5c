// Drawings of the panel bodies that are DOM elements in a browser. Each returns its height.

/** @import { Gallery, Selections, Table } from "../types.js" */
/** @import { SvgContext } from "./svg_context.js" */

import { drawBitmap, fillBox, GRAY, ORANGE } from "../drawing.js";
import { clamp } from "../geometry.js";
import { measureRuns } from "./svg_text.js";
import { drawTextBlock, makeRuns, wrapRuns } from "./text_blocks.js";

const CELL_STYLE = { fontSize: 13, lineHeight: 18 };
const CELL_PADDING_X_PX = 7;
const CELL_PADDING_Y_PX = 4;
const CARD_STYLE = { fontSize: 12, lineHeight: 16 };
const CARD_PADDING_PX = 4;
const SELECTED_ROW_COLOR = "#3d95e833";

/** @param {number[]} values */
const sumValues = (values) => values.reduce((total, value) => total + value, 0);

/** @param {number} rowIndex 0 for the header @param {string} text */
const makeCellRuns = (rowIndex, text) => makeRuns(text, rowIndex ? "regular" : "bold");

/** Divide `tableWidth` as a browser does: between each column's longest word and longest cell.
 * @param {Table} panel @param {number} tableWidth */
function computeColumnWidths({ header, rows, numeric_columns }, tableWidth) {
  /** @param {boolean} isWrapped */
  const measureColumns = (isWrapped) =>
    header.map((_, columnIndex) => {
      const widths = [header, ...rows].flatMap((row, rowIndex) => {
        const canWrap = isWrapped && !(rowIndex && numeric_columns.includes(columnIndex));
        const segments = canWrap ? row[columnIndex].split(" ") : [row[columnIndex]];
        return segments.map((text) =>
          measureRuns(makeCellRuns(rowIndex, text), CELL_STYLE.fontSize),
        );
      });
      return Math.max(...widths) + 2 * CELL_PADDING_X_PX + 1;
    });
  const [minWidths, maxWidths] = [true, false].map(measureColumns);
  const [minTotal, maxTotal] = [minWidths, maxWidths].map(sumValues);
  const fraction = clamp((tableWidth - minTotal) / (maxTotal - minTotal || 1), 0, 1);
  const widths = minWidths.map((width, index) => width + fraction * (maxWidths[index] - width));
  return widths.map((width) => (width * tableWidth) / sumValues(widths));
}

/** @param {SvgContext & any} context @param {Table} panel @param {number} width
 * @param {Selections} selections */
export function drawTable(context, panel, width, selections) {
  const columnWidths = computeColumnWidths(panel, width);
  const textWidths = columnWidths.map((columnWidth) => columnWidth - 2 * CELL_PADDING_X_PX);
  const selectionIndices = panel.selection_indices ?? [...panel.rows.keys()];
  const selectedIndex = selectionIndices.indexOf(selections[panel.selection ?? ""]);
  let y = 0;
  [panel.header, ...panel.rows].forEach((row, rowIndex) => {
    const cellRuns = row.map((text) => makeCellRuns(rowIndex, text));
    const lineCounts = cellRuns.map(
      (runs, index) => wrapRuns(runs, CELL_STYLE.fontSize, textWidths[index]).length,
    );
    const height = Math.max(...lineCounts) * CELL_STYLE.lineHeight + 2 * CELL_PADDING_Y_PX;
    if (rowIndex && rowIndex - 1 === selectedIndex) {
      fillBox(context, { x: 0, y, width, height }, SELECTED_ROW_COLOR);
    }
    y += height;
    cellRuns.forEach((runs, index) => {
      const align = panel.numeric_columns.includes(index) ? "right" : "left";
      const x = sumValues(columnWidths.slice(0, index)) + CELL_PADDING_X_PX;
      const top = y - CELL_PADDING_Y_PX - lineCounts[index] * CELL_STYLE.lineHeight;
      drawTextBlock(context, runs, { ...CELL_STYLE, align }, x, top, textWidths[index]);
    });
    fillBox(context, { x: 0, y: y++, width, height: 1 }, `${GRAY}55`);
  });
  return y;
}

/** @param {SvgContext & any} context @param {Gallery} panel @param {number} width */
export function drawGallery(context, { image, cards, min_card_width_px }, width) {
  const columnCount = Math.max(1, Math.floor(width / (min_card_width_px + CARD_PADDING_PX)));
  const size = width / columnCount - 2 * CARD_PADDING_PX;
  let [y, bottom] = [0, 0];
  cards.forEach(({ label, detail, is_incorrect }, cardIndex) => {
    if (cardIndex % columnCount === 0) y = bottom + CARD_PADDING_PX;
    const x = ((cardIndex % columnCount) * width) / columnCount + CARD_PADDING_PX;
    const source = { x: 0, y: cardIndex * image.width, width: image.width, height: image.width };
    drawBitmap(context, image, { x, y, width: size, height: size }, true, source);
    const runs = [
      ...makeRuns(`${is_incorrect ? "× " : ""}${label}\n`, "bold"),
      ...makeRuns(detail),
    ];
    const height = drawTextBlock(context, runs, CARD_STYLE, x, y + size, size);
    if (is_incorrect) fillBox(context, { x, y: y + size, width: size, height }, `${ORANGE}30`);
    bottom = Math.max(bottom, y + size + height + CARD_PADDING_PX);
  });
  return bottom;
}
