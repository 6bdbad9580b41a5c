// A panel body that steps through the flow. Each step shows a sentence and highlights one stage.

/** @import { GuidedTour, PanelBody } from "./types.js" */
/** @import { FigureView } from "./figure_view.js" */

import { createElement, prefersReducedMotion, scrollIntoView, setText } from "./dom.js";

const STEP_DURATION_MS = 4500;

/** @param {FigureView} view @returns {PanelBody<GuidedTour>} */
export function createTourBody(view) {
  /** @type {GuidedTour | undefined} */
  let tour;
  let stepIndex = -1; // -1 while the tour is inactive
  let isPlaying = false;
  /** @type {number[]} */
  let timerIds = [];
  const stepTextElement = createElement("p", { role: "status" });
  const playButton = createElement("button", { className: "play" });
  const nextButton = createElement("button", {}, "Next");
  const endButton = createElement("button", {}, "End");
  const node = createElement(
    "div",
    { className: "tour" },
    playButton,
    nextButton,
    endButton,
    stepTextElement,
  );
  playButton.onclick = () =>
    showStep(Math.max(stepIndex, 0), !isPlaying && !prefersReducedMotion());
  nextButton.onclick = () => showStep(stepIndex + 1, false);
  endButton.onclick = () => showStep(-1, false);

  /** Show step `requestedStepIndex`, or end the tour if it is out of range.
   * @param {number} requestedStepIndex @param {boolean} shouldAutoplay */
  function showStep(requestedStepIndex, shouldAutoplay) {
    const focusedElement = node.querySelector(":focus");
    const step = tour?.steps[requestedStepIndex];
    stepIndex = step ? requestedStepIndex : -1;
    isPlaying = Boolean(step) && shouldAutoplay;
    timerIds.forEach(clearTimeout);
    timerIds = [];
    if (step && isPlaying) {
      const showNextStep = () => node.isConnected && showStep(requestedStepIndex + 1, true);
      timerIds.push(setTimeout(showNextStep, STEP_DURATION_MS));
      for (let layerIndex = 0; layerIndex < step.animated_layer_count; layerIndex++) {
        const delayMs = (STEP_DURATION_MS * layerIndex) / step.animated_layer_count;
        timerIds.push(setTimeout(() => view.setHover({ layer: layerIndex }), delayMs));
      }
    }
    view.root.querySelectorAll(".stage").forEach((stageElement, stageIndex) => {
      stageElement.classList.toggle("dimmed", Boolean(step) && stageIndex !== step?.stage_index);
      if (stageIndex === step?.stage_index) scrollIntoView(stageElement);
    });
    view.clearHover();
    const isFocusLost = !step && (focusedElement === nextButton || focusedElement === endButton);
    if (isFocusLost) playButton.focus();
  }

  return {
    node,
    updateLayout(panel) {
      tour = panel;
    },
    refreshContent() {
      const isActive = stepIndex >= 0;
      setText(stepTextElement, tour?.steps[stepIndex]?.text ?? tour?.intro_text ?? "");
      setText(playButton, isPlaying ? "Pause" : "Play");
      playButton.hidden = isActive && prefersReducedMotion();
      nextButton.hidden = !isActive;
      endButton.hidden = !isActive;
      node.classList.toggle("active", isActive);
    },
  };
}
