"""The recipe for open conversation and plain text: a language model of the data, which generates its replies."""
