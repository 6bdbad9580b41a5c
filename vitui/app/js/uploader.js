// The drop zone for every kind of upload. It sends one file per request, and for a set, a listing
// first, from which the server selects the files. It continues after navigation to another page.

/** @import { Component } from "./types.js" */
/** @import { Batch, FileSource, ListedFile } from "./upload_batches.js" */

import { deserializePayload } from "../../../vitviz/js/deserialization.js";
import { createElement, setText } from "../../../vitviz/js/dom.js";
import { createCameraControls } from "./camera.js";
import { closeSidebarOnMobile, isConnected, readWidgetValue } from "./streamlit.js";
import { loadValue, saveValue } from "./tab_storage.js";
import { createBatches, listBatchFiles, listFiles, serializeListing } from "./upload_batches.js";
import { postUpload, requestRerun, rerunLock } from "./upload_client.js";

/** @typedef {{category: string, label: string, max_mb: number, class_widget_key: string}} Options */

const MAX_CONCURRENT_REQUESTS = 2;
const HTTP_CONTENT_TOO_LARGE = 413;
const HTTP_REJECTED = 422; // the response is a message for the user
const RETRYABLE_STATUS_CODES = [0, 408, 409, 429, 502, 503, 504];
const MAX_ATTEMPTS = 4; // a proxy may reset the connection instead of returning 413
const RETRY_DELAY_MS = 1000;
const NO_ROOM_MESSAGE =
  "This browser has no room to store the upload. You can use it now, but a reload will lose it.";

class Uploader {
  /** The first batch is being sent. Batches go in turn, because each takes the capacity that is left.
   * @type {Batch[]} */
  #batchQueue = [];
  /** @type {ListedFile[]} */
  #fileQueue = []; // of the first batch
  #sentFileCount = 0;
  #selectedFileCount = 0; // of the first batch; 0 until the server has answered its listing
  #isStopped = false;
  #isRetrying = false;
  /** @type {Set<string>} */
  #errorMessages = new Set();
  #options;
  #isSet;
  #statusElement = createElement("p", { role: "status" });
  #errorElement = createElement("p", { role: "alert", className: "error" });
  #stopButton = createElement("button", { onclick: () => this.#stopUploads() }, "Stop sending");
  #dismissButton = createElement("button", { onclick: () => this.showError() }, "OK");
  node = createElement("div", { className: "uploader" });

