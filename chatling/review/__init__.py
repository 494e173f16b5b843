"""Learning from what people ask: the log of their questions, and the owner's decisions about the unanswered ones."""
