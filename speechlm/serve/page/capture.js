// On the audio thread: hands the microphone over as 16-bit samples, a tenth of a second at a time.
registerProcessor("capture", class extends AudioWorkletProcessor {
  block = new Int16Array(Math.round(sampleRate / 10));
  filled = 0;

  constructor() {
    super();
    this.port.onmessage = () => this.handOver(true);
  }

  handOver(last) {
    this.port.postMessage({ samples: this.block.slice(0, this.filled), last });
    this.filled = 0;
  }

  process([[samples = []]]) {
    for (const sample of samples) {
      this.block[this.filled++] = 32767 * Math.max(-1, Math.min(1, sample));
      if (this.filled === this.block.length) this.handOver(false);
    }
    return true;
  }
});