  /** @param {Options} options */
  constructor(options) {
    const { category, label } = options;
    this.#options = options;
    this.#isSet = ["photos", "examples"].includes(category);
    const addPhoto = (/** @type {File} */ file) =>
      options.class_widget_key && !this.#readClassName()
        ? this.showError("Type the class's name first.")
        : this.#enqueueFiles([{ file, path: file.name }], this.#readClassName());
    this.node.append(
      createElement("span", {}, label),
      ...this.#createFilePicker(this.#isSet ? "Choose files" : "Browse", {
        multiple: this.#isSet,
      }),
      ...(this.#isSet ? this.#createFilePicker("Choose a folder", { webkitdirectory: true }) : []),
      ...(["uploads", "examples"].includes(category)
        ? createCameraControls(addPhoto, (message) => this.showError(message))
        : []),
      this.#statusElement,
      this.#stopButton,
      this.#errorElement,
      this.#dismissButton,
    );
    const unsentCount = loadValue(`unsent ${category}`);
    const reloadMessage = this.#isSet
      ? `A reload stopped about ${unsentCount} files from being sent. Choose them again: those that did arrive are not added twice.`
      : "The page was reloaded before your upload had arrived. Choose the file again.";
    this.showError(unsentCount ? reloadMessage : "");
    this.node.ondragover = (event) => event.preventDefault();
    this.node.ondrop = async (event) => {
      event.preventDefault();
      const className = this.#readClassName();
      const entries = [...(event.dataTransfer?.items ?? [])].flatMap(
        (dataTransferItem) => dataTransferItem.webkitGetAsEntry() ?? [],
      );
      if (this.#isSet || entries.every((entry) => entry.isFile)) {
        this.#enqueueFiles(await listFiles(entries), className);
      } else this.showError("That is a folder. The Your photos page takes whole folders.");
    };
  }

  /** @param {string} label @param {Partial<HTMLInputElement>} inputProperties */
  #createFilePicker(label, inputProperties) {
    const input = createElement("input", { type: "file", hidden: true, ...inputProperties });
    input.onchange = () => {
      const files = [...(input.files ?? [])].map((file) => ({
        file,
        path: file.webkitRelativePath || file.name,
      }));
      this.#enqueueFiles(files, this.#readClassName());
      input.value = "";
    };
    return [createElement("button", { onclick: () => input.click() }, label), input];
  }

  #readClassName() {
    const widgetKey = this.#options.class_widget_key;
    return (widgetKey && readWidgetValue(widgetKey)?.trim()) || "";
  }

  /** @param {ListedFile[]} files @param {string} className */
  #enqueueFiles(files, className) {
    const wasBusy = this.isBusy;
    const groups = this.#isSet ? [files] : files.map((file) => [file]);
    this.#batchQueue.push(...groups.flatMap((group) => createBatches(group, className)));
    this.showError(files.length ? "" : "That holds no files.");
    if (!wasBusy) this.#sendBatches();
  }

  async #sendBatches() {
    // A fit or an audit of a partial set is misleading, and takes the server from the upload.
    const lockCount = Number(this.#isSet);
    rerunLock.count += lockCount;
    while (this.isBusy) {
      const [batch] = this.#batchQueue;
      this.#isStopped = false;
      try {
        await this.#sendBatch(batch);
      } catch (error) {
        const { message } = /** @type {Error} */ (error);
        const rootName = batch.files[0].path.split("/")[0];
        const subject = this.#sentFileCount ? "The remaining files were" : `${rootName} was`;
        this.#errorMessages.add(`${subject} not added. ${message}`);
      }
      this.#batchQueue.shift();
      this.#sentFileCount = this.#selectedFileCount = 0;
      this.#isRetrying = false;
      this.#updateStatus();
      requestRerun();
    }
    rerunLock.count -= lockCount;
    if (this.#options.category === "uploads" && !this.#errorMessages.size) closeSidebarOnMobile();
  }

  /** @param {Batch} batch */
  async #sendBatch(batch) {
    if (!this.#isSet) return this.#sendContent(batch, "file", batch.files[0]);
    const files = await listBatchFiles(batch);
    const listing = { path: "", file: serializeListing(files) };
    const reply = await this.#sendContent(batch, "listing", listing);
    this.#fileQueue = reply.file_indices.map((fileIndex) => files[fileIndex]);
    this.#selectedFileCount = this.#fileQueue.length;
    this.#updateStatus();
    const workers = Array.from({ length: MAX_CONCURRENT_REQUESTS }, () => this.#runWorker(batch));
    await Promise.allSettled(workers); // so that no request outlives its batch
    await Promise.all(workers);
  }

  /** @param {Batch} batch */
  async #runWorker(batch) {
    try {
      for (let next = this.#fileQueue.shift(); next; next = this.#fileQueue.shift()) {
        await this.#sendContent(batch, "file", next);
        this.#sentFileCount++;
        this.#updateStatus();
      }
    } finally {
      this.#fileQueue = []; // an error ends the other worker too
    }
  }

  /** Send `file` with retries, and return the reply. If it cannot be sent, send an error code.
   * @param {Batch} batch @param {"listing" | "file"} kind @param {ListedFile} listedFile */
  async #sendContent(batch, kind, { file, path }) {
    let errorCode = file.size > this.#options.max_mb * 2 ** 20 ? "size limit" : "";
    const content = errorCode ? null : await file.arrayBuffer().catch(() => null);
    if (!content) errorCode ||= "compressedSize" in file ? "zip member" : "unreadable";
    for (let failureCount = 0; !this.#isStopped;) {
      const metadata = {
        kind,
        name: path,
        category: this.#options.category,
        batch_id: batch.id,
        class_name: batch.className,
        size_bytes: file.size,
        error_code: errorCode,
        is_retry: this.#isRetrying,
      };
      const reply = await postUpload(
        metadata,
        content && !errorCode ? new Uint8Array(content) : undefined,
      );
      const { status } = reply;
      this.#isRetrying = RETRYABLE_STATUS_CODES.includes(status);
      if (!reply.isSaved) this.#errorMessages.add(NO_ROOM_MESSAGE);
      if (reply.ok) return reply;
      if (status === HTTP_REJECTED) throw new Error(reply.message);
      if (status === HTTP_CONTENT_TOO_LARGE && !errorCode) {
        errorCode = "proxy limit";
      } else if (this.#isRetrying) {
        // A failure counts against this file only while the app's WebSocket is connected.
        failureCount = isConnected() && !status ? failureCount + 1 : 0;
        if (failureCount === MAX_ATTEMPTS) errorCode ||= "connection";
        this.#updateStatus();
        await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
      } else {
        throw new Error(
          `The server, or a proxy in front of it, did not take the upload (HTTP ${status}).`,
        );
      }
    }
    throw new Error("Stopped.");
  }

  #stopUploads() {
    this.#isStopped = true;
    this.#batchQueue.length = 1;
    this.#updateStatus();
  }

  /** Discard the single files that are queued. The server rejects the one that it is receiving. */
  handleRemoval() {
    if (this.isBusy && !this.#isSet) this.#stopUploads();
    this.showError();
  }

  /** Replace the error messages with `message`, or with none. */
  showError(message = "") {
    this.#errorMessages = new Set(message ? [message] : []);
    this.#updateStatus();
  }

  #describeProgress() {
    const [batch] = this.#batchQueue;
    if (!batch || this.#isStopped) return "";
    if (this.#isRetrying) return "The server is not answering. Trying again…";
    if (!this.#isSet) return "Sending…";
    if (!this.#selectedFileCount) return "Reading the file names…";
    return `Sending: ${this.#sentFileCount} of ${this.#selectedFileCount}`;
  }

  #updateStatus() {
    const fileCounts = this.#batchQueue.map(({ files }) => files.length);
    if (this.#selectedFileCount) fileCounts[0] = this.#selectedFileCount - this.#sentFileCount;
    const unsentCount = fileCounts.reduce((total, fileCount) => total + fileCount, 0);
    saveValue(`unsent ${this.#options.category}`, unsentCount);
    setText(this.#statusElement, this.#describeProgress());
    setText(this.#errorElement, [...this.#errorMessages].join("\n"));
    this.#errorElement.hidden = this.#dismissButton.hidden = !this.#errorMessages.size;
    this.#stopButton.hidden = this.#isStopped || !(this.#fileQueue.length || this.#isRetrying);
  }

  get isBusy() {
    return this.#batchQueue.length > 0;
  }
}

/** @type {Record<string, Uploader>} */
const uploadersByCategory = {};

/** @param {Component} component */
export async function mountUploader(component) {
  /** @type {Options} */
  const options = await deserializePayload(component.data);
  uploadersByCategory[options.category] ??= new Uploader(options);
  const { node } = uploadersByCategory[options.category];
  const root = component.parentElement.querySelector("div");
  if (!root?.contains(node)) root?.append(node);
}

export function initUploaders() {
  addEventListener("vit-remove", (event) => {
    uploadersByCategory[/** @type {CustomEvent} */ (event).detail]?.handleRemoval();
  });
  // Ask for confirmation, because a reload discards the queued files.
  addEventListener("beforeunload", (event) => {
    const isBusy = Object.values(uploadersByCategory).some((uploader) => uploader.isBusy);
    if (isBusy) event.preventDefault();
  });
}
