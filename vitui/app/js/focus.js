// Keyboard focus and uncommitted text, which move to the successor of an element that a reply
// replaces. Streamlit replaces an element when its key or its position in the page changes.

import { findElementKey } from "./streamlit.js";

/** @type {{ element: HTMLElement, key: string, index: number, isEdited: boolean } | null} */
let focus = null;

/** Return the key around `element`, without a widget's generation. @param {Element} element */
function getStableKey(element) {
  const root = element.getRootNode();
  return findElementKey(root instanceof ShadowRoot ? root.host : element).replace(/--\d+$/, "");
}

/** @param {Element} element */
const getName = (element) => element.ariaLabel ?? element.textContent;

/** Return the elements of type `tagName` under `key`. @param {string} key @param {string} tagName */
function listPeers(key, tagName) {
  const hosts = document.querySelectorAll("[data-testid=stBidiComponentIsolated]");
  return [document, ...[...hosts].map((host) => host.shadowRoot)]
    .flatMap((root) => [...(root?.querySelectorAll(tagName) ?? [])])
    .filter((element) => getStableKey(element) === key);
}

/** If the focused element has been removed, focus its successor and retype its text. */
export async function restoreFocus() {
  if (!focus || focus.element.isConnected) return;
  const { element, key, index, isEdited } = focus;
  const peers = listPeers(key, element.tagName);
  const successor =
    peers.find((peer) => getName(peer) === getName(element)) ??
    (element.tagName !== "BUTTON" && key && peers[index]); // a figure's name follows its content
  if (!(successor instanceof HTMLElement)) return;
  successor.focus({ preventScroll: true });
  if (!(successor instanceof HTMLInputElement && element instanceof HTMLInputElement)) return;
  await Promise.resolve(); // React first runs the new widget's effects, which reset its text
  successor.select();
  if (isEdited) document.execCommand("insertText", false, element.value);
  if (isEdited && element.selectionStart !== null) {
    successor.setSelectionRange(element.selectionStart, element.selectionEnd);
  }
}

/** Track the focus. @param {(input: Element) => void} onCommit called when the user ends an edit */
export function initFocus(onCommit) {
  const commitEdit = () => {
    if (focus?.isEdited) onCommit(focus.element);
    if (focus) focus.isEdited = false;
  };
  /** @param {Event} event */
  const trackFocus = (event) => {
    const [element] = event.composedPath();
    if (!(element instanceof HTMLElement) || element === focus?.element) return;
    const key = getStableKey(element);
    focus = {
      element,
      key,
      index: listPeers(key, element.tagName).indexOf(element),
      isEdited: false,
    };
  };
  addEventListener("focusin", trackFocus, true);
  addEventListener("keyup", trackFocus, true); // focusin does not leave a figure's shadow root
  addEventListener("focusout", async () => {
    const previousFocus = focus;
    await Promise.resolve(); // a removal fires this event while the element is still connected
    if (focus !== previousFocus || !focus?.element.isConnected) return;
    commitEdit();
    if (document.hasFocus()) focus = null;
  });
  addEventListener("input", ({ target }) => {
    if (focus && target === focus.element)
      focus.isEdited = !focus.element.matches("[type=checkbox], [type=range]");
  });
  addEventListener(
    "keydown",
    ({ key }) => {
      if (key === "Enter") commitEdit();
    },
    true,
  );
  addEventListener("popstate", () => {
    focus = null;
  });
  addEventListener("pointerdown", () => {
    if (!focus?.element.isConnected) focus = null;
  });
  new MutationObserver(restoreFocus).observe(document.body, { subtree: true, childList: true });
}
