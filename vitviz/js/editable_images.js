// Renderers for shuffling and masking patches. Edits are drawn before the server acknowledges them.

/** @import { InteractionState, MaskPanel, Patches, Renderer, ShufflePanel } from "./types.js" */

import { drawBitmap, drawHighlight, fillBox, SECONDARY_HIGHLIGHT_COLOR } from "./drawing.js";
import {
  findCellIndex,
  fitBox,
  getCellBox,
  getImageBox,
  moveCellIndex,
  snapToPixels,
} from "./geometry.js";
import { shouldSmooth } from "./image_panel.js";

/** Return the cell indices of each unacknowledged edit of `selection`.
 * @param {InteractionState} state @param {string} selection */
const getEditedCellIndices = ({ edits }, selection) =>
  edits.filter((edit) => edit.selection === selection).map((edit) => [edit.value].flat());

/** Return the patch index in each cell, after the unacknowledged swaps.
 * @param {ShufflePanel} panel @param {InteractionState} state */
export function getPatchOrder(panel, state) {
  const patchOrder = [...panel.order];
  for (const [sourceIndex, targetIndex] of getEditedCellIndices(state, "swap"))
    [patchOrder[sourceIndex], patchOrder[targetIndex]] = [
      patchOrder[targetIndex],
      patchOrder[sourceIndex],
    ];
  return patchOrder;
}

/** Return the masked cell indices, after the unacknowledged strokes and the stroke in progress.
 * @param {MaskPanel} panel @param {InteractionState} state */
export function getMaskedCells(panel, state) {
  const maskedCells = new Set(panel.masked_cells);
  const strokes = [...getEditedCellIndices(state, "paint"), state.pendingCellIndices];
  for (const signedIndex of strokes.flat()) {
    if (signedIndex < 0) maskedCells.delete(~signedIndex);
    else maskedCells.add(signedIndex);
  }
  return maskedCells;
}

/** @param {Patches} panel @param {number} canvasWidth */
function computeLayout({ image }, canvasWidth) {
  const box = fitBox(canvasWidth, canvasWidth, image.height / image.width);
  return { ...box, canvasHeight: box.height };
}

/** @type {Renderer<ShufflePanel>} */
export const shuffleRenderer = {
  computeLayout,
  getBaseCacheKey: getPatchOrder,
  drawBase(context, panel, layout, state) {
    const { image, grid } = panel;
    drawBitmap(context, image, layout, shouldSmooth(image));
    getPatchOrder(panel, state).forEach((patchIndex, cellIndex) => {
      if (patchIndex === cellIndex) return;
      const sourceBox = getCellBox(getImageBox(image), grid, patchIndex);
      const targetBox = snapToPixels(getCellBox(layout, grid, cellIndex), context.pixelRatio);
      drawBitmap(context, image, targetBox, shouldSmooth(image), sourceBox);
    });
  },
  drawOverlay(context, panel, layout, state) {
    const selectedCellIndex = getPatchOrder(panel, state).indexOf(
      state.selections[panel.selection],
    );
    if (selectedCellIndex >= 0)
      drawHighlight(context, getCellBox(layout, panel.grid, selectedCellIndex));
    for (const cellIndex of state.pendingCellIndices) {
      drawHighlight(context, getCellBox(layout, panel.grid, cellIndex), SECONDARY_HIGHLIGHT_COLOR);
    }
  },
  isInteractive: () => true,
  hitTest(panel, layout, x, y, state) {
    const cellIndex = findCellIndex(layout, panel.grid, x, y);
    if (cellIndex === null) return null;
    return { [panel.selection]: getPatchOrder(panel, state)[cellIndex] };
  },
  moveSelection(panel, state, dx, dy) {
    const patchOrder = getPatchOrder(panel, state);
    const cellIndex = Math.max(0, patchOrder.indexOf(state.selections[panel.selection]));
    return { [panel.selection]: patchOrder[moveCellIndex(panel.grid, cellIndex, dx, dy)] };
  },
};

/** @type {Renderer<MaskPanel>} */
export const maskRenderer = {
  computeLayout,
  drawBase: (context, { image }, layout) => drawBitmap(context, image, layout, shouldSmooth(image)),
  drawOverlay(context, panel, layout, state) {
    for (const cellIndex of getMaskedCells(panel, state)) {
      const cellBox = getCellBox(layout, panel.grid, cellIndex);
      fillBox(context, snapToPixels(cellBox, context.pixelRatio), "#808080");
    }
    if (panel.selection in state.selections) {
      drawHighlight(context, getCellBox(layout, panel.grid, state.selections[panel.selection]));
    }
  },
  isInteractive: () => true,
  hitTest(panel, layout, x, y) {
    const cellIndex = findCellIndex(layout, panel.grid, x, y);
    return cellIndex === null ? null : { [panel.selection]: cellIndex };
  },
  moveSelection: ({ selection, grid }, { selections }, dx, dy) => ({
    [selection]: moveCellIndex(grid, selections[selection] ?? 0, dx, dy),
  }),
};
