// Tracking of widget values that the server has not acknowledged. The page is dimmed while any exist.

/** @import { Acknowledgment, Component } from "./types.js" */

import { initFocus } from "./focus.js";
import { initHistory, resendHistoryRequest, writeHistory } from "./history.js";
import {
  findElementKey,
  findReselectedControl,
  isConnected,
  readWidgetValue,
} from "./streamlit.js";

const DIMMING_DELAY_MS = 120;

/** @type {Pick<Acknowledgment, "timestamp" | "widgets" | "values">} */
let acknowledgment = { timestamp: 0, widgets: {}, values: {} };
let wasConnected = true;
let dimmingTimerId = 0;
let hasPendingClick = false; // on a page's button, which displays no value to acknowledge
/** @type {Component | undefined} the instance that stays mounted across pages */
let sender;

/** @type {Set<() => void>} */
export const syncListeners = new Set();

export const getAcknowledgedValues = () => acknowledgment.values;

export function initWidgetSync() {
  initHistory((request) => sender?.setStateValue("entry", request));
  initFocus(confirmValue);
  addEventListener("click", ({ target }) => {
    const selector = "[data-testid=stMain] [data-testid=stButton] button";
    hasPendingClick ||= target instanceof Element && Boolean(target.closest(selector));
  });
  addEventListener(
    "pointerdown",
    ({ target }) => {
      const control = target instanceof Element && findReselectedControl(target);
      if (control) confirmValue(control);
    },
    true,
  );
}

/** Report that the user chose the displayed value, for which Streamlit reports no change.
 * @param {Element} control */
function confirmValue(control) {
  const widgetKey = findElementKey(control);
  const [settingKey] = widgetKey.split("--");
  const isStored = settingKey in acknowledgment.values;
  if (isStored || getUnacknowledgedKeys().includes(settingKey)) return;
  if (settingKey in acknowledgment.widgets) sender?.setTriggerValue("confirmed", widgetKey);
}

/** @param {Component} component */
export function mountAcknowledgment(component) {
  // Synchronous, so the values are current before a figure of the same batch mounts.
  /** @type {Acknowledgment} */
  const payload = JSON.parse(new TextDecoder().decode(component.data));
  if (payload.run_phase === "start") sender = component;
  if (payload.timestamp > acknowledgment.timestamp) {
    acknowledgment = payload;
    hasPendingClick = false;
    writeHistory(payload);
  }
  updateSyncState();
}

/** Return the text that the widget for `settingKey` displays. @param {string} settingKey */
export function getDisplayedValue(settingKey) {
  const widget = acknowledgment.widgets[settingKey];
  return widget && readWidgetValue(widget.key);
}

/** Return the keys of the settings whose displayed value differs from the acknowledged value. */
export function getUnacknowledgedKeys() {
  return Object.entries(acknowledgment.widgets)
    .filter(([settingKey, { text }]) => (getDisplayedValue(settingKey) ?? text) !== text)
    .map(([settingKey]) => settingKey)
    .concat(hasPendingClick ? ["click"] : []);
}

/** Set `data-unacknowledged` after a delay: it restyles the whole page, which slows a fast reply. */
function updateDimming() {
  const setDimmed = (/** @type {boolean} */ isDimmed) =>
    document.body.toggleAttribute("data-unacknowledged", isDimmed);
  if (getUnacknowledgedKeys().length > 0) {
    dimmingTimerId ||= setTimeout(setDimmed, DIMMING_DELAY_MS, true);
    return;
  }
  clearTimeout(dimmingTimerId);
  dimmingTimerId = 0;
  setDimmed(false);
}

export function updateSyncState() {
  // A disconnect can drop a message or the whole session.
  if (!wasConnected && isConnected()) {
    resendHistoryRequest();
    sender?.setTriggerValue("reconnected", true); // a rerun sends all values
  }
  wasConnected = isConnected();
  updateDimming();
  for (const listener of syncListeners) listener();
}
