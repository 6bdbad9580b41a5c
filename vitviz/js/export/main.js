// Entry point of the export bundle, which `vitviz.image_export` runs in QuickJS.

import "./host.js";
import { deserializePayload } from "../deserialization.js";
import { buildFigureSvg, listPanelKinds } from "./figure_svg.js";

/** Decode a payload. Once the pending jobs have run, the returned function builds its SVG or
 * throws the decoding error, because Python cannot await a promise.
 * @param {string} base64Payload */
function loadPayload(base64Payload) {
  /** @type {Record<string, any>} */
  const result = {};
  deserializePayload(/** @type {any} */ (Uint8Array).fromBase64(base64Payload)).then(
    (payload) => Object.assign(result, payload),
    (error) => Object.assign(result, { error }),
  );
  return () => {
    if (result.error) throw result.error;
    return buildFigureSvg(result.figure, result.heading, result.pixel_ratio);
  };
}

Object.assign(globalThis, { loadPayload, listPanelKinds });
