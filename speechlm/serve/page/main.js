import { live, record } from "./microphone.js";
import { $, begin, caption, offer, sentence, show } from "./result.js";

const LABELS = Object.fromEntries([...document.querySelectorAll("button[id]")].map((b) => [b.id, b.textContent]));

let model = null, clip = null, voice = null;
let activity = null; // { button, controller }: one at a time, and its button stops it

const task = () => document.querySelector("[name=task]:checked").value;
const hears = () => !["MT", "TTS"].includes(task());
const speaks = () => ["S2ST", "TTS", "VC"].includes(task());
const offers = () => model.tasks.filter((each) => each.task === task());
const chosen = () => offers().find((o) => (o.source ?? "") === $("source").value && (o.target ?? "") === $("target").value);
const say = (text) => { $("status").textContent = text; };

async function call(path, options) {
  const headers = $("key").value ? { Authorization: `Bearer ${$("key").value}` } : {};
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  const body = await response.json().catch(() => ({ error: { message: `The server answered ${response.status}.` } }));
  if (body.error) throw Object.assign(new Error(body.error.message), { status: response.status });
  return body;
}

function fill(select, codes) {
  const before = select.value, unique = [...new Set(codes)].filter(Boolean);
  unique.sort((a, b) => model.languages[a].localeCompare(model.languages[b]));
  select.replaceChildren(...unique.map((code) => new Option(model.languages[code], code)));
  select.value = [before, "en", "fr", ...unique].find((code) => unique.includes(code)) ?? "";
}

function draw() {
  fill($("source"), offers().map((each) => each.source));
  fill($("target"), offers().filter((each) => each.source === $("source").value).map((each) => each.target));
  const { source, target } = chosen();
  $("languages").hidden = !source;
  $("swap").hidden = $("target-field").hidden = !target;
  $("swap").disabled = !offers().some((each) => each.source === target && each.target === source);
  $("source-label").textContent = target ? "From" : "Language";
  $("speech-input").hidden = !hears();
  $("text-input").hidden = hears();
  $("live").hidden = task() === "VC";
  $("voice-input").hidden = !speaks();
  $("voice-name").textContent = voice?.name ?? (task() === "S2ST" ? "the speaker's own" : "the model's own");
  $("voice-clear").hidden = !voice;
  if (clip) $("clip").textContent = clip.name;
  $("choices").disabled = Boolean(activity);
  for (const id of ["record", "live", "choose", "voice-record", "voice-choose", "voice-clear", "run"]) {
    const active = activity?.button === id;
    $(id).disabled = !active && (Boolean(activity) || (id === "run" && hears() && !clip));
    $(id).classList.toggle("active", active);
    $(id).textContent = active ? (activity.working ? "Cancel" : "Stop") : LABELS[id];
  }
  $("run").classList.toggle("primary", !hears() || Boolean(clip));
}

// Starts `work` under a button, or stops what that button started.
async function toggle(button, work) {
  if (activity) return activity.button === button && activity.controller.abort();
  activity = { button, controller: new AbortController() };
  $("error").textContent = "";
  $("player").pause();
  draw();
  try {
    await work(activity.controller.signal);
  } catch (error) {
    say(error.name === "AbortError" ? "Cancelled." : "");
    if (error.name !== "AbortError") $("error").textContent = sentence(error.message);
  }
  activity = null;
  draw();
}

function panes(withTranscript) {
  const { source, target } = chosen();
  const pane = (title, language) => ({ title: `${title} · ${model.languages[language]}`, language });
  if (!source) return [null, null];
  if (!target) return [null, pane(hears() ? "Transcript" : "Text", source)];
  return [withTranscript ? pane("Transcript", source) : null, pane("Translation", target)];
}

async function submit() {
  const { tag, source, target } = chosen(), body = new FormData();
  if (!hears() && !$("text").value.trim()) throw new Error("Type some text first.");
  body.set("tag", tag);
  body.set("audio_format", "mp3");
  if (hears()) body.set("file", clip);
  else body.set("text", $("text").value);
  if (speaks() && voice) body.set("voice", voice);
  if ((hears() ? clip.size : 0) + (body.has("voice") ? voice.size : 0) > model.limits.megabytes * 2 ** 20) {
    throw new Error(`This server takes up to ${model.limits.megabytes} MB.`);
  }
  Object.assign(activity, { working: true, controller: new AbortController() });
  draw();
  say("Working…");
  $("result").hidden = true;
  const result = await call("v1/run", { method: "POST", body, signal: activity.controller.signal });
  begin(...panes(result.transcript !== null));
  show(result, `${hears() ? clip.name.replace(/\.\w+$/, "") : "text"}.${target ?? source ?? "voice"}`);
  say("Done.");
}

function take(file) {
  if (!file || !model || activity) return;
  if (hears()) clip = file;
  else if (/\.txt$/i.test(file.name)) return file.text().then((text) => { $("text").value = text; });
  else return void ($("error").textContent = "This task takes text. For sound, pick a task that takes speech.");
  toggle("run", submit);
}

const base64 = (file) => new Promise((resolve) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result.split(",").pop());
  reader.readAsDataURL(file);
});

$("run").onclick = () => toggle("run", submit);
$("record").onclick = () => toggle("record", async (signal) => {
  clip = await record(signal, () => say("Recording. Press Stop when you have finished."));
  await submit();
});
$("live").onclick = () => toggle("live", async (signal) => {
  const request = { tag: chosen().tag, api_key: $("key").value };
  if (speaks() && voice) request.voice_base64 = await base64(voice);
  say("Connecting…");
  signal.onabort = () => say("Finishing…");
  await live(request, signal, () => {
    begin(...panes(true));
    $("first-pane").hidden = true; // until the model writes a transcript
    say(speaks() ? "Listening. Headphones keep the result out of the microphone." : "Listening.");
  }, caption);
  if ($("committed").textContent) offer("Text", "live.txt", `${$("committed").textContent}\n`);
  say("Done.");
});
$("voice-record").onclick = () => toggle("voice-record", async (signal) => {
  voice = await record(signal, () => say("Speak for about five seconds, then press Stop."));
  say("");
});
$("voice-clear").onclick = () => {
  voice = null;
  draw();
  $("voice-choose").focus();
};
for (const [button, input, use] of [["choose", "file", take], ["voice-choose", "voice-file", (file) => { voice = file; }]]) {
  $(button).onclick = () => $(input).click();
  $(input).onchange = () => {
    use($(input).files[0]);
    $(input).value = ""; // so that the same file can be chosen again
    draw();
  };
}
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !activity) toggle("run", submit);
};
$("choices").onchange = draw;
$("swap").onclick = () => {
  const { source, target } = chosen();
  $("source").value = target;
  draw();
  $("target").value = source;
  draw();
};
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") take(event.dataTransfer.files[0]);
  });
}

async function connect() {
  try {
    [model] = (await call("v1/models")).data;
  } catch (error) {
    $("unlock").hidden = error.status !== 401;
    if (error.status !== 401 || $("key").value) $("error").textContent = sentence(error.message);
    return $("key").focus();
  }
  for (const input of document.querySelectorAll("[name=task]")) {
    if (!model.tasks.some((each) => each.task === input.value)) input.parentElement.remove();
  }
  document.querySelector("[name=task]").checked = true;
  $("model").textContent = `Model: ${model.id}`;
  $("error").textContent = "";
  $("controls").hidden = false;
  draw();
  if (!$("unlock").hidden) document.querySelector("[name=task]").focus();
  $("unlock").hidden = true;
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  connect();
};
connect();
