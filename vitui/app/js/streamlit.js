// All dependencies on Streamlit's DOM and frontend behavior. `test_internals.py` checks each one.

/** @import { ConnectionHandlers } from "./types.js" */

const MOBILE_BREAKPOINT_PX = 768;
const HEADER_CLEARANCE_PX = 64;
const SCROLL_MARGIN_PX = 20;

/** Return the key of the closest keyed element around `element`. @param {Element} element */
export const findElementKey = (element) =>
  element.closest('[class*="st-key-"]')?.className.match(/st-key-(\S+)/)?.[1] ?? "";

/** Return the control that a click on `target` would set to the option that it already has.
 * @param {Element} target */
export const findReselectedControl = (target) =>
  target.closest("[role=option][aria-selected=true]")
    ? document.querySelector("[role=combobox][aria-expanded=true]")
    : target.closest("[role=radio][aria-checked=true]");

/** Call `callback` after DOM mutations and input events, at most once per animation frame.
 * @param {() => void} callback */
export function observePageChanges(callback) {
  let frameId = 0;
  const scheduleCallback = () => {
    if (frameId) return;
    frameId = requestAnimationFrame(() => {
      frameId = 0;
      callback();
    });
  };
  const attributeFilter = [
    "aria-checked",
    "aria-selected",
    "aria-expanded",
    "value",
    "class",
    "data-test-connection-state",
  ];
  new MutationObserver(scheduleCallback).observe(document.body, {
    subtree: true,
    childList: true,
    attributeFilter,
  });
  for (const eventType of ["input", "change", "click", "keydown", "keyup"]) {
    addEventListener(eventType, scheduleCallback, { capture: true });
  }
  scheduleCallback();
}

/** Return the text that a widget displays, or a nullish value if it is absent or has no value.
 * @param {string} widgetKey */
export function readWidgetValue(widgetKey) {
  const [widget] = document.getElementsByClassName(`st-key-${widgetKey}`);
  if (!widget) return null;
  const input = widget.querySelector("input");
  if (input?.type === "checkbox") return String(input.checked);
  if (input?.role === "combobox") return (input.ariaExpanded !== "true" && input.value) || null;
  return (
    input?.value ?? widget.querySelector("[aria-checked=true], [aria-selected=true]")?.textContent
  );
}

/** Click the `st.page_link` labeled `pageTitle`, which preserves the session. @param {string} pageTitle */
export function openPage(pageTitle) {
  const pageLinks = document.querySelectorAll("[data-testid=stPageLink-NavLink]");
  const pageLink = [...pageLinks].find((link) => link.textContent === pageTitle);
  if (pageLink instanceof HTMLElement) pageLink.click();
}

/** Collapse the sidebar on mobile, where it covers the page. */
export function closeSidebarOnMobile() {
  const collapseButton = document.querySelector("[data-testid=stSidebarCollapseButton] button");
  const isOpen = document.querySelector("[data-testid=stSidebar][data-collapsed=false]");
  const isMobile = innerWidth < MOBILE_BREAKPOINT_PX;
  if (isOpen && isMobile && collapseButton instanceof HTMLElement) collapseButton.click();
}

/** @param {Element} clickTarget */
export function closeSidebarOnNavigation(clickTarget) {
  if (clickTarget.closest("[data-testid=stSidebarNavLink]")) closeSidebarOnMobile();
}

/** Return the first panel of a figure whose title or `alt` has `panelText`, or else the figure.
 * @param {string} figureName @param {string} panelText */
export function findFigurePanel(figureName, panelText) {
  const className = `st-key-figure-${figureName.replace(/[^\w-]/g, "-")}`;
  const host = document.querySelector(`.${className} [data-testid=stBidiComponentIsolated]`);
  const panels = [...(host?.shadowRoot?.querySelectorAll("figure") ?? [])];
  const hasText = (/** @type {Element} */ panel) =>
    [panel.querySelector("header b")?.textContent, panel.querySelector("canvas")?.ariaLabel].some(
      (text) => panelText && text?.includes(panelText),
    );
  return panels.find(hasText) ?? host;
}

/** Call `callback` when the height of the page changes. @param {() => void} callback */
export function observePageHeight(callback) {
  const container = document.querySelector("[data-testid=stMainBlockContainer]");
  if (container) new ResizeObserver(callback).observe(container);
}

/** Scroll to the least offset that shows `element` above the last `coveredHeight` pixels of the
 * viewport. With no element, scroll to the top of the page.
 * @param {Element | null} element @param {number} coveredHeight
 * @param {boolean} prefersEnd whether an element that is too tall shows its end or its start */
export function scrollToShow(element, coveredHeight, prefersEnd) {
  const scroller = document.querySelector("[data-testid=stMain]");
  if (!element) return scroller?.scrollTo(0, 0);
  const { top, bottom } = element.getBoundingClientRect();
  const endOffset = bottom - (innerHeight - coveredHeight - SCROLL_MARGIN_PX);
  scroller?.scrollBy(0, prefersEnd ? endOffset : Math.min(top - HEADER_CLEARANCE_PX, endOffset));
}

export const isIdle = () =>
  isConnected() && Boolean(document.querySelector("[data-test-script-state=notRunning]"));

export const isConnected = () =>
  Boolean(document.querySelector("[data-test-connection-state=CONNECTED]"));

/** Return the instance of Streamlit's root React component. */
function findApp() {
  const properties = Object.entries(document.querySelector("[data-testid=stApp]") ?? {});
  let fiber = properties.find(([name]) => name.startsWith("__reactFiber"))?.[1];
  while (!fiber.stateNode?.connectionManager) fiber = fiber.return;
  return fiber.stateNode;
}

/** Return the callbacks through which the WebSocket reaches the React app. They can be replaced.
 * @returns {ConnectionHandlers} */
export const findConnectionHandlers = () => findApp().connectionManager.websocketConnection.args;

/** Outside a frame, Streamlit receives its own messages to the host, and compiles a pattern per
 * allowed origin for each. That is a third of a rerun's script time. */
export function closeUnusedHostChannel() {
  if (window === parent) findApp().hostCommunicationMgr.closeHostCommunication();
}
