// "Try this": the questions, and one card with the verdict on the last prediction. The page scrolls
// to the figure that shows the result, and the card docks at the bottom of the viewport meanwhile.

/** @import { Component, Question, QuestionResult, QuestionsPayload } from "./types.js" */

import { createElement, setText, setTextWithDefinitions } from "../../../vitviz/js/dom.js";
import { findFigurePanel, observePageHeight, scrollToShow } from "./streamlit.js";
import { getAcknowledgedValues, getUnacknowledgedKeys, syncListeners } from "./widget_sync.js";

const LAYOUT_SETTLE_MS = 5000; // figures decode and resize after their run has ended
const USER_INPUT_EVENTS = ["wheel", "touchstart", "pointerdown", "keydown", "popstate"];

// This state is outside the view, because Streamlit remounts it when its position changes.
/** @type {Map<string, string>} by question name */
const selectedOptions = new Map();
/** The last "Show me". It is pending until the payload's `last_request_id` reaches its `id`.
 * @type {{ id: number, store_id: string, name: string, option: string } | null} */
let lastRequest = null;
/** @type {object | null} */
let scrolledRequest = null;
let isDockable = false; // from "Show me" until the card is closed or its prediction is reset
let shouldScroll = false;
let scrollDeadline = 0;
let updateScroll = () => {};

export function initQuestions() {
  for (const eventType of USER_INPUT_EVENTS) {
    addEventListener(eventType, () => (scrollDeadline = 0), { capture: true, passive: true });
  }
  observePageHeight(() => updateScroll());
}

/** Return whether the page still has the settings of `result`. @param {QuestionResult} result */
function isResultCurrent({ setting_values }) {
  const values = getAcknowledgedValues();
  return (
    getUnacknowledgedKeys().length === 0 &&
    Object.entries(setting_values).every(([key, value]) => (values[key] ?? null) === value)
  );
}

/** @param {QuestionResult} result @param {string[]} options */
function describeOutcome({ predicted_index, correct_index }, options) {
  const prediction = `“${options[predicted_index]}”`;
  if (correct_index === undefined) return ["pending", `You predicted ${prediction}.`];
  if (correct_index === predicted_index) return ["correct", `✓ As you predicted: ${prediction}.`];
  return [
    "incorrect",
    `✗ You predicted ${prediction}, but the result is “${options[correct_index]}”.`,
  ];
}

class QuestionsView {
  #headline = createElement("p", { className: "headline" });
  #body = createElement("p");
  #card = createElement("div", { className: "card", tabIndex: -1 });
  #slot = createElement("div", { className: "slot" }, this.#card);
  #questionsKey = "";
  #unansweredName = ""; // of a question that was submitted with no option
  /** @type {Map<string, HTMLFormElement>} by question name */
  #forms = new Map();
  /** @type {QuestionsPayload | undefined} */
  #payload;

