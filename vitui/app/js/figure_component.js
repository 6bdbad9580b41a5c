// The Streamlit component for a figure. Each message contains all unacknowledged edits with their
// sequence numbers, so lost messages and late replies cannot drop or overwrite an edit.

/** @import { Binding, Component, FigurePayload, FigureVariant } from "./types.js" */

import { deserializePayload, MissingBufferError } from "../../../vitviz/js/deserialization.js";
import { FigureView } from "../../../vitviz/js/figure_view.js";
import { restoreFocus } from "./focus.js";
import { findElementKey, isIdle } from "./streamlit.js";
import {
  getAcknowledgedValues,
  getDisplayedValue,
  getUnacknowledgedKeys,
  syncListeners,
} from "./widget_sync.js";

const RESEND_INTERVAL_MS = 3000;

/** The decoded buffers of each figure's last payload. They outlive the element, as on the server.
 * @type {Map<string, Map<string, unknown>>} */
const buffersByFigure = new Map();

/** Return the index that the widget of a binding displays, or -1. @param {Binding} binding */
function getDisplayedIndex({ key, min_value, texts }) {
  const text = getDisplayedValue(key) ?? "";
  return min_value !== null && /^\d+$/.test(text) ? Number(text) - min_value : texts.indexOf(text);
}

class FigureAdapter {
  #resendTimerId = 0;
  #coordinatesId = ""; // of the displayed variant
  /** @type {FigurePayload | undefined} */
  #payload;
  /** @type {Uint8Array} */
  #payloadBytes = new Uint8Array();
  #payloadSettingValues = getAcknowledgedValues();

  /** @param {HTMLElement} root @param {Component} component */
  constructor(root, component) {
    this.component = component;
    this.view = new FigureView(root);
    this.view.onEdit = () => this.#sendEdits();
    this.view.onRefresh = restoreFocus;
    const handleSync = () => {
      if (root.isConnected) this.#syncWithWidgets();
      else syncListeners.delete(handleSync);
    };
    syncListeners.add(handleSync);
  }

  /** @param {Component} component */
  async receivePayload(component) {
    const payloadBytes = component.data;
    this.component = component;
    this.#payloadSettingValues = getAcknowledgedValues();
    const isPayloadUnchanged =
      payloadBytes.length === this.#payloadBytes.length &&
      payloadBytes.every((byte, byteIndex) => byte === this.#payloadBytes[byteIndex]);
    if (isPayloadUnchanged) return this.view.syncTheme();
    this.#payloadBytes = payloadBytes;
    const figureKey = findElementKey(component.parentElement.host);
    const buffers = buffersByFigure.get(figureKey) ?? new Map();
    buffersByFigure.set(figureKey, buffers);
    try {
      /** @type {FigurePayload} */
      const payload = await deserializePayload(payloadBytes, buffers);
      if (this.#payloadBytes !== payloadBytes) return; // a newer payload arrived during decoding
      this.#payload = payload;
      const appliedEdits = this.#getBoundEdits().filter(
        (edit) => edit.number <= payload.last_edit_number,
      );
      this.view.edits = this.view.edits.filter((edit) => !appliedEdits.includes(edit));
      this.#syncWithWidgets();
    } catch (error) {
      if (error instanceof MissingBufferError) component.setStateValue("resend_id", Date.now());
      else this.view.showError(error);
    }
  }

  /** Return the unacknowledged edits of selections that are bound to settings. */
  #getBoundEdits() {
    return this.view.edits.filter((edit) =>
      this.#payload?.bindings.some(({ selection }) => selection === edit.selection),
    );
  }

  #sendEdits() {
    const edits = this.#getBoundEdits();
    if (!this.#payload || !edits.length) return;
    this.component.setStateValue("edits", { coordinates_id: this.#coordinatesId, edits });
    this.#scheduleResend();
    this.#syncWithWidgets();
  }

  /** Resend the edits once the app is idle. Streamlit drops messages while disconnected. */
  #scheduleResend() {
    clearTimeout(this.#resendTimerId);
    this.#resendTimerId = setTimeout(() => {
      if (!this.view.root.isConnected) return;
      if (isIdle()) this.#sendEdits();
      else this.#scheduleResend();
    }, RESEND_INTERVAL_MS);
  }

