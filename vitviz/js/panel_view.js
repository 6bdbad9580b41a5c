// A rendered panel: title, body, buttons and caption.

/** @import { ImagePanel, Panel, PanelBody, Renderer, ReshapePanel } from "./types.js" */
/** @import { FigureView } from "./figure_view.js" */

import { barChartRenderer } from "./bar_chart.js";
import { CanvasBody } from "./canvas_body.js";
import { createDetailLink } from "./detail_link.js";
import { dialRenderer } from "./dials.js";
import { createElement, setProse, setText, setTextWithDefinitions } from "./dom.js";
import { maskRenderer, shuffleRenderer } from "./editable_images.js";
import { encoderBlocksRenderer } from "./encoder_blocks.js";
import { flowDiagramRenderer } from "./flow_diagram.js";
import { createGalleryBody } from "./gallery.js";
import { createTourBody } from "./guided_tour.js";
import { imageRenderer } from "./image_panel.js";
import { lineChartRenderer } from "./line_chart.js";
import { matchRenderer } from "./match_panel.js";
import { matrixRenderer } from "./matrix_panel.js";
import { modelFlowRenderer } from "./model_flow.js";
import { createModelFlowBody } from "./model_flow_body.js";
import { patchZoomRenderer, reshapeRenderer } from "./patch_panels.js";
import { scoreMatrixRenderer } from "./score_matrix.js";
import { resolveText } from "./selections.js";
import { smallMultiplesRenderer } from "./small_multiples.js";
import { createTableBody } from "./table.js";
import { tensorDiagramRenderer } from "./tensor_diagram.js";
import { tokenPixelsRenderer } from "./token_pixels.js";

/** @type {Record<string, Renderer>} */
export const CANVAS_RENDERERS = {
  BarChart: barChartRenderer,
  DialPanel: dialRenderer,
  EncoderBlocks: encoderBlocksRenderer,
  FlowDiagram: flowDiagramRenderer,
  ImagePanel: imageRenderer,
  LineChart: lineChartRenderer,
  MaskPanel: maskRenderer,
  MatchPanel: matchRenderer,
  MatrixPanel: matrixRenderer,
  ModelFlow: modelFlowRenderer,
  PatchZoom: patchZoomRenderer,
  ReshapePanel: reshapeRenderer,
  ScoreMatrix: scoreMatrixRenderer,
  ShufflePanel: shuffleRenderer,
  SmallMultiples: smallMultiplesRenderer,
  TensorDiagram: tensorDiagramRenderer,
  TokenPixels: tokenPixelsRenderer,
};

/** @type {Record<string, (view: FigureView, panel: Panel) => PanelBody>} */
const DOM_BODY_FACTORIES = {
  Gallery: createGalleryBody,
  GuidedTour: createTourBody,
  ModelFlow: createModelFlowBody,
  Table: createTableBody,
};

/** Return the labels of the buttons of `panel`, and the selection that they set.
 * @param {Panel} panel */
export function getButtonSpec(panel) {
  const { button_labels, stages, selection } = /** @type {Partial<ImagePanel & ReshapePanel>} */ (
    panel
  );
  return stages
    ? { selection: "stage", labels: stages }
    : { selection: selection ?? "", labels: button_labels ?? [] };
}