  /** @param {HTMLElement} root @param {Component} component */
  constructor(root, component) {
    this.root = root;
    this.component = component;
    const returnButton = createElement("button", { type: "button" }, "Back to the question");
    const closeButton = createElement("button", { type: "button" }, "Close");
    returnButton.onclick = () => this.#returnToQuestion();
    closeButton.onclick = () => this.#undockCard();
    this.#card.onkeydown = ({ key }) => void (key === "Escape" && this.#returnToQuestion());
    this.#card.append(
      createElement("div", { role: "status" }, this.#headline, this.#body),
      createElement("div", { className: "actions" }, returnButton, closeButton),
    );
    const updateDocking = () => this.#updateDocking();
    new IntersectionObserver(updateDocking, { threshold: [0, 1] }).observe(this.#slot);
    new ResizeObserver(updateDocking).observe(root);
    const handleSync = () => {
      if (root.isConnected) this.#renderCard();
      else syncListeners.delete(handleSync);
    };
    syncListeners.add(handleSync);
  }

  /** @param {Component} component */
  receivePayload(component) {
    /** @type {QuestionsPayload} */
    const payload = JSON.parse(new TextDecoder().decode(component.data));
    this.component = component;
    this.#payload = payload;
    const { questions, result } = payload;
    // A request may be lost with its session or its page, and would then stay pending.
    const isRequestListed = questions.some(({ name }) => name === lastRequest?.name);
    if (lastRequest?.store_id !== payload.store_id || !isRequestListed) lastRequest = null;
    const questionsKey = JSON.stringify(questions);
    if (questionsKey !== this.#questionsKey) {
      this.#questionsKey = questionsKey;
      const answered = questions.find(({ name }) => name === result?.name);
      if (answered && result && !selectedOptions.has(answered.name)) {
        selectedOptions.set(answered.name, answered.options[result.predicted_index]);
      }
      const definitions = new Map(Object.entries(payload.definitions));
      for (const form of this.#forms.values()) form.remove();
      this.#forms = new Map(
        questions.map((item) => [item.name, this.#createForm(item, definitions)]),
      );
      this.root.append(...this.#forms.values());
    }
    if (!result && !this.#getPendingRequest()) isDockable = shouldScroll = false;
    this.#renderCard();
  }

  /** @param {Question} question @param {Map<string, string>} definitions */
  #createForm({ name, prompt, options }, definitions) {
    const promptElement = createElement("p");
    setTextWithDefinitions(promptElement, prompt, definitions);
    const labels = options.map((option) => {
      const checked = selectedOptions.get(name) === option;
      const input = createElement("input", { type: "radio", name, checked, ariaLabel: option });
      input.onchange = () => {
        selectedOptions.set(name, option);
        this.#unansweredName = "";
        this.#renderCard();
      };
      return createElement("label", {}, input, option);
    });
    const button = createElement("button", {}, "Show me");
    const group = createElement("div", { className: "options" }, ...labels, button);
    const form = createElement("form", { role: "group", ariaLabel: prompt }, promptElement, group);
    form.onsubmit = (event) => {
      event.preventDefault();
      const option = options.find((item) => item === selectedOptions.get(name));
      this.#unansweredName = option ? "" : name;
      if (option) this.#sendRequest(name, option);
      this.#renderCard();
      if (option) this.#card.focus({ preventScroll: true });
      else form.querySelector("input")?.focus();
    };
    return form;
  }

  /** @param {string} name @param {string} option */
  #sendRequest(name, option) {
    if (!this.#payload) return;
    const { store_id, last_request_id } = this.#payload;
    const id = Math.max(last_request_id, lastRequest?.id ?? 0) + 1;
    lastRequest = { id, store_id, name, option };
    isDockable = shouldScroll = true;
    this.component.setStateValue("request", lastRequest);
  }

  #getPendingRequest() {
    const lastId = this.#payload?.last_request_id ?? 0;
    return lastRequest && lastRequest.id > lastId ? lastRequest : null;
  }

  #renderCard() {
    const { questions = [], result, definitions = {} } = this.#payload ?? {};
    const request = this.#getPendingRequest();
    const question = questions.find(({ name }) => name === result?.name);
    if (this.#unansweredName) {
      this.#showCard(this.#unansweredName, "pending", "Choose your prediction first.", "");
    } else if (request) {
      this.#showCard(request.name, "pending", `You predicted “${request.option}”.`, "Working…");
    } else if (result && question && isResultCurrent(result)) {
      const [outcome, headline] = describeOutcome(result, question.options);
      const text = [result.measurement, result.explanation].filter(Boolean).join(" ");
      const promptText = questions.map(({ prompt }) => prompt).join(" ");
      const newTerms = Object.entries(definitions).filter(([term]) => !promptText.includes(term));
      this.#showCard(result.name, outcome, headline, text, new Map(newTerms));
      if (shouldScroll) this.#scrollToTarget(result);
    } else if (!this.#slot.hidden) {
      this.#slot.hidden = true;
    }
  }

  /** @param {string} name the question's @param {string} outcome @param {string} headline
   * @param {string} text */
  #showCard(name, outcome, headline, text, definitions = new Map()) {
    const form = this.#forms.get(name);
    if (this.#slot.parentElement !== form) form?.append(this.#slot);
    this.#slot.hidden = !form;
    this.#card.dataset.outcome = outcome;
    setText(this.#headline, headline);
    setTextWithDefinitions(this.#body, text, definitions);
    this.#updateDocking();
  }

  /** Dock the card while its slot extends below the viewport. The slot keeps its height. */
  #updateDocking() {
    const { bottom, height } = this.#slot.getBoundingClientRect();
    const { left, width } = this.root.getBoundingClientRect();
    const isDocked = isDockable && !this.#unansweredName && bottom > innerHeight + 1;
    this.#slot.style.height = isDocked ? `${height}px` : "";
    this.#card.style.cssText = isDocked ? `left: ${left}px; width: ${width}px` : "";
    this.#card.classList.toggle("docked", isDocked);
  }

  #undockCard() {
    isDockable = shouldScroll = false;
    this.#updateDocking();
  }

  #returnToQuestion() {
    const form = this.#slot.parentElement;
    this.#undockCard();
    form?.querySelector("button")?.focus({ preventScroll: true });
    form?.scrollIntoView({ block: "center" });
  }

  /** Keep the target of `result` above the card until the layout settles or the user acts.
   * @param {QuestionResult} result */
  #scrollToTarget({ target, correct_index }) {
    // While the page has no verdict, scroll once to its status, and again when the verdict comes.
    shouldScroll = correct_index === undefined;
    if (shouldScroll && scrolledRequest === lastRequest) return;
    scrolledRequest = lastRequest;
    if (document.activeElement === document.body) this.#card.focus({ preventScroll: true });
    scrollDeadline = performance.now() + LAYOUT_SETTLE_MS;
    updateScroll = () => {
      if (performance.now() > scrollDeadline || !this.root.isConnected) return;
      const panel = findFigurePanel(target.figure_name, target.panel_text);
      for (let pass = 0; pass < 2; pass++) {
        // The first pass may dock the card, which changes its height.
        scrollToShow(panel, this.#card.offsetHeight, target.is_result_last);
        this.#updateDocking();
      }
    };
    updateScroll();
  }
}

/** @type {WeakMap<HTMLElement, QuestionsView>} */
const viewsByRoot = new WeakMap();

/** @param {Component} component */
export function mountQuestions(component) {
  const root = /** @type {HTMLElement} */ (component.parentElement.querySelector("section"));
  const view = viewsByRoot.get(root) ?? new QuestionsView(root, component);
  viewsByRoot.set(root, view);
  view.receivePayload(component);
}
