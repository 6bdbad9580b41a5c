// Functions for test_phone.py. Each returns a description of every violation on the page.

function* iterElements(root = document.querySelector("[data-testid=stMain]")) {
  for (const element of root.querySelectorAll("*")) {
    if (element.checkVisibility({ visibilityProperty: true, opacityProperty: true })) yield element;
    if (element.shadowRoot) yield* iterElements(element.shadowRoot);
  }
}

function* iterAncestors(element) {
  for (let node = element; node; node = node.parentElement ?? node.getRootNode().host) yield node;
}

/** Yield each displayed text node with its bounding box. */
function* iterTextNodes() {
  for (const element of iterElements()) {
    // Text for screen readers is in a box 1 px wide.
    if (iterAncestors(element).some((ancestor) => ancestor.offsetWidth === 1)) continue;
    for (const node of element.childNodes) {
      if (node.nodeType !== Node.TEXT_NODE || !node.data.trim()) continue;
      const range = new Range();
      range.selectNode(node);
      yield { element, text: node.data, box: range.getBoundingClientRect() };
    }
  }
}

window.findClippedText = () =>
  iterTextNodes()
    // A chart label may end in an ellipsis, if its `title` holds the full text.
    .filter(({ element, text }) => element.title !== text || /^[\d.,%−-]+$/.test(text))
    .filter(({ element, box }) =>
      iterAncestors(element).some((ancestor) => {
        if (getComputedStyle(ancestor).overflowX === "visible") return false;
        const { left, right } = ancestor.getBoundingClientRect();
        return box.left < left - 1 || box.right > right + 1;
      }),
    )
    .map(({ text }) => text)
    .toArray();

window.findHorizontalOverflow = () =>
  [document.querySelector("[data-testid=stMain]"), ...iterElements()]
    .filter((element) => /auto|scroll/.test(getComputedStyle(element).overflowX))
    .filter((element) => element.scrollWidth > element.clientWidth + 1)
    .map((element) => `${element.scrollWidth} px: ${element.textContent.slice(0, 60)}`);

window.findPanelsWithoutSaveButton = () =>
  iterElements()
    .filter((element) => element.matches("figure:has(> .drawing)"))
    .filter((figure) => !figure.querySelector("button.save").checkVisibility())
    .map((figure) => figure.querySelector("canvas").ariaLabel)
    .toArray();

const pixelContext = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

/** Return the WCAG relative luminance of `layers`, [color, opacity] pairs from back to front. */
function computeLuminance(layers) {
  for (const [color, opacity] of [["white", 1], ...layers]) {
    Object.assign(pixelContext, { fillStyle: color, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
  }
  const [red, green, blue] = Array.from(pixelContext.getImageData(0, 0, 1, 1).data, (byte) =>
    byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4,
  );
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

window.findLowContrastText = () =>
  iterTextNodes()
    .filter(({ element }) => !element.closest(":disabled"))
    // The ancestors of these labels do not determine their backgrounds.
    .filter(({ element }) => !element.closest(".labels [style*=' color:'], [data-testid=stSlider]"))
    .flatMap(({ element, text }) => {
      const styles = [...iterAncestors(element)].map((ancestor) => getComputedStyle(ancestor));
      const backgroundLayers = styles.map((style) => [style.backgroundColor, 1]).reverse();
      const textLayer = [
        element instanceof SVGElement ? styles[0].fill : styles[0].webkitTextFillColor,
        styles.reduce((opacity, style) => opacity * style.opacity, 1),
      ];
      const luminances = [backgroundLayers, [...backgroundLayers, textLayer]].map(computeLuminance);
      const ratio = (Math.max(...luminances) + 0.05) / (Math.min(...luminances) + 0.05);
      return ratio < 4.5 ? [`${ratio.toFixed(1)}:1: ${text}`] : [];
    })
    .toArray();
