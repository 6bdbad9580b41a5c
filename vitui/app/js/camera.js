// A camera preview with a shutter button.

import { createElement } from "../../../vitviz/js/dom.js";

/** Return the camera's elements. A page served over plain HTTP has no camera API, and gets none.
 * @param {(file: File) => void} onPhoto @param {(message: string) => void} onError */
export function createCameraControls(onPhoto, onError) {
  if (!isSecureContext) return [];
  const video = createElement("video", { autoplay: true, playsInline: true, hidden: true });
  const toggleButton = createElement("button", { onclick: toggleCamera }, "Camera");
  const shutterButton = createElement("button", { onclick: takePhoto, hidden: true }, "Take photo");
  /** @type {MediaStream | null} */
  let stream = null;

  /** @param {MediaStream | null} newStream */
  function setStream(newStream) {
    for (const track of stream?.getTracks() ?? []) track.stop();
    video.srcObject = stream = newStream;
    video.hidden = shutterButton.hidden = !stream;
    toggleButton.textContent = stream ? "Close" : "Camera";
  }

  async function toggleCamera() {
    try {
      const constraints = { video: { facingMode: "environment", width: 1280 } };
      setStream(stream ? null : await navigator.mediaDevices.getUserMedia(constraints));
    } catch {
      onError("The browser found no camera, or was not allowed to use it.");
    }
  }

  async function takePhoto() {
    if (!video.videoWidth) return;
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
    canvas.getContext("2d")?.drawImage(video, 0, 0);
    const blob = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
    onPhoto(new File([blob], "camera.jpg"));
  }

  video.onpause = () => setStream(null); // fires when the page removes the element
  return [toggleButton, video, shutterButton];
}