export class PanelView {
  #titleElement = createElement("b");
  #captionTextElement = createElement("span");
  #hintElement = createElement("span", { className: "hint" });
  #captionElement = createElement("figcaption", {}, this.#captionTextElement, this.#hintElement);
  #saveButton = createElement(
    "button",
    { className: "save" },
    createElement("span", {}, "PNG "),
    "↓",
  );
  /** @type {HTMLButtonElement[]} */
  #selectionButtons = [];
  /** @type {PanelBody | undefined} */
  #body;
  /** @type {Panel | undefined} */
  #renderedPanel;
  #width = 1;

  /** @param {Panel} panel @param {FigureView} view */
  constructor(panel, view) {
    this.panel = panel;
    this.view = view;
    /** @type {HTMLElement} */
    this.node = this.#createNode();
  }

  #createNode() {
    const { kind, is_code } = this.panel;
    if (kind === "Paragraph") {
      const className = is_code ? "code" : "prose";
      return createElement("p", { className }, this.#captionTextElement);
    }
    if (kind !== "Headline") return this.#createFigureElement();
    return createElement(
      "p",
      { role: "status" },
      this.#titleElement,
      " ",
      this.#captionTextElement,
    );
  }

  #createFigureElement() {
    const { panel, view } = this;
    /** @type {PanelBody} */
    const body =
      DOM_BODY_FACTORIES[panel.kind]?.(view, panel) ??
      new CanvasBody(panel, CANVAS_RENDERERS[panel.kind], view);
    this.#body = body;
    this.#saveButton.onclick = () => body.savePng?.();
    const saveButton = body.savePng ? this.#saveButton : "";
    const header = createElement(
      "header",
      {},
      this.#titleElement,
      saveButton,
      createDetailLink(panel.detail_page, view),
    );
    const buttonRow = this.#createButtonRow();
    const node = createElement("figure", {}, header, body.node, buttonRow, this.#captionElement);
    node.addEventListener("focusin", () =>
      this.#captionElement.setAttribute("aria-live", "polite"),
    );
    return node;
  }

  #createButtonRow() {
    const { view } = this;
    const { selection, labels } = getButtonSpec(this.panel);
    if (!labels.length) return "";
    const isAnimated = selection === "stage";
    this.#selectionButtons = labels.map((label, buttonIndex) => {
      const button = createElement("button", {}, label);
      button.onclick = () => view.pinSelections({ [selection]: buttonIndex });
      if (!isAnimated) button.onpointerenter = () => view.setHover({ [selection]: buttonIndex });
      button.onpointerleave = () => view.clearHover();
      return button;
    });
    const buttonRow = createElement("div", { className: "buttons" }, ...this.#selectionButtons);
    if (isAnimated) {
      const onclick = () => view.playStages(labels.length - 1);
      buttonRow.prepend(createElement("button", { onclick }, "Play"));
    }
    return buttonRow;
  }

  /** Return the panel, or its placeholder while a server selection differs from the figure's. */
  #getActivePanel() {
    const { selections, figure } = this.view;
    const isStale = this.panel.server_selections.some(
      (selection) => selections[selection] !== figure.selections[selection],
    );
    return (isStale && this.panel.placeholder) || this.panel;
  }

  /** @param {number} width in CSS pixels */
  updateLayout(width) {
    this.#renderedPanel = this.#getActivePanel();
    this.#width = width;
    const { title, caption, hint, is_code } = this.#renderedPanel;
    this.node.classList.toggle("untitled", !title);
    this.#captionElement.hidden = !caption && !hint;
    this.#captionElement.classList.toggle("code", is_code);
    this.#captionElement.classList.toggle("dynamic", typeof caption !== "string");
    setText(this.#hintElement, caption && hint ? ` ${hint}` : hint);
    this.#body?.updateLayout(this.#renderedPanel, width);
  }

  /** @param {Map<string, string>} unusedDefinitions terms that no earlier caption has defined */
  refreshContent(unusedDefinitions) {
    const { selections } = this.view;
    const panel = this.#getActivePanel();
    if (panel !== this.#renderedPanel) this.updateLayout(this.#width);
    const title = resolveText(panel.title, selections);
    this.#body?.refreshContent();
    setText(this.#titleElement, title);
    const definitions = panel.is_code ? new Map() : unusedDefinitions;
    const setCaption = panel.kind === "Paragraph" ? setProse : setTextWithDefinitions;
    setCaption(this.#captionTextElement, resolveText(panel.caption, selections), definitions);
    this.#saveButton.ariaLabel = `Save as PNG: ${title}`;
    this.node.ariaBusy = String(
      panel.server_selections.some((selection) => this.view.isSelectionPending(selection)),
    );
    this.#selectionButtons.forEach((button, buttonIndex) => {
      button.ariaPressed = String(selections[getButtonSpec(panel).selection] === buttonIndex);
    });
  }
}
