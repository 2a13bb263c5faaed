"""A server for any engine: the OpenAI audio API, a live socket and a page. It needs the `serve` extra."""
