// Both ways of listening go on until `signal` is aborted, and always turn the microphone off.

const CLOSINGS = { 1001: "The server has stopped.", 1009: "In live mode, a voice file may have up to 3 MB." };

async function withMicrophone(use) {
  if (!navigator.mediaDevices) throw new Error("Browsers offer the microphone only over HTTPS or on localhost.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1 } }).catch((error) => {
    throw new Error(`The microphone could not be opened: ${error.message}.`);
  });
  try {
    return await use(stream);
  } finally {
    stream.getTracks().forEach((track) => track.stop());
  }
}

function whenAborted(signal, action) {
  if (signal.aborted) action();
  else signal.addEventListener("abort", action);
}

export const record = (signal, onStart) => withMicrophone((stream) => new Promise((resolve) => {
  const recorder = new MediaRecorder(stream), parts = [];
  recorder.ondataavailable = (event) => parts.push(event.data);
  recorder.onstop = () => resolve(new File(parts, "recording"));
  recorder.start();
  onStart();
  whenAborted(signal, () => recorder.stop());
}));

// Sends the microphone to the live socket, shows each event and plays any speech that comes back.
export async function live(request, signal, onStart, onEvent) {
  const context = new AudioContext();
  let playhead = 0;

  function play(samples, rate) {
    const node = new AudioBufferSourceNode(context, { buffer: context.createBuffer(1, samples.length, rate) });
    node.buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    node.connect(context.destination);
    node.start(playhead = Math.max(playhead, context.currentTime));
    playhead += node.buffer.duration;
  }

  try {
    await withMicrophone(async (stream) => {
      await context.audioWorklet.addModule("page/capture.js");
      const capture = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit" });
      const socket = new WebSocket(new URL("v1/live", location.href).href.replace(/^http/, "ws"));
      let rate, failure = "The connection to the server was lost.";
      socket.binaryType = "arraybuffer";
      socket.onopen = () => { // what is said while the model loads waits at the server
        socket.send(JSON.stringify({ ...request, rate: context.sampleRate }));
        context.createMediaStreamSource(stream).connect(capture).connect(context.destination);
        onStart();
        whenAborted(signal, () => capture.port.postMessage("flush"));
      };
      capture.port.onmessage = ({ data: { samples, last } }) => {
        socket.send(samples);
        if (!last) return;
        socket.send(JSON.stringify({ type: "end" }));
        capture.port.onmessage = null;
        stream.getTracks().forEach((track) => track.stop());
      };
      socket.onmessage = ({ data }) => {
        if (data instanceof ArrayBuffer) return play(new Int16Array(data), rate);
        const message = JSON.parse(data);
        if (message.type === "error") failure = message.error.message;
        if (message.type === "event") onEvent(message);
        if (message.type === "ready") rate = message.rate;
      };
      const { code } = await new Promise((resolve) => { socket.onclose = resolve; });
      capture.port.onmessage = null;
      if (code !== 1000) throw new Error(CLOSINGS[code] ?? failure);
    });
  } finally {
    setTimeout(() => context.close(), 1000 * Math.max(0, playhead - context.currentTime) + 200);
  }
}
