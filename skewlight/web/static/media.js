// Draws an image's attributions. The scale is linear and the same for both signs, and no setting
// but the clipping changes it, so a pixel's colour always means the number that the key says.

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

const signed = (value) => (value < 0 ? "−" : value > 0 ? "+" : "") + Number(Math.abs(value).toPrecision(3));
const percent = (share) => `${Number((100 * share).toFixed(1))}%`;

class AttributionMap extends HTMLElement {
  async connectedCallback() {
    const bytes = Uint8Array.from(atob(this.dataset.values), (letter) => letter.charCodeAt(0));
    this.values = new Float32Array(bytes.buffer);
    this.sizes = this.values.map(Math.abs).sort();
    this.canvas = this.querySelector("canvas.map");
    [this.width, this.height] = [this.canvas.width, this.canvas.height];
    const picture = this.querySelector("img");
    const context = new OffscreenCanvas(this.width, this.height).getContext("2d");
    if (picture.src) {
      await picture.decode();
      context.drawImage(picture, 0, 0);
    }
    this.picture = context.getImageData(0, 0, this.width, this.height).data;
    this.addEventListener("input", () => this.draw());
    this.canvas.addEventListener("pointermove", (event) => this.point(event));
    this.draw();
  }

  setting(name) {
    return this.querySelector(`[data-setting="${name}"]`).value;
  }

  say(name, text) {
    this.querySelector(`[data-says="${name}"]`).textContent = text;
  }

  point({ offsetX, offsetY }) {
    const at = (offset, shown, size) => Math.max(0, Math.min(size - 1, Math.floor((offset / shown) * size)));
    const x = at(offsetX, this.canvas.clientWidth, this.width);
    const y = at(offsetY, this.canvas.clientHeight, this.height);
    this.say("pixel", `Row ${y}, column ${x}: ${signed(this.values[y * this.width + x])}`);
  }

  /** The pixels to draw: of the chosen sign, and among the largest of the whole image's N%. */
  chosen() {
    const sign = { both: 0, positive: 1, negative: -1 }[this.setting("polarity")];
    const sizes = this.values.map((value) => (sign ? Math.max(sign * value, 0) : Math.abs(value)));
    const count = Math.ceil((sizes.length * this.setting("top")) / 100);
    const least = sizes.toSorted()[sizes.length - count];
    return Uint8Array.from(sizes, (size) => size > 0 && size >= least);
  }

  draw() {
    const { values, sizes } = this;
    const clip = Number(this.setting("clip"));
    const limit = sizes[Math.max(Math.ceil((sizes.length * clip) / 100) - 1, 0)] || sizes.at(-1) || 1;
    const chosen = this.chosen();
    // Outlines may go without shading, but pixels without it would show nothing.
    this.opacity = Number(this.dataset.opacity) || Number(this.setting("type") === "pixels");
    this.paint(chosen, limit);
    this.paintKey();

    const sum = (numbers) => numbers.reduce((total, own) => total + own, 0);
    const kept = values.filter((_, at) => chosen[at]);
    const clipped = sizes.filter((size) => size > limit).length;
    this.say("top", `${this.setting("top")}%`);
    this.say("clip", clip);
    this.say("low", (clipped ? "≤ " : "") + signed(-limit));
    this.say("high", (clipped ? "≥ " : "") + signed(limit));
    this.say("clipping", clipped ? `${clipped} of them ${clipped > 1 ? "go" : "goes"} past its ends, to a size of ${signed(sizes.at(-1)).slice(1)}.` : "");
    this.say(
      "share",
      `Drawn: ${percent(kept.length / values.length)} of the pixels, which hold ` +
        `${percent(sum(kept.map(Math.abs)) / (sum(sizes) || 1))} of the effects’ size and add up ` +
        `to ${signed(sum(kept))}. All add up to ${signed(sum(values))}.`,
    );
    this.dataset.drawn = kept.length;
  }

  /** A pixel's colour, from the image's own and a share of the scale between -1 and 1. */
  blend(own, share, overlay) {
    if (overlay === "mask_black") return own.map((channel) => channel * Math.abs(share));
    // A paler image, so that the colours show on its black as well as on its white.
    const gray = 130 + 0.45 * (0.299 * own[0] + 0.587 * own[1] + 0.114 * own[2]);
    const ground = { grayscale: [gray, gray, gray], original: own, none: [255, 255, 255] }[overlay];
    const ink = COLORS[this.dataset.colors][Number(share > 0)];
    const strength = Math.abs(share) * this.opacity;
    return ground.map((channel, at) => channel + (ink[at] - channel) * strength);
  }

  paint(chosen, limit) {
    const { width, height, values } = this;
    const overlay = this.setting("overlay");
    const pixels = new ImageData(width, height);
    values.forEach((value, at) => {
      const share = chosen[at] * Math.max(-1, Math.min(1, value / limit));
      const own = [...this.picture.subarray(4 * at, 4 * at + 3)];
      pixels.data.set([...this.blend(own, share, overlay), 255], 4 * at);
    });
    const outlined = this.setting("type") === "outlines";
    const zoom = outlined ? Math.ceil(OUTLINE_WIDTH / Math.max(width, height)) : 1;
    const small = new OffscreenCanvas(width, height);
    small.getContext("2d").putImageData(pixels, 0, 0);
    [this.canvas.width, this.canvas.height] = [width * zoom, height * zoom];
    const context = this.canvas.getContext("2d");
    context.imageSmoothingEnabled = false;
    context.drawImage(small, 0, 0, width * zoom, height * zoom);
    if (outlined) this.outline(context, chosen, zoom);
  }

  /** Around each run of drawn pixels of one sign. */
  outline(context, chosen, zoom) {
    const { width, height, values } = this;
    const signAt = (x, y) =>
      x < 0 || y < 0 || x >= width || y >= height ? 0 : chosen[y * width + x] * Math.sign(values[y * width + x]);
    const line = zoom > 4 ? 2 : 1;
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const sign = signAt(x, y);
        if (!sign) continue;
        const [left, top] = [x * zoom, y * zoom];
        context.fillStyle = `rgb(${COLORS[this.dataset.colors][Number(sign > 0)]})`;
        if (signAt(x - 1, y) !== sign) context.fillRect(left, top, line, zoom);
        if (signAt(x + 1, y) !== sign) context.fillRect(left + zoom - line, top, line, zoom);
        if (signAt(x, y - 1) !== sign) context.fillRect(left, top, zoom, line);
        if (signAt(x, y + 1) !== sign) context.fillRect(left, top + zoom - line, zoom, line);
      }
    }
  }

  paintKey() {
    const key = this.querySelector("canvas.key");
    const ramp = new ImageData(key.width, 1);
    for (let x = 0; x < key.width; x++) {
      const share = (2 * x) / (key.width - 1) - 1;
      ramp.data.set([...this.blend([200, 200, 200], share, this.setting("overlay")), 255], 4 * x);
    }
    key.getContext("2d").putImageData(ramp, 0, 0);
  }
}

customElements.define("attribution-map", AttributionMap);

// A chosen file goes into the what-if form as base64.
document.addEventListener("change", ({ target }) => {
  if (!("picture" in target.dataset)) return;
  const field = target.nextElementSibling;
  const reader = new FileReader();
  reader.onload = () => (field.value = reader.result);
  field.value = "";
  if (target.files.length) reader.readAsDataURL(target.files[0]);
});
