"""The training recipe for FAQs and scripts. Start reading at recipe.py. Its terms:

utterance   one phrasing of a user's message
response    one of the bot's replies, as a template
intent      the utterances that have the same meaning
slot        a value that a response repeats from the user, such as {name}
story       one example conversation
context     the response that an utterance follows
rule        a condition under which an intent gets a response: by default, or in a context
digression  an unrelated exchange between a context and its follow-up
"""
