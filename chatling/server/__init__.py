"""A bot over HTTP: a chat page, and OpenAI's chat completions API. It needs the `serve` extra."""
