// Defines <attribution-map>, which draws an image's attributions over the image on a canvas.
// `templates/record_media.html` has the element's markup and its controls.
//
// The colour scale is linear and the same for both signs. Only the clipping percentile changes the
// scale, so a pixel's colour always means the number that the colour key shows.

const GREEN = [0, 150, 70];
const RED = [215, 25, 28];
const PINK = [220, 30, 140];
/** The colours of a negative and of a positive attribution. */
const COLORS = {
  orange_blue: [[0, 114, 178], [230, 97, 0]],
  pink_green: [PINK, GREEN],
  pink_white_green: [PINK, GREEN],
  red_green: [RED, GREEN],
  red: [RED, RED],
  green: [GREEN, GREEN],
  viridis: [[68, 1, 84], [253, 231, 37]],
};
/** Outlines are drawn on a canvas of about this width, so that they can be thinner than a pixel. */
const OUTLINE_WIDTH = 448;

function signed(value) {
  const magnitude = Number(Math.abs(value).toPrecision(3));
  if (value < 0) return `−${magnitude}`;
  return value > 0 ? `+${magnitude}` : `${magnitude}`;
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const percent = (share) => `${Number((100 * share).toFixed(1))}%`;

class AttributionMap extends HTMLElement {
  async connectedCallback() {
    const bytes = Uint8Array.from(atob(this.dataset.values), (letter) => letter.charCodeAt(0));
    this.values = new Float32Array(bytes.buffer);
    this.sortedMagnitudes = this.values.map(Math.abs).sort();
    this.canvas = this.querySelector("canvas.map");
    this.width = this.canvas.width;
    this.height = this.canvas.height;
    const picture = this.querySelector("img");
    const context = new OffscreenCanvas(this.width, this.height).getContext("2d");
    if (picture.src) {
      await picture.decode();
      context.drawImage(picture, 0, 0);
    }
    this.imagePixels = context.getImageData(0, 0, this.width, this.height).data;
    this.addEventListener("input", () => this.draw());
    this.canvas.addEventListener("pointermove", (event) => this.describePixel(event));
    this.draw();
  }

  setting(name) {
    return this.querySelector(`[data-setting="${name}"]`).value;
  }

  setText(name, text) {
    this.querySelector(`[data-says="${name}"]`).textContent = text;
  }

  describePixel({ offsetX, offsetY }) {
    const toPixel = (offset, screenSize, size) => clamp(Math.floor((offset / screenSize) * size), 0, size - 1);
    const x = toPixel(offsetX, this.canvas.clientWidth, this.width);
    const y = toPixel(offsetY, this.canvas.clientHeight, this.height);
    this.setText("pixel", `Row ${y}, column ${x}: ${signed(this.values[y * this.width + x])}`);
  }

  /**
   * Returns 1 for each pixel to draw, and 0 for the others. A drawn pixel has the chosen sign, and
   * the "top" setting limits the drawn pixels to a percentage of the whole image.
   */
  pixelMask() {
    const sign = { both: 0, positive: 1, negative: -1 }[this.setting("polarity")];
    const magnitudes = this.values.map((value) => (sign ? Math.max(sign * value, 0) : Math.abs(value)));
    const count = Math.ceil((magnitudes.length * this.setting("top")) / 100);
    const smallestDrawn = magnitudes.toSorted()[magnitudes.length - count];
    return Uint8Array.from(magnitudes, (magnitude) => magnitude > 0 && magnitude >= smallestDrawn);
  }

  /** Returns the attribution that gets the strongest colour. Larger ones are clipped to it. */
  scaleLimit() {
    const magnitudes = this.sortedMagnitudes;
    const rank = Math.ceil((magnitudes.length * Number(this.setting("clip"))) / 100);
    return magnitudes[Math.max(rank - 1, 0)] || magnitudes.at(-1) || 1;
  }

  draw() {
    const limit = this.scaleLimit();
    const mask = this.pixelMask();
    // An opacity of 0 is allowed for outlines, but in the pixel view it would show nothing.
    const fallbackOpacity = this.setting("type") === "pixels" ? 1 : 0;
    this.opacity = Number(this.dataset.opacity) || fallbackOpacity;
    this.paint(mask, limit);
    this.paintKey();
    this.describeScale(limit);
    this.describeDrawnPixels(mask);
  }

  describeScale(limit) {
    const clippedCount = this.sortedMagnitudes.filter((magnitude) => magnitude > limit).length;
    const largest = signed(this.sortedMagnitudes.at(-1)).slice(1);
    const verb = clippedCount > 1 ? "go" : "goes";
    this.setText("clip", Number(this.setting("clip")));
    this.setText("low", (clippedCount ? "≤ " : "") + signed(-limit));
    this.setText("high", (clippedCount ? "≥ " : "") + signed(limit));
    this.setText("clipping", clippedCount ? `${clippedCount} of them ${verb} past its ends, to a size of ${largest}.` : "");
  }

  describeDrawnPixels(mask) {
    const { values, sortedMagnitudes } = this;
    const drawn = values.filter((_, index) => mask[index]);
    const shareOfEffects = sum(drawn.map(Math.abs)) / (sum(sortedMagnitudes) || 1);
    this.setText("top", `${this.setting("top")}%`);
    this.setText(
      "share",
      `Drawn: ${percent(drawn.length / values.length)} of the pixels, which hold ` +
        `${percent(shareOfEffects)} of the effects’ size and add up ` +
        `to ${signed(sum(drawn))}. All add up to ${signed(sum(values))}.`,
    );
    this.dataset.drawn = drawn.length;
  }

  /** Returns a pixel's colour from its colour in the image and its attribution, scaled to -1..1. */
  blend(rgb, scaledAttribution, overlay) {
    const magnitude = Math.abs(scaledAttribution);
    if (overlay === "mask_black") return rgb.map((channel) => channel * magnitude);
    const luminance = 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2];
    // The gray image is made paler, so that the colours show on black as well as on white.
    const gray = 130 + 0.45 * luminance;
    const background = { grayscale: [gray, gray, gray], original: rgb, none: [255, 255, 255] }[overlay];
    const color = this.colorOf(scaledAttribution);
    const strength = magnitude * this.opacity;
    return background.map((channel, index) => channel + (color[index] - channel) * strength);
  }

  colorOf(attribution) {
    const [negative, positive] = COLORS[this.dataset.colors];
    return attribution > 0 ? positive : negative;
  }

  paint(mask, limit) {
    const { width, height, values } = this;
    const overlay = this.setting("overlay");
    const pixels = new ImageData(width, height);
    values.forEach((value, index) => {
      const scaledAttribution = mask[index] ? clamp(value / limit, -1, 1) : 0;
      const rgb = [...this.imagePixels.subarray(4 * index, 4 * index + 3)];
      pixels.data.set([...this.blend(rgb, scaledAttribution, overlay), 255], 4 * index);
    });
    const outlined = this.setting("type") === "outlines";
    const zoom = outlined ? Math.ceil(OUTLINE_WIDTH / Math.max(width, height)) : 1;
    const small = new OffscreenCanvas(width, height);
    small.getContext("2d").putImageData(pixels, 0, 0);
    this.canvas.width = width * zoom;
    this.canvas.height = height * zoom;
    const context = this.canvas.getContext("2d");
    context.imageSmoothingEnabled = false;
    context.drawImage(small, 0, 0, width * zoom, height * zoom);
    if (outlined) this.outline(context, mask, zoom);
  }

  /** Draws a border around each connected region of drawn pixels that have the same sign. */
  outline(context, mask, zoom) {
    const { width, height, values } = this;
    const signAt = (x, y) =>
      x < 0 || y < 0 || x >= width || y >= height ? 0 : mask[y * width + x] * Math.sign(values[y * width + x]);
    const lineWidth = zoom > 4 ? 2 : 1;
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const sign = signAt(x, y);
        if (!sign) continue;
        const left = x * zoom;
        const top = y * zoom;
        context.fillStyle = `rgb(${this.colorOf(sign)})`;
        if (signAt(x - 1, y) !== sign) context.fillRect(left, top, lineWidth, zoom);
        if (signAt(x + 1, y) !== sign) context.fillRect(left + zoom - lineWidth, top, lineWidth, zoom);
        if (signAt(x, y - 1) !== sign) context.fillRect(left, top, zoom, lineWidth);
        if (signAt(x, y + 1) !== sign) context.fillRect(left, top + zoom - lineWidth, zoom, lineWidth);
      }
    }
  }

  paintKey() {
    const key = this.querySelector("canvas.key");
    const ramp = new ImageData(key.width, 1);
    for (let x = 0; x < key.width; x++) {
      const scaledAttribution = (2 * x) / (key.width - 1) - 1;
      ramp.data.set([...this.blend([200, 200, 200], scaledAttribution, this.setting("overlay")), 255], 4 * x);
    }
    key.getContext("2d").putImageData(ramp, 0, 0);
  }
}

customElements.define("attribution-map", AttributionMap);

// Copy a chosen image file into the what-if form's hidden field, as a data URL.
document.addEventListener("change", ({ target }) => {
  if (!("picture" in target.dataset)) return;
  const field = target.nextElementSibling;
  const reader = new FileReader();
  reader.onload = () => (field.value = reader.result);
  field.value = "";
  if (target.files.length) reader.readAsDataURL(target.files[0]);
});
