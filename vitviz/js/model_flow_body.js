// The body of the flow: its canvas, and an element over each stage for the link, the tour's
// dimming and scrolling.

/** @import { ModelFlow, Panel, PanelBody } from "./types.js" */
/** @import { FigureView } from "./figure_view.js" */
/** @import { FlowLayout } from "./model_flow_layout.js" */

import { CanvasBody } from "./canvas_body.js";
import { createDetailLink } from "./detail_link.js";
import { createElement, setText } from "./dom.js";
import { clamp } from "./geometry.js";
import { modelFlowRenderer } from "./model_flow.js";
import { ENCODER_STAGE_INDEX, getDepth } from "./model_flow_layout.js";

/** @type {Record<string, number>} */
const LAYER_DELTAS_BY_KEY = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Enter: 0 };

/** @param {FigureView} view @param {Panel} initialPanel @returns {PanelBody<ModelFlow>} */
export function createModelFlowBody(view, initialPanel) {
  const canvasBody = new CanvasBody(initialPanel, modelFlowRenderer, view);
  const getPanel = () => /** @type {ModelFlow} */ (canvasBody.panel);
  const stageLayer = createElement("div");
  canvasBody.node.classList.add("flow");
  canvasBody.node.append(stageLayer);

  /** The canvas's arrow keys move the token, so this element has those that move the block. */
  const blockSlider = createElement("div", { tabIndex: 0, role: "slider", ariaLabel: "Block" });
  blockSlider.style.flex = "1";
  blockSlider.onblur = () => view.clearHover();
  blockSlider.onkeydown = (event) => {
    const layerDelta = LAYER_DELTAS_BY_KEY[event.key];
    if (layerDelta === undefined || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation(); // notebooks bind these keys too
    const layer = clamp(view.selections.layer + layerDelta, 0, getDepth(getPanel()) - 1);
    if (layerDelta) view.setHover({ layer });
    else view.pinSelections({ layer });
  };

  function buildStageElements() {
    const stageElements = getPanel().flow_stages.map(({ detail_page }, stageIndex) =>
      createElement(
        "figure",
        { className: "stage" },
        createElement("header", {}, createElement("b")),
        stageIndex === ENCODER_STAGE_INDEX ? blockSlider : "",
        createDetailLink(detail_page, view),
      ),
    );
    stageLayer.replaceChildren(...stageElements);
  }

  return {
    node: canvasBody.node,
    updateLayout(panel, width) {
      canvasBody.updateLayout(panel, width);
      if (stageLayer.childElementCount !== panel.flow_stages.length) buildStageElements();
      const { stages } = /** @type {FlowLayout} */ (canvasBody.layout);
      stages.forEach(({ box, textX, linkY, textAlign }, stageIndex) => {
        const stageElement = /** @type {HTMLElement} */ (stageLayer.children[stageIndex]);
        const [title, link] = ["b", "button"].map(
          (tagName) => /** @type {HTMLElement} */ (stageElement.querySelector(tagName)),
        );
        setText(title, panel.flow_stages[stageIndex].title);
        Object.assign(stageElement.style, {
          left: `${box.x}px`,
          top: `${box.y}px`,
          width: `${box.width}px`,
          height: `${box.height}px`,
        });
        Object.assign(link?.style ?? {}, {
          left: `${textX - box.x}px`,
          top: `${linkY - box.y}px`,
          translate: textAlign === "center" ? "-50%" : "",
        });
      });
    },
    refreshContent() {
      canvasBody.refreshContent();
      canvasBody.canvas.dataset.selectedIndex = String(view.selections.token);
      Object.assign(blockSlider, {
        ariaValueMin: "1",
        ariaValueMax: String(getDepth(getPanel())),
        ariaValueNow: String(view.selections.layer + 1),
      });
    },
    savePng: () => canvasBody.savePng(),
  };
}
