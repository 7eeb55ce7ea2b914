// The drawing area: strokes by pointer or keyboard, a photo, and undo.

import { $, svg } from "./common.js";

const WIDTH = 480, PEN = 9, MARGIN = 24, KEY_STEP = 12;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const canvas = $("canvas"), sent = document.createElement("canvas");

export class Pad {
  /** What was done, in order. Each is a stroke (a list of points), a photo's File, or null for Clear. */
  #actions = [];
  #holder = null; // the pointer's number or "keyboard", while the pen is down
  #pen = [WIDTH / 2, 48];
  #cursor = svg("circle", { r: 8 });

  constructor(onChange) {
    this.onChange = onChange;
    new ResizeObserver(() => this.#paint()).observe(canvas);
    canvas.onpointerdown = (event) => {
      if (event.button !== 0 || this.#holder !== null) return;
      canvas.setPointerCapture(event.pointerId);
      this.#lower(event.pointerId, this.#point(event));
    };
    canvas.onpointermove = (event) => {
      if (event.pointerId !== this.#holder) return;
      const merged = event.getCoalescedEvents?.() ?? [];
      this.#extend((merged.length ? merged : [event]).map((each) => this.#point(each)));
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#lift(event.pointerId);
    canvas.onkeydown = (event) => this.#key(event);
    canvas.onblur = () => {
      this.#lift("keyboard");
      this.#cursor.remove();
    };
  }

  get #height() {
    return (WIDTH * canvas.clientHeight) / canvas.clientWidth;
  }

  get #strokes() {
    return this.#actions.slice(this.#actions.findLastIndex((each) => !Array.isArray(each)) + 1);
  }

  get #photo() {
    return this.#actions.at(-1) instanceof Blob ? this.#actions.at(-1) : null;
  }

  /** The picture for the server, or null. A drawing goes as PGM, which takes no time to encode. */
  picture() {
    if (!this.#strokes.length) return this.#photo;
    [sent.width, sent.height] = [WIDTH + 2 * MARGIN, Math.round(this.#height) + 2 * MARGIN];
    const context = sent.getContext("2d", { willReadFrequently: true });
    context.translate(MARGIN, MARGIN);
    this.#trace(context);
    const { data } = context.getImageData(0, 0, sent.width, sent.height);
    const header = new TextEncoder().encode(`P5 ${sent.width} ${sent.height} 255\n`);
    const file = new Uint8Array(header.length + data.length / 4);
    file.set(header);
    for (let i = 3, at = header.length; i < data.length; i += 4) file[at++] = 255 - data[i];
    return file;
  }

  /** Outline boxes that the server found in a picture of this size. */
  outline(boxes, [height, width]) {
    const margin = this.#photo ? 0 : MARGIN, room = width / 80;
    $("overlay").setAttribute("viewBox", [margin, margin, width - 2 * margin, height - 2 * margin]);
    const rectangle = ({ box: [left, top, right, bottom] }) =>
      svg("rect", { x: left - room, y: top - room, width: right - left + 2 * room, height: bottom - top + 2 * room, rx: room });
    $("overlay").replaceChildren(...boxes.map(rectangle), ...(this.#cursor.isConnected ? [this.#cursor] : []));
  }

  show(photo) {
    this.#change(() => this.#actions.push(photo));
  }

  clear() {
    if (this.#actions.at(-1)) this.show(null);
  }

  undo() {
    this.#change(() => this.#actions.pop());
  }

  #change(edit) {
    edit();
    this.#holder = null;
    $("overlay").replaceChildren();
    URL.revokeObjectURL($("photo").src);
    if (this.#photo) $("photo").src = URL.createObjectURL(this.#photo);
    this.#paint();
    this.onChange();
  }

  #point({ clientX, clientY }) {
    const { left, top, width } = canvas.getBoundingClientRect();
    return this.#within([((clientX - left) * WIDTH) / width, ((clientY - top) * WIDTH) / width]);
  }

  #within([x, y]) {
    return [Math.min(Math.max(x, 0), WIDTH), Math.min(Math.max(y, 0), this.#height)];
  }

  #lower(holder, point) {
    this.#holder = holder;
    this.#actions.push([point]);
    $("overlay").replaceChildren();
    this.#paint();
  }

  #extend(points) {
    this.#actions.at(-1).push(...points);
    this.#paint();
  }

  #lift(holder) {
    if (holder !== this.#holder) return;
    this.#holder = null;
    this.onChange();
  }

  #key(event) {
    if (event.key in ARROWS) {
      this.#pen = this.#within(this.#pen.map((place, axis) => place + KEY_STEP * ARROWS[event.key][axis]));
      if (this.#holder === "keyboard") this.#extend([this.#pen]);
    } else if (event.key !== " ") return;
    else if (this.#holder === null) this.#lower("keyboard", this.#pen);
    else this.#lift("keyboard");
    event.preventDefault();
    this.#cursor.setAttribute("transform", `translate(${this.#pen})`);
    $("overlay").setAttribute("viewBox", [0, 0, WIDTH, this.#height]);
    $("overlay").replaceChildren(this.#cursor);
  }

  #paint() {
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    const context = canvas.getContext("2d");
    context.scale(canvas.width / WIDTH, canvas.width / WIDTH);
    this.#trace(context);
    $("photo").hidden = !this.#photo;
    $("hint").hidden = Boolean(this.#actions.at(-1));
  }

  #trace(context) {
    Object.assign(context, { lineWidth: PEN, lineCap: "round", lineJoin: "round", strokeStyle: "#1d2230" });
    for (const [[x, y], ...rest] of this.#strokes) {
      context.beginPath();
      context.moveTo(x - 0.01, y); // a tap leaves a dot
      for (const point of [[x, y], ...rest]) context.lineTo(...point);
      context.stroke();
    }
  }
}