  /** Return the keys of the settings that changed after the server built the payload. */
  #getChangedSettingKeys() {
    const currentValues = getAcknowledgedValues();
    const payloadValues = this.#payloadSettingValues;
    const acknowledgedKeys = Object.keys({ ...currentValues, ...payloadValues }).filter(
      (key) => currentValues[key] !== payloadValues[key],
    );
    return [...getUnacknowledgedKeys(), ...acknowledgedKeys];
  }

  /** Return the value of `settingKey` from a pending edit, or else from its widget.
   * @param {string} settingKey */
  #getChosenText(settingKey) {
    const binding = this.#payload?.bindings.find(({ key }) => key === settingKey);
    const index = this.view.edits.findLast((edit) => edit.selection === binding?.selection)?.value;
    if (!binding || typeof index !== "number") return getDisplayedValue(settingKey);
    return binding.min_value === null ? binding.texts[index] : String(binding.min_value + index);
  }

  /** Return the displayed variant, so that a value with no variant does not revert the figure.
   * @param {FigurePayload} payload */
  #getFallbackVariant(payload) {
    return payload.variants.find(({ figure }) => figure === this.view.figure) ?? payload;
  }

  /** Render the figure for the current widget values. If the client can apply every change
   * without the server, set `data-current`, which exempts the figure from the page's dimming. */
  #syncWithWidgets() {
    const payload = this.#payload;
    if (!payload) return;
    const changedKeys = this.#getChangedSettingKeys();

    const changedInputs = payload.bindings.filter(
      (binding) =>
        binding.follows_widget &&
        changedKeys.includes(binding.key) &&
        getDisplayedIndex(binding) >= 0,
    );
    const widgetSelections = Object.fromEntries(
      changedInputs.map((binding) => [binding.selection, getDisplayedIndex(binding)]),
    );
    const hasSelectionChanged =
      JSON.stringify(widgetSelections) !== JSON.stringify(this.view.widgetSelections);
    this.view.widgetSelections = widgetSelections;

    const matchedVariant = [payload, ...payload.variants].find(({ widget_texts }) =>
      Object.entries(widget_texts).every(([key, text]) => this.#getChosenText(key) === text),
    );
    const { figure, coordinates_id } = matchedVariant ?? this.#getFallbackVariant(payload);
    if (coordinates_id !== this.#coordinatesId) this.view.resetInteraction();
    this.#coordinatesId = coordinates_id;
    if (this.view.figure !== figure) this.view.setFigure(figure);
    else if (hasSelectionChanged) this.view.refreshPanels();

    const hasEdits = this.#getBoundEdits().length > 0;
    const editedKeys = (hasEdits ? payload.bindings : changedInputs).map(({ key }) => key);
    const variantKeys = Object.keys(matchedVariant?.widget_texts ?? {});
    const handledKeys = [...variantKeys, ...editedKeys];
    const hasClientUpdate = hasEdits || variantKeys.length > 0 || changedInputs.length > 0;
    const isFigureCurrent =
      hasClientUpdate && changedKeys.every((key) => handledKeys.includes(key));
    this.component.parentElement.host.toggleAttribute("data-current", isFigureCurrent);
  }
}

/** @type {WeakMap<HTMLElement, FigureAdapter>} */
const adaptersByRoot = new WeakMap();

/** @param {Component} component */
export function mountFigure(component) {
  const root = /** @type {HTMLElement} */ (component.parentElement.querySelector(".figure-grid"));
  const adapter = adaptersByRoot.get(root) ?? new FigureAdapter(root, component);
  adaptersByRoot.set(root, adapter);
  adapter.receivePayload(component);
}
