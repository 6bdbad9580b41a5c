// Pointer and keyboard handlers of a canvas: hover, pin, swap and paint.

/** @import { CanvasBody } from "./canvas_body.js" */
/** @import { MaskPanel, Patches, Selections, ShufflePanel } from "./types.js" */

import { getMaskedCells, getPatchOrder } from "./editable_images.js";

/** @type {Record<string, [number, number]>} */
const CELL_DELTAS_BY_KEY = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/** @param {CanvasBody} body */
export function attachGestureHandlers(body) {
  const { canvas, renderer, view } = body;
  const isMaskPanel = body.panel.kind === "MaskPanel";
  /** @type {{x: number, y: number} | null} the last pointer position; null unless pressed */
  let dragPosition = null;
  /** @type {Selections | null} */
  let pressSelections = null;

  /** @param {number} x @param {number} y */
  const hitTest = (x, y) => renderer.hitTest?.(body.panel, body.layout, x, y, view) ?? null;
  /** @param {Selections} targetSelections */
  const getPatchIndex = (targetSelections) =>
    targetSelections[/** @type {Patches} */ (body.panel).selection];

  /** Add a cell to the stroke. A stroke that starts on a masked cell erases, and holds `~index`.
   * @param {Selections | null} targetSelections */
  function paintCell(targetSelections) {
    if (!targetSelections) return;
    const patchIndex = getPatchIndex(targetSelections);
    const stroke = view.pendingCellIndices;
    const isErasing = stroke.length
      ? stroke[0] < 0
      : getMaskedCells(/** @type {MaskPanel} */ (body.panel), view).has(patchIndex);
    const signedIndex = isErasing ? ~patchIndex : patchIndex;
    if (!stroke.includes(signedIndex)) stroke.push(signedIndex);
  }

  /** Swap the endpoints of a drag, or two clicked cells. A second click on a cell deselects it.
   * @param {Selections} startSelections @param {Selections} endSelections */
  function swapCells(startSelections, endSelections) {
    const panel = /** @type {ShufflePanel} */ (body.panel);
    const patchOrder = getPatchOrder(panel, view);
    const startIndex = patchOrder.indexOf(getPatchIndex(startSelections));
    const endIndex = patchOrder.indexOf(getPatchIndex(endSelections));
    const sourceIndex = startIndex === endIndex ? view.pendingCellIndices[0] : startIndex;
    view.pendingCellIndices = sourceIndex === undefined ? [endIndex] : [];
    if (sourceIndex !== undefined && sourceIndex !== endIndex) {
      view.addEdits({ swap: [sourceIndex, endIndex] });
    }
    view.setHover({ [panel.selection]: getPatchOrder(panel, view)[endIndex] });
  }

  /** Apply a completed click, tap, drag or key press.
   * @param {Selections | null} startSelections @param {Selections | null} endSelections */
  function commitGesture(startSelections, endSelections) {
    if (isMaskPanel) {
      paintCell(endSelections);
      if (view.pendingCellIndices.length)
        view.addEdits({ paint: view.pendingCellIndices.splice(0) });
    } else if (endSelections && body.panel.kind === "ShufflePanel") {
      swapCells(startSelections ?? endSelections, endSelections);
    } else if (endSelections) {
      view.pinSelections(endSelections);
    }
    view.refreshPanels();
  }

  /** @param {PointerEvent} event */
  function handlePointerMove({ offsetX: x, offsetY: y }) {
    const previousCellCount = view.pendingCellIndices.length;
    if (dragPosition && isMaskPanel) {
      // Interpolate, because a fast stroke skips cells between events.
      const dx = x - dragPosition.x;
      const dy = y - dragPosition.y;
      const stepCount = Math.ceil(Math.hypot(dx, dy));
      for (let stepIndex = 0; stepIndex <= stepCount; stepIndex++) {
        const fraction = stepCount ? stepIndex / stepCount : 0;
        paintCell(hitTest(dragPosition.x + dx * fraction, dragPosition.y + dy * fraction));
      }
    }
    if (dragPosition) dragPosition = { x, y };
    view.setHover(hitTest(x, y) ?? {});
    if (view.pendingCellIndices.length !== previousCellCount) view.refreshPanels();
  }

  canvas.tabIndex = 0;
  canvas.onpointermove = handlePointerMove;
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    dragPosition = { x: event.offsetX, y: event.offsetY };
    pressSelections = hitTest(dragPosition.x, dragPosition.y);
    handlePointerMove(event);
  };
  canvas.onpointerup = (event) => {
    if (!dragPosition) return;
    handlePointerMove(event);
    dragPosition = null;
    commitGesture(pressSelections, hitTest(event.offsetX, event.offsetY));
  };
  canvas.onpointercancel = () => {
    if (isMaskPanel) view.pendingCellIndices = []; // the touch became a scroll
    dragPosition = null;
    view.clearHover();
  };
  canvas.onpointerleave = (event) => {
    if (event.pointerType === "mouse") view.clearHover();
  };
  canvas.onblur = () => view.clearHover();
  canvas.onkeydown = (event) => {
    const isCommitKey = event.key === "Enter" || event.key === " ";
    const cellDelta = isCommitKey ? [0, 0] : CELL_DELTAS_BY_KEY[event.key];
    const targetSelections =
      cellDelta && renderer.moveSelection?.(body.panel, view, cellDelta[0], cellDelta[1]);
    if (!targetSelections || event.shiftKey || event.ctrlKey || event.altKey || event.metaKey)
      return;
    event.preventDefault();
    event.stopPropagation(); // notebooks bind these keys too
    view.setHover(targetSelections);
    if (isCommitKey) commitGesture(targetSelections, targetSelections);
  };
}
