"""`--small-talk`: neutral English responses to hello, thanks, bye and help. They are model-written."""

from collections.abc import Iterable

from chatling.common.messages import Conversation, Message
from chatling.common.text import PLACEHOLDER, normalize_question

GREETINGS = "hello|hi|hey|hi there|hello there|good morning|good afternoon|good evening|hiya|howdy"
SMALL_TALK = {  # response -> its utterances, separated by "|"
    "Hello! What would you like to know?": GREETINGS,
    "You're welcome!": "thanks|thank you|thanks a lot|thank you very much|many thanks|cheers|thx|great, thanks"
    "|ok thanks|thanks for your help",
    "Goodbye!": "bye|goodbye|bye bye|see you|see you later|good night|that's all|thanks, bye",
    "Ask me a question in your own words. If I don't know the answer, I will say so.": "help|I need help|help me"
    "|can you help me?|what can you do?|what can I ask?",
}
# A response to one of these suits its whole group. A response to "good morning" does not suit "good evening".
GENERIC_UTTERANCES = {"hello", "hi", "hey", "thanks", "thank you", "bye", "goodbye", "help"}


def create_small_talk(data: Iterable[Conversation]) -> list[Conversation]:
    """Return the small talk that `data` lacks. If `data` has a response to "hello", then "hi" gets that response."""
    existing: dict[str, str] = {}
    for conversation in data:
        utterance, response = [message.content for message in conversation if message.role != "system"][:2]
        existing.setdefault(normalize_question(utterance), response)

    conversations = []
    for default_response, group in SMALL_TALK.items():
        utterances = {normalize_question(utterance): utterance for utterance in group.split("|")}
        custom_responses = (existing[key] for key in utterances if key in existing and key in GENERIC_UTTERANCES)
        response = next((text for text in custom_responses if not PLACEHOLDER.search(text)), default_response)
        for key, utterance in utterances.items():
            if key not in existing:
                conversations.append([Message("user", utterance), Message("assistant", response)])
    return conversations
