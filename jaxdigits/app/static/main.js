// Joins the parts: which model is in use, and what happens when the picture changes.

import { showAnswer } from "./answer.js";
import { $, action, api, html, showError } from "./common.js";
import { lookInside } from "./inside.js";
import { Pad } from "./pad.js";
import { setUpTraining } from "./train.js";

let state, asked = 0;

const guess = action(async () => {
  const turn = ++asked, picture = pad.picture(), model = $("model").value;
  const { classes } = state.models.find(({ key }) => key === model);
  let answer = null;
  const choose = (digit) => {
    showAnswer(answer, classes, digit, choose);
    lookInside({ model, digit }, answer?.top.length ? picture : null);
  };
  try {
    answer = picture && (await api("read", { model }, picture));
  } finally {
    if (turn === asked) {
      if (answer) pad.outline(answer.boxes, answer.size);
      choose(0);
    }
  }
});
const pad = new Pad(guess);

function useModel(newState, key) {
  state = newState;
  $("model").replaceChildren(...state.models.map(({ key, name }) => html("option", { value: key }, name)));
  $("model").value = sessionStorage.model = state.models.some((model) => model.key === key) ? key : "default";
  $("download").href = `/api/download?${new URLSearchParams({ model: $("model").value })}`;
  guess();
}

const openFile = action(async (file, isModel = file?.name.endsWith(".safetensors")) => {
  if (!file) return;
  if (file.size > state.limits.upload) throw new Error(`${file.name} is over the limit of ${state.limits.upload / 1e6} MB.`);
  if (!isModel) return pad.show(file);
  const loaded = await api("upload", { name: file.name }, file);
  useModel(loaded, loaded.key);
});

function onKey(event) {
  if (event.target.matches("input, select") || event.altKey) return;
  const key = event.key.toLowerCase();
  if (key === "z") pad.undo();
  if (key === "c" && !event.ctrlKey && !event.metaKey) pad.clear();
}

async function start() {
  const first = await api("state"), seen = sessionStorage.run === first.run.model;
  const useTrained = (state, key) => useModel(state, (sessionStorage.run = key));
  if (first.run.model && !seen) useTrained(first, first.run.model);
  else useModel(first, sessionStorage.model);
  setUpTraining(first, useTrained);

  $("model").onchange = () => useModel(state, $("model").value);
  [$("guess").onclick, $("undo").onclick, $("clear").onclick] = [guess, () => pad.undo(), () => pad.clear()];
  for (const [button, input] of [[$("choose"), $("photo-file")], [$("load"), $("model-file")]]) {
    button.onclick = () => input.click();
    input.onchange = () => {
      openFile(input.files[0], input === $("model-file"));
      input.value = "";
    };
  }
  document.onkeydown = onKey;
  document.addEventListener("paste", (event) => openFile(event.clipboardData.files[0]));
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    openFile(event.dataTransfer.files[0]);
  };
}

start().catch(showError);
