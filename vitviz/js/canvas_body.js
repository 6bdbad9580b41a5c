// A panel body drawn by a renderer: a cached base layer, an overlay, and DOM labels on top.

/** @import { DrawContext, Layout, Panel, PanelBody, Renderer } from "./types.js" */
/** @import { FigureView } from "./figure_view.js" */

import { isDeepEqual } from "./deserialization.js";
import { createElement } from "./dom.js";
import { resetCanvas } from "./drawing.js";
import { attachGestureHandlers } from "./gestures.js";
import { updateLabelElements } from "./labels.js";
import { exportPng } from "./png_export.js";
import { resolveText } from "./selections.js";

/** @implements {PanelBody} */
export class CanvasBody {
  canvas = createElement("canvas", { role: "img" });
  labelLayer = createElement("div", { className: "labels" });
  node = createElement("div", { className: "drawing" }, this.canvas, this.labelLayer);
  width = 1;
  /** @type {DrawContext | undefined} */
  #baseContext;
  #baseCacheKey = "";
  #overlayCacheKey = "";
  /** @type {unknown[]} */
  #layoutInputs = [];

  /** @param {Panel} panel @param {Renderer} renderer @param {FigureView} view */
  constructor(panel, renderer, view) {
    this.panel = panel;
    this.renderer = renderer;
    this.view = view;
    /** @type {Layout} */
    this.layout = renderer.computeLayout(panel, this.width);
    if (renderer.isInteractive?.(panel)) attachGestureHandlers(this);
  }

  /** @param {Panel} panel @param {number} width */
  updateLayout(panel, width) {
    const layoutInputs = [panel, width, this.view.theme, devicePixelRatio];
    const isUnchanged = isDeepEqual(layoutInputs, this.#layoutInputs);
    this.#layoutInputs = layoutInputs;
    this.panel = panel;
    if (isUnchanged) return;
    this.width = width;
    this.layout = this.renderer.computeLayout(panel, width);
    this.#baseCacheKey = "";
  }

  /** @param {HTMLCanvasElement} canvas */
  #resetCanvas(canvas) {
    const { width, layout, view } = this;
    return resetCanvas(canvas, width, layout.canvasHeight, devicePixelRatio, view.theme);
  }

  refreshContent() {
    const { panel, renderer, layout, view, canvas } = this;
    const cacheKey = JSON.stringify([renderer.getBaseCacheKey?.(panel, view)]);
    const { selections, edits, pendingCellIndices } = view;
    const overlayCacheKey = JSON.stringify([selections, edits, pendingCellIndices]);
    if (cacheKey === this.#baseCacheKey && overlayCacheKey === this.#overlayCacheKey) return;
    this.#overlayCacheKey = overlayCacheKey;
    canvas.dataset.drawn = String(performance.now());
    if (!this.#baseContext || cacheKey !== this.#baseCacheKey) {
      this.#baseContext = this.#resetCanvas(this.#baseContext?.canvas ?? createElement("canvas"));
      this.#baseCacheKey = cacheKey;
      renderer.drawBase(this.#baseContext, panel, layout, view);
    }
    const context = this.#resetCanvas(canvas);
    const cssWidth = canvas.width / context.pixelRatio;
    const cssHeight = canvas.height / context.pixelRatio;
    context.drawImage(this.#baseContext.canvas, 0, 0, cssWidth, cssHeight);
    renderer.drawOverlay?.(context, panel, layout, view);
    updateLabelElements(this.labelLayer, [...this.#baseContext.labels, ...context.labels]);
    const title = resolveText(panel.title, view.selections);
    const description = renderer.getDescription?.(panel) ?? panel.alt;
    canvas.ariaLabel = [title, description].filter(Boolean).join(": ");
    const selectedIndex = "selection" in panel ? view.selections[String(panel.selection)] : null;
    canvas.dataset.selectedIndex = String(selectedIndex ?? "");
  }

  savePng() {
    exportPng(this.panel, this.renderer, this.view, this.width);
  }
}
