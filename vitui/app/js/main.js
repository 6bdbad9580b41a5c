// Entry point of the app bundle.

/** @import { Component, ComponentRegistry } from "./types.js" */

import { deserializePayload } from "../../../vitviz/js/deserialization.js";
import { downloadBlob } from "../../../vitviz/js/dom.js";
import { mountExampleGallery } from "./example_gallery.js";
import { mountFigure } from "./figure_component.js";
import { initMessageBatching } from "./message_batching.js";
import { initQuestions, mountQuestions } from "./questions.js";
import {
  closeSidebarOnNavigation,
  closeUnusedHostChannel,
  observePageChanges,
  openPage,
} from "./streamlit.js";
import { initUploadClient, mountUploadSync } from "./upload_client.js";
import { initUploaders, mountUploader } from "./uploader.js";
import { initWidgetSync, mountAcknowledgment, updateSyncState } from "./widget_sync.js";

const RENDER_DELAY_MS = 150;

const completedDownloadIds = new Set();
const revealedErrorElements = new WeakSet();
let lastRevealedClassName = "";

/** Save the payload's file once per download ID. Streamlit remounts components on a theme change.
 * @param {Component} component */
async function mountDownload(component) {
  const payload = await deserializePayload(component.data);
  if (completedDownloadIds.has(payload.download_id)) return;
  downloadBlob(new Blob([payload.file]), payload.name);
  completedDownloadIds.add(payload.download_id);
}

function scrollToNewErrors() {
  for (const alertElement of document.querySelectorAll("[data-testid=stAlertContentError]")) {
    const container = alertElement.closest("[data-testid=stVerticalBlock]") ?? alertElement;
    if (!revealedErrorElements.has(alertElement)) container.scrollIntoView({ block: "nearest" });
    revealedErrorElements.add(alertElement);
  }
}

/** Scroll to a container keyed `reveal-*` when its key changes. It may be below the viewport. */
function scrollToRevealedContainer() {
  const container = document.querySelector('[class*="st-key-reveal-"]');
  const className = container?.className.match(/st-key-reveal-\S+/)?.[0];
  if (!className || className === lastRevealedClassName) return;
  setTimeout(() => container?.scrollIntoView({ block: "nearest" }), RENDER_DELAY_MS);
  lastRevealedClassName = className;
}

/** Install the page-level listeners, and publish the mount functions for the components' stub. */
export default function initApp() {
  if ("vitComponents" in globalThis) return; // Streamlit calls this again on every remount
  closeUnusedHostChannel();
  initMessageBatching();
  initUploadClient();
  initUploaders();
  initWidgetSync();
  initQuestions();
  addEventListener("vit-open", (event) => openPage(/** @type {CustomEvent} */ (event).detail));
  addEventListener("click", ({ target }) => {
    if (target instanceof Element) closeSidebarOnNavigation(target);
  });
  observePageChanges(() => {
    updateSyncState();
    scrollToNewErrors();
    scrollToRevealedContainer();
  });

  /** @type {ComponentRegistry} */
  const vitComponents = {
    figure: mountFigure,
    questions: mountQuestions,
    uploader: mountUploader,
    example_gallery: mountExampleGallery,
    download: mountDownload,
    acknowledgment: mountAcknowledgment,
    upload_sync: mountUploadSync,
  };
  Object.assign(globalThis, { vitComponents });
  dispatchEvent(new Event("vit-ready"));
}
