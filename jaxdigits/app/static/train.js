// The training form and its curves. The run lives on the server, so a reload finds it again.

import { $, action, api, html, percent, showError, svg } from "./common.js";

const POLL = 250; // milliseconds
const OUTCOMES = {
  completed: "Finished",
  target_reached: "Reached the target",
  target_missed: "Did not reach the target",
  interrupted: "Stopped",
  non_finite_loss: "The loss stopped being finite. Try a lower learning rate. Stopped",
};
const form = $("settings"), NUMBERS = { epochs: 1, learning_rate: 1, target_accuracy: 100 };

export function setUpTraining({ recipes, limits, run }, onModel) {
  form.recipe.replaceChildren(...recipes.map(({ name, summary }) => html("option", { value: name }, `${name}: ${summary}`)));
  form.recipe.onchange = () => {
    for (const name of ["epochs", "learning_rate"]) {
      Object.assign(form[name], { placeholder: recipes[form.recipe.selectedIndex][name], max: limits[name] });
    }
  };
  form.recipe.value = run.settings?.recipe ?? recipes[0].name;
  form.recipe.onchange();
  for (const [name, scale] of Object.entries(NUMBERS)) {
    form[name].value = run.settings?.[name] ? +(scale * run.settings[name]).toPrecision(10) : "";
  }

  async function follow(state) {
    while (state.run.running) {
      show(state.run);
      await new Promise((resume) => setTimeout(resume, POLL));
      state = await api("state").catch((error) => ({ run: { ...state.run, trouble: error.message } }));
    }
    if (state.run.model) onModel(state, state.run.model);
    show(state.run);
  }

  form.onsubmit = action(async (event) => {
    event.preventDefault();
    const settings = { recipe: form.recipe.value };
    for (const [name, scale] of Object.entries(NUMBERS)) settings[name] = form[name].value ? form[name].value / scale : null;
    await follow(await api("train", {}, JSON.stringify(settings)));
  });
  $("stop").onclick = action(() => api("stop", {}, ""));
  if (run.running) follow({ run }).catch(showError);
  else show(run);
}

function show(run) {
  [$("start").disabled, $("stop").disabled] = [run.running, !run.running];
  $("progress").value = run.step / run.steps || 0;
  $("status").textContent = run.trouble ?? describe(run);
  $("status").setAttribute("aria-busy", run.running);
  $("curves").hidden = !run.history.length;
  if (run.history.length) for (const [measure, scale] of [["loss", 1], ["accuracy", 100]]) plot(measure, scale, run.history);
}

function describe({ running, step, steps, loss, accuracy, error, stop_reason, seconds, test_accuracy }) {
  if (running) return step ? `Step ${step} of ${steps}: loss ${loss.toPrecision(3)}, accuracy ${percent(accuracy)}` : "Compiling…";
  if (!stop_reason) return error ?? "";
  const score = test_accuracy === undefined ? "" : `, with ${percent(test_accuracy, 2)} on the test images`;
  return `${OUTCOMES[stop_reason]} after ${seconds.toFixed(1)} s${score}. Draw to try the model. Download it to keep it.`;
}

function plot(measure, scale, history) {
  const [left, right, top, bottom] = [48, 410, 10, 160], last = history.at(-1).epoch;
  const series = { against: measure, for: `validation_${measure}` };
  const values = Object.values(series).flatMap((key) => history.map((record) => scale * record[key]));
  const low = Math.min(...values), span = Math.max(...values) - low || 1;
  const x = (epoch) => left + ((right - left) * epoch) / last, y = (value) => bottom - ((bottom - top) * (value - low)) / span;
  const grid = [0, 0.5, 1].flatMap((share) => [
    svg("line", { x1: left, x2: right, y1: y(low + share * span), y2: y(low + share * span) }),
    svg("text", { x: left - 6, y: y(low + share * span) + 4, "text-anchor": "end" }, (low + share * span).toPrecision(3)),
    svg("text", { x: x(share * last), y: bottom + 18, "text-anchor": "middle" }, `${+(share * last).toPrecision(3)}`),
  ]);
  const line = ([colour, key]) =>
    svg("polyline", { class: colour, points: history.map((record) => [x(record.epoch), y(scale * record[key])]).join(" ") });
  $(measure).setAttribute("viewBox", "0 0 430 184");
  $(measure).replaceChildren(...grid, ...Object.entries(series).map(line));
}
